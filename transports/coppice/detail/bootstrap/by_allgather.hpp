// A rendezvous whose address goes round in one collective call of the user's.
#pragma once

#include <coppice/connect_options.hpp>
#include <coppice/detail/bootstrap/root_address.hpp>

#include <optional>
#include <span>
#include <string>
#include <utility>

namespace coppice::detail::bootstrap {

class by_allgather final : public published_rendezvous {
 public:
  by_allgather(allgather_function allgather, int size)
      : allgather_(std::move(allgather)), size_(size) {}

  /// Rank 0 takes part even if it cannot listen, or the others would wait in the call for ever.
  owned_descriptor open(const participant& me, target& opened) override {
    try {
      return published_rendezvous::open(me, opened);
    } catch (const error& why) {
      if (allgather_) post(why.what());
      throw;
    }
  }

 private:
  void publish(root_address& mine) override { post(mine.text()); }

  /// Only those who make the call get its result.
  bool is_private() const override { return true; }

  void post(const std::string& text) {
    std::string mine = text;
    mine.resize(root_address::longest);
    std::string all(mine.size() * size_, '\0');
    std::exchange(allgather_, nullptr)(std::as_bytes(std::span(mine)),
                                       std::as_writable_bytes(std::span(all)));
    first_ = all.substr(0, std::min(all.find('\0'), mine.size()));
  }

  std::optional<std::string> read() override {
    if (allgather_) post({});
    if (first_.empty()) fail(errc::invalid_argument, {"the allgather brought nothing from rank 0"});
    if (!first_.starts_with(root_address::mark))
      throw error(errc::peer_failed, "rank 0: " + first_, 0);
    return first_;
  }

  std::string medium() const override { return "the allgather"; }

  allgather_function allgather_;
  std::size_t size_;
  std::string first_;
};

}  // namespace coppice::detail::bootstrap
