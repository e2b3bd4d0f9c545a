// Finds out whether a transport carries data. That two ends have opened says little: where RoCE is
// blocked, libfabric asks for each send to be tried again, for ever.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Each of two partners writes a sample, and then a receipt for the other's. With that in hand, a
/// rank knows that its partner needs no more of it.
class fabric_proof final : transport_events {
 public:
  explicit fabric_proof(std::unique_ptr<coppice::transport> tried) : tried_(std::move(tried)) {}

  ~fabric_proof() override { tried_->close(); }

  /// Returns what went wrong, or nothing. Partners must name each other.
  std::string run(int rank, std::span<const std::string> addresses, std::span<const int> partners,
                  duration patience) {
    for (std::size_t at = 0; at < sample_.size(); ++at)
      sample_[at] = static_cast<std::byte>(at % 251);
    tried_->start(rank, addresses, *this);
    for (const int peer : partners) {
      lines_[peer].taken.resize(sample_.size());
      tried_->open(peer);
    }
    const instant deadline = clock::now() + patience;
    for (bool late = false; !late && !broken_;) {
      late = clock::now() > deadline;
      const bool moved = tried_->poll();
      int awaited = -1;
      for (auto& [peer, one] : lines_) {
        if (!one.blamed && !advance(peer, one)) awaited = peer;
      }
      if (awaited < 0) break;
      if (late) blame(awaited, concat({"could not be reached in ", format_duration(patience)}));
      if (!moved) std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return trouble_;
  }

 private:
  static constexpr std::size_t sample_size = 512U << 10U;  // which gives each rail a part

  struct line {
    std::vector<std::byte> taken{};
    std::size_t arrived = 0;
    int writes = 0;
    bool writable = false;
    bool blamed = false;
  };

  /// Returns whether all is done.
  bool advance(int peer, line& one) {
    if (one.writable && one.writes < (one.arrived < sample_size ? 1 : 2))
      one.writable = tried_->write(peer, std::span(pieces_).subspan(one.writes++, 1));
    if (one.arrived < sample_.size() || one.writes < 2 || !one.writable) return false;
    if (one.taken != sample_) blame(peer, "sent bytes that were damaged");
    return true;
  }

  /// The other partners are still served, or they would have to wait out their patience.
  void blame(int peer, std::string_view deed) {
    lines_[peer].blamed = true;
    if (trouble_.empty()) trouble_ = concat({"rank ", peer, " ", deed});
  }

  void writable(int peer) override { lines_[peer].writable = true; }
  void filled(int peer, std::size_t bytes) override { lines_[peer].arrived += bytes; }
  void lost(int peer, std::string_view how) override { blame(peer, how); }

  void broken(std::string_view cause) override {
    trouble_ = cause;
    broken_ = true;
  }

  std::span<std::byte> room(int peer) override {
    return std::span(lines_[peer].taken).subspan(lines_[peer].arrived);
  }

  void received(int peer, const_bytes bytes) override {
    if (bytes.size() > room(peer).size()) return blame(peer, "sent too much");
    std::ranges::copy(bytes, room(peer).begin());
    filled(peer, bytes.size());
  }

  std::vector<std::byte> sample_ = std::vector<std::byte>(sample_size + 1);  // and the receipt
  std::array<const_bytes, 2> pieces_{const_bytes(sample_).first(sample_size),
                                     const_bytes(sample_).last(1)};
  std::map<int, line> lines_;
  std::string trouble_;
  bool broken_ = false;
  std::unique_ptr<coppice::transport> tried_;
};

}  // namespace coppice::detail
