// How a rank that has nothing to do passes the time until it sleeps.
#pragma once

#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>
#include <utility>

namespace coppice::detail {

enum class waiting : std::uint8_t {
  sleeps,
  spins,        // it has a processor to itself
  takes_turns,  // ranks outnumber the processors, and a yield costs less than a sleep
};

class waiting_policy {
 public:
  explicit waiting_policy(waiting manner) : manner_(manner) {}

  /// Reading the clock takes as long as several polls. It is a power of two.
  int polls_per_look() const { return manner_ == waiting::spins ? 128 : 1; }

  /// Whether to poll again after being `idle` for so long. If it yields, it brings `time` up to
  /// date.
  bool lingers(instant& time, duration idle) {
    using namespace std::chrono_literals;
    if (manner_ != waiting::takes_turns) return manner_ == waiting::spins && idle < 100us;
    if (idle >= 1ms || time < resumes_) return false;
    std::this_thread::yield();
    const instant left = std::exchange(time, clock::now());
    // A process that computes keeps the processor for a time slice, which a sleeper cuts short.
    if (time - left > 2ms) resumes_ = left + std::min<duration>(5 * (time - left), 1s);
    return true;
  }

 private:
  waiting manner_;
  instant resumes_{};
};

}  // namespace coppice::detail
