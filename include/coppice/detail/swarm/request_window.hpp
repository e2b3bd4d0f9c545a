#pragma once

#include <coppice/units.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>

namespace coppice::detail::swarm {

/// How many requests may be under way: a few more than were answered in the last five round trips
/// and a tenth of a second. So it doubles with each answer's time until the route is full, and what
/// is asked of a slow source takes no longer than what is asked of a fast one. It would stay small
/// if an answer took longer than that, and each lost packet on the way adds a round trip or two.
class request_window {
 public:
  /// A long route takes long to double, so it begins with more.
  request_window(int least, duration round_trip)
      : least_(least + static_cast<int>(
                           std::min<std::int64_t>(round_trip / std::chrono::milliseconds(50), 4))),
        memory_(seconds(5 * round_trip + std::chrono::milliseconds(100))) {}

  void note_delivery(duration now) {
    recent_ = recent_at(now) + 1;
    last_ = now;
  }

  /// The share of the window that is in use with one more request. Above 1, that does not fit.
  double fullness(std::size_t under_way, duration now) const {
    return static_cast<double>(under_way + 1) / (least_ + recent_at(now) + 0.5);
  }

  /// Answers in a second, lately.
  double rate(duration now) const { return recent_at(now) / memory_; }

 private:
  double recent_at(duration now) const {
    return recent_ == 0 ? 0 : recent_ * std::exp(-seconds(now - last_) / memory_);
  }

  int least_;
  double memory_;
  double recent_ = 0;
  duration last_{0};
};

}  // namespace coppice::detail::swarm
