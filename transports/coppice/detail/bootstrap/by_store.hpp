// A meeting whose card is in a store.
#pragma once

#include <coppice/detail/bootstrap/card.hpp>
#include <coppice/store.hpp>

#include <optional>
#include <string>
#include <utility>

namespace coppice::detail::meeting {

/// A key is set only once, so each meeting in a store takes the next number, and guests follow.
class by_store final : public card_point {
 public:
  /// `once`: no later job has this prefix, so that a latecomer can be told from its ranks.
  by_store(store& table, std::string prefix, std::string medium, bool once)
      : table_(table), prefix_(std::move(prefix)), medium_(std::move(medium)), once_(once) {}

  bool is_taken_over() override { return table_.get(next_key()).has_value(); }

  void mark_started() override {
    if (once_) table_.set(prefix_ + "started", "1");
  }

  bool has_started() override { return once_ && table_.get(prefix_ + "started"); }

 private:
  std::string next_key() const { return concat({prefix_, "card/", seen_}); }

  void post(const std::string& text) override {
    read();
    table_.set(next_key(), text);
    ++seen_;
  }

  std::optional<std::string> read() override {
    for (; std::optional<std::string> newer = table_.get(next_key()); ++seen_) {
      constexpr int most_meetings = 1'000'000;
      if (newer->empty() || seen_ == most_meetings)
        fail(errc::invalid_argument, {medium_, " has a value for a key that was never set"});
      newest_ = newer;
    }
    return newest_;
  }

  std::string medium() const override { return medium_; }

  store& table_;
  std::string prefix_;
  std::string medium_;
  bool once_;
  int seen_ = 0;
  std::optional<std::string> newest_;
};

}  // namespace coppice::detail::meeting
