// What a dealer believes of the links between sites. It stays with the job, for all its groups.
//
// Each link is dealt bytes at its estimated rate, times a gain that holds a short standing queue on
// it. So a link that could carry more is offered more, and one that has slowed down is offered
// less.
#pragma once

#include <coppice/steering/detail/link_meter.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <utility>

namespace coppice::detail {

/// A link, an uplink or a downlink. Rates are in bytes a second, and times in seconds. Delays are
/// judged against the dealer's horizon.
struct bottleneck {
  static constexpr double target_queue = 0.3;

  double capacity = 0;  // 0 while nothing is known
  double usual = 0;     // its recent average; 0 until it has been measured
  double throughput = 0;
  double peak = 0;  // of that
  double queueing = 0;
  double heard = -1e9;
  double last_full = -1e9;
  double age = 0;           // for how many horizons it has been measured
  double booked_until = 0;  // by all calls that are dealt here

  static bool shows_full(double queue, double horizon) {
    return queue > target_queue / 2 * horizon;
  }

  void observe(const link_sample& seen, double now, double horizon) {
    if (!(seen.capacity > 0)) return;
    const double horizons = std::min((now - std::exchange(heard, now)) / horizon, 1.0);
    age += horizons;
    throughput = seen.throughput;
    peak = std::max(peak, throughput);
    queueing = seen.queueing;
    // With no queue, the reading says only that there is at least so much.
    const bool is_full = shows_full(queueing, horizon);
    if (is_full) last_full = now;
    capacity = is_full ? seen.capacity : std::max<double>(capacity, seen.capacity);
    usual += (usual == 0 ? 1 : horizons / 8) * (capacity - usual);
  }

  /// The last readings of a call are those of its tail.
  void resume(double now, double horizon) {
    if (now - std::max(heard, booked_until) < 2 * horizon || usual == 0) return;
    capacity = usual;
    queueing = target_queue / 3 * horizon;
    heard = now;
  }

  /// Of the rates that agree with what it has shown. A link that never was full has shown no limit.
  double nearest_to(rate believed) const {
    const double least = std::min(peak, usual);
    if (!believed.limited()) return least;
    const double given = static_cast<double>(believed.bits_per_second) / 8;
    return std::max(least, last_full >= 0 ? std::min(given, usual) : given);
  }

  /// News takes a few horizons to come back, so a queue is corrected over five. An empty link is
  /// probed, the harder the newer it is, and the longer ago it was full.
  double allowed_rate(double now, double horizon) const {
    if (usual == 0) return capacity;
    const double drained = std::max(0.0, now - heard - 3 * horizon);
    const double queue = std::max(0.0, queueing - drained) / horizon;
    const double emptiness = std::max(0.0, 1 - 2 * queue / target_queue);
    const double calm = std::min(1.0, (now - last_full) / horizon / std::min(10.0, 1 + age / 5));
    const double probe = (0.1 + 0.7 * calm + std::exp(-age / 6)) * emptiness * emptiness;
    return capacity * std::max(1 + (target_queue - queue) / 5 + probe, 0.3);
  }

  /// At which its sender lets out a burst. That then waits where orders and acknowledgements can
  /// pass it, and overflows no queue.
  double pace(double allowed) const {
    return (1.1 + std::exp(-age / 10)) * std::max({allowed, capacity, 0.9 * usual});
  }
};

/// References stay good for as long as it lives.
class link_model {
 public:
  /// In place of a site, the far end of an uplink or a downlink.
  static constexpr std::uint64_t anywhere = 0;

  bottleneck& between(std::uint64_t from, std::uint64_t to) { return known_[{from, to}]; }

  const bottleneck* find(std::uint64_t from, std::uint64_t to) const {
    const auto found = known_.find({from, to});
    return found == known_.end() ? nullptr : &found->second;
  }

  /// Zero if it has not been measured.
  duration& round_trip(std::uint64_t a, std::uint64_t b) { return round_trips_[std::minmax(a, b)]; }

 private:
  using ends = std::pair<std::uint64_t, std::uint64_t>;

  std::map<ends, bottleneck> known_;
  std::map<ends, duration> round_trips_;
};

}  // namespace coppice::detail
