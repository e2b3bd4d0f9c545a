// What a job's own transfers show about the path from one place to another.
//
// Bytes that arrive slowly do not prove a slow path, since their sender may have waited for them
// itself. So both ends time them, each by its own clock, and only differences count.
#pragma once

#include <coppice/detail/survey/instruments.hpp>

#include <algorithm>
#include <cstdint>

namespace coppice::detail {

/// What one end of some connections saw. Times are in microseconds.
struct end_reading {
  std::uint64_t kib = 0;
  std::uint64_t busy = 0;     // for each KiB: how long its connection was busy with all of them
  std::uint64_t moment = 0;   // for each KiB: how long after its call's first byte it passed
  std::uint64_t longest = 0;  // that any one connection was busy

  void add(const end_reading& other) {
    kib += other.kib;
    busy += other.busy;
    moment += other.moment;
    longest = std::max(longest, other.longest);
  }

  std::uint64_t mean_busy() const { return kib == 0 ? 0 : busy / kib; }
  std::uint64_t mean_moment() const { return kib == 0 ? 0 : moment / kib; }
};

struct passage {
  end_reading sent{};  // a sender is busy while it waits for data, and not while it waits for room
  end_reading received{};

  void add(const passage& other) {
    sent.add(other.sent);
    received.add(other.received);
  }

  /// How much longer than the first byte the average one was on its way.
  std::uint64_t queueing() const {
    return received.mean_moment() - std::min(received.mean_moment(), sent.mean_moment());
  }

  /// The bytes arrived more slowly than they became ready, or stood in a long queue.
  bool strained() const {
    constexpr std::uint64_t jitter = 15'000;
    const std::uint64_t margin = std::max(jitter, received.mean_busy() / 8);
    return sent.kib > 0 &&
           (received.mean_busy() > sent.mean_busy() + margin || queueing() > margin);
  }

  bool choked() const { return received.mean_busy() > 2 * sent.mean_busy(); }

  rate speed() const {
    return rate_of(1024 * received.kib, std::chrono::microseconds(received.longest));
  }
};

}  // namespace coppice::detail
