// Finds out whether long pieces are copied sooner in the usual way or in another.
//
// That depends on whether two cores share a cache. Ranks move, so both are tried now and then.
#pragma once

#include <coppice/units.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace coppice::detail::shm {

class copy_trials {
 public:
  /// The other way's times count `handicap` times, for what it costs that they do not show.
  explicit copy_trials(double handicap = 1) : handicap_(handicap) {}

  bool wants_other() const { return wants_other_; }

  /// Whether the time of the next piece counts.
  bool is_timing() const { return rest_ == 0; }

  /// So many bytes took so long, from the first to the last.
  void note(bool other, std::size_t bytes, duration time) {
    if (other != wants_other_) return;  // the writer had not heard yet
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
    (wants_other_ ? by_other_ : by_usual_) = samples_[samples_.size() / 2];
    wants_other_ = !wants_other_;
    is_trying_ = !is_trying_;
    if (is_trying_) return;
    const bool other_wins = handicap_ * by_other_ < by_usual_;
    rest_ = last_rest_ =
        other_wins == wants_other_ ? std::min(2 * last_rest_, longest_rest) : shortest_rest;
    wants_other_ = other_wins;
  }

  double handicap_;
  std::array<double, 7> samples_{};  // nanoseconds for a byte
  std::size_t sampled_ = 0;
  double by_usual_ = 0;
  double by_other_ = 0;
  std::size_t rest_ = 0;
  std::size_t last_rest_ = shortest_rest;
  bool wants_other_ = false;
  bool is_trying_ = false;
};

}  // namespace coppice::detail::shm
