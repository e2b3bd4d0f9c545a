// A rendezvous whose address is in a store.
#pragma once

#include <coppice/detail/bootstrap/root_address.hpp>
#include <coppice/store.hpp>

#include <optional>
#include <string>
#include <utility>

namespace coppice::detail::bootstrap {

/// A key is set only once, so each rendezvous in a store takes the next number, and clients follow.
class by_store final : public published_rendezvous {
 public:
  /// `once`: no later job has this prefix, so that a latecomer can be told from its ranks.
  by_store(store& table, std::string prefix, std::string medium, bool once)
      : table_(table), prefix_(std::move(prefix)), medium_(std::move(medium)), once_(once) {}

  std::string shared_resource() const override { return prefix_; }

  void mark_started() override {
    if (once_) table_.set(prefix_ + "started", "1");
  }

  bool has_started() override { return once_ && table_.get(prefix_ + "started"); }

 private:
  std::string next_key() const { return concat({prefix_, "root/", seen_}); }

  /// A store such as torchrun's answers anyone who reaches its port.
  bool is_private() const override { return false; }

  void publish(root_address& mine) override {
    if (read() && once_) {
      fail(errc::invalid_environment,
           {"the root arrived twice, or an earlier job had this name (COPPICE_JOB)"});
    }
    mine.key.clear();
    table_.set(next_key(), mine.text());
  }

  std::optional<std::string> read() override {
    for (; std::optional<std::string> newer = table_.get(next_key()); ++seen_) {
      constexpr int most_jobs = 1'000'000;
      if (newer->empty() || seen_ == most_jobs)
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

}  // namespace coppice::detail::bootstrap
