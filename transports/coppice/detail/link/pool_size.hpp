#pragma once

#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace coppice::detail::tcp {

/// How many connections a link should write to. Loss, a cap on each flow and a long fat path all
/// limit a connection and not the route. So while the writer is held up, the number doubles for as
/// long as TCP shows such a limit, or as a trial raises the rate.
class pool_size {
 public:
  static constexpr std::size_t most = 32;

  /// Running totals.
  struct reading {
    instant now{};
    std::uint64_t sent = 0;       // steadier than what is acknowledged, which waits for each gap
    duration held_up{0};          // the time in which a write was unfinished
    bool window_limited = false;  // just now: windows are full, and yet no queue has built up
  };

  std::size_t wanted() const { return wanted_; }

  /// From a hint, which may be wrong.
  void start_with(std::size_t connections) {
    *this = {};
    wanted_ = connections;
  }

  /// More do not help, or cannot be had. The next trial comes later each time.
  void settle_for(std::size_t connections, instant now) {
    wanted_ = connections;
    before_ = 0;
    if (now >= next_trial_) rest_ = std::min<duration>(2 * rest_, std::chrono::minutes(1));
    next_trial_ = now + rest_;
  }

  /// `open` connections work now, and there may be up to `allowed`.
  void observe(const reading& latest, duration round_trip, std::size_t open, std::size_t allowed) {
    const duration period = std::max<duration>(3 * round_trip, std::chrono::milliseconds(30));
    const duration elapsed = latest.now - last_.now;
    if (elapsed < period) return;
    const bool saturated = elapsed < 4 * period && latest.sent > last_.sent &&
                           4 * (latest.held_up - last_.held_up) > 3 * elapsed;
    const double rate = static_cast<double>(latest.sent - last_.sent) /
                        std::chrono::duration<double>(elapsed).count();
    last_ = latest;
    wanted_ = std::min(wanted_, allowed);
    // The first period after a change or a pause is slow start's.
    if (!std::exchange(warm_, saturated && open >= wanted_) || !warm_) return;
    if (before_ > 0 && rate < 1.2 * rate_before_ && !latest.window_limited) {
      // One period may have been unlucky.
      if (std::exchange(doubtful_, true)) settle_for(before_, latest.now);
    } else if (latest.now >= next_trial_ && wanted_ < allowed) {
      before_ = std::exchange(wanted_, std::min(2 * wanted_, allowed));
      rate_before_ = rate;
      warm_ = doubtful_ = false;
    } else {
      before_ = 0;
    }
  }

 private:
  std::size_t wanted_ = 1;
  reading last_;
  bool warm_ = false;
  bool doubtful_ = false;
  std::size_t before_ = 0;  // the number before a trial; 0 if there is none
  double rate_before_ = 0;
  duration rest_ = std::chrono::seconds(1);  // after a trial that failed
  instant next_trial_{};
};

}  // namespace coppice::detail::tcp
