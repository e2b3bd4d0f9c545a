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
  bool takes_turns() const { return manner_ == waiting::takes_turns; }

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
    if (!yields_at(time)) return false;
    std::this_thread::yield();
    const instant left = std::exchange(time, clock::now());
    note_turn(left, time - left);
    return true;
  }

  /// A process that computes keeps the processor for a time slice, which a sleeper cuts short. A
  /// peer does so too before a call, so long turns are borne while short ones take as much time.
  void note_turn(instant began, duration length) {
    using namespace std::chrono_literals;
    const bool is_long = length > 2ms + transfer_time(ranks_ * load_, quick_copy);
    patience_ = std::clamp(patience_ + (is_long ? -length : length), duration{0}, most_patience);
    if (patience_ == most_patience) rest_ = {};
    if (!is_long || patience_ > duration{0}) return;
    // One rank's long turn holds up all, so each tries ever more seldom.
    rest_ = std::min<duration>(std::max(5 * length, 2 * rest_), 1s);
    resumes_ = began + rest_;
  }

  bool yields_at(instant time) const { return time >= resumes_; }

 private:
  static constexpr duration most_patience = std::chrono::milliseconds(50);
  static constexpr rate slow_copy{16'000'000'000};
  static constexpr rate quick_copy{160'000'000'000};

  waiting manner_;
  std::uint64_t ranks_;
  std::uint64_t load_ = 0;
  duration patience_ = most_patience;
  duration rest_{0};
  instant resumes_{};
};

}  // namespace coppice::detail
