// How a rank that has nothing to do passes the time until it sleeps.
#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/units.hpp>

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
  waiting_policy(waiting manner, int ranks) : manner_(manner), ranks_(ranks) {}

  bool has_own_processor() const { return manner_ == waiting::spins; }

  /// The bytes that a call copies at a stretch. While its peers do the same, waits are longer.
  void add_load(std::uint64_t bytes) { load_ += bytes; }
  void remove_load(std::uint64_t bytes) { load_ -= bytes; }

  /// Reading the clock takes as long as several polls. It is a power of two.
  int polls_per_look() const { return manner_ == waiting::spins ? 128 : 1; }

  /// Whether to poll again after being `idle` for so long. If it yields, it brings `time` up to
  /// date.
  bool lingers(instant& time, duration idle) {
    using namespace std::chrono_literals;
    if (manner_ == waiting::sleeps || idle >= 1ms) return false;
    if (manner_ == waiting::spins)
      return idle < 100us || idle < 100us + transfer_time(load_, slow_copy);
    if (time < resumes_) return false;
    std::this_thread::yield();
    const instant left = std::exchange(time, clock::now());
    // A process that computes keeps the processor for a time slice, which a sleeper cuts short.
    if (time - left > 2ms + transfer_time(ranks_ * load_, quick_copy))
      resumes_ = left + std::min<duration>(5 * (time - left), 1s);
    return true;
  }

 private:
  static constexpr rate slow_copy{16'000'000'000};
  static constexpr rate quick_copy{160'000'000'000};

  waiting manner_;
  std::uint64_t ranks_;
  std::uint64_t load_ = 0;
  instant resumes_{};
};

}  // namespace coppice::detail
