// The queues on one direction of a route. Each message has a time by the sender's clock. The least
// difference from the receiver's clock is the base delay, and what a message takes beyond that it
// has spent in queues, as in LEDBAT.
#pragma once

#include <coppice/units.hpp>

#include <algorithm>
#include <cstdint>
#include <utility>

namespace coppice::detail {

/// Microseconds by some rank's clock. They wrap around, so only differences mean anything.
using timestamp = std::uint32_t;

inline timestamp timestamp_of(duration time) { return static_cast<timestamp>(time.count() / 1000); }

class one_way_delay {
 public:
  /// Returns the seconds that the message has spent in queues.
  double note(duration now, timestamp sent) {
    constexpr double drift = 200e-6;  // of two clocks
    const double quiet = seconds(now - std::exchange(last_message_, now));
    const timestamp delay = timestamp_of(now) - sent;
    const double above = static_cast<std::int32_t>(delay - base_) * 1e-6;
    allowance_ += drift * quiet;
    // After a pause the route may be another, and nothing is queued.
    if (std::exchange(is_set_, true) && quiet < 1 && above > allowance_) return above - allowance_;
    base_ = delay;
    allowance_ = 0;
    return 0;
  }

  /// With that of the other direction, it adds up to the round trip. It is 0 after a pause.
  timestamp base(duration now) const {
    return is_set_ && seconds(now - last_message_) < 1 ? std::max<timestamp>(base_, 1) : 0;
  }

 private:
  timestamp base_ = 0;
  double allowance_ = 0;  // by which the base may have risen since
  bool is_set_ = false;
  duration last_message_{0};
};

}  // namespace coppice::detail
