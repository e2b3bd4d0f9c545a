// Finds out whether a peer's long pieces come sooner through the ring or as loans.
//
// The ring's two copies run side by side, and win between cores that share a cache. A loan's one
// copy is slower, but wins between cores that do not. Ranks move, so both are tried now and then.
#pragma once

#include <coppice/units.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace coppice::detail::shm {

class copy_trials {
 public:
  bool wants_loans() const { return wants_loans_; }

  /// So many bytes took so long, from the first to the last.
  void note(bool lent, std::size_t bytes, duration time) {
    if (lent != wants_loans_) return;  // the writer had not heard yet
    if (rest_ > 0) return void(--rest_);
    samples_[sampled_++] = static_cast<double>(time.count()) / static_cast<double>(bytes + 1);
    if (sampled_ == samples_.size()) conclude();
  }

 private:
  static constexpr std::size_t shortest_rest = 16;  // in pieces
  static constexpr std::size_t longest_rest = 512;

  /// The way in use is timed first, and then the other. The median leaves out cold caches and
  /// pauses.
  void conclude() {
    sampled_ = 0;
    std::ranges::sort(samples_);
    (wants_loans_ ? by_loan_ : by_ring_) = samples_[samples_.size() / 2];
    wants_loans_ = !wants_loans_;
    is_trying_ = !is_trying_;
    if (is_trying_) return;
    const bool loans_win = by_loan_ < by_ring_;
    rest_ = last_rest_ =
        loans_win == wants_loans_ ? std::min(2 * last_rest_, longest_rest) : shortest_rest;
    wants_loans_ = loans_win;
  }

  std::array<double, 7> samples_{};  // nanoseconds for a byte
  std::size_t sampled_ = 0;
  double by_ring_ = 0;
  double by_loan_ = 0;
  std::size_t rest_ = 0;
  std::size_t last_rest_ = shortest_rest;
  bool wants_loans_ = false;
  bool is_trying_ = false;
};

}  // namespace coppice::detail::shm
