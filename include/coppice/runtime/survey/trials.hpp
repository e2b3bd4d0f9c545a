// Finds the rate that some flows reach together, in as little time as their round trips allow.
#pragma once

#include <coppice/core/error.hpp>
#include <coppice/core/quantities.hpp>
#include <coppice/runtime/survey/instruments.hpp>

#include <algorithm>
#include <string>
#include <vector>

namespace coppice::detail {

/// What a meter's bins say. A window is the shortest time over which a rate is believed.
struct rate_reading {
  static constexpr int bins_per_window = 4;

  rate steady{0};  // the best that held for two windows, or 0 if it was still rising
  rate best{0};    // in one window
  rate rough{0};   // while anything arrived

  rate_reading(const std::int64_t* bins, duration window) {
    constexpr int span = bins_per_window;
    const auto sum_from = [&](int first) {
      std::int64_t sum = 0;
      for (int i = first; i < std::min(first + span, instruments::bins); ++i) sum += bins[i];
      return sum;
    };
    std::int64_t total = 0;
    std::int64_t busy = 0;
    for (int i = 0; i < instruments::bins; ++i) {
      total += bins[i];
      busy += bins[i] > 0 ? 1 : 0;
      const std::int64_t first = sum_from(i);
      const std::int64_t second = sum_from(i + span);
      best = std::max(best, rate_of(first, window));
      if (20 * std::min(first, second) < 19 * std::max(first, second)) continue;
      steady = std::max(steady, rate_of(first + second, 2 * window));
    }
    rough = rate_of(total, busy * window / span);
    if (steady < percent_of(best, 90)) steady = {0};
  }
};

struct trial {
  std::string name{};
  list<flow> flows{};         // their bytes are only weights
  std::vector<int> places{};  // trials that share one do not run at once
  duration window{0};
  rate ceiling{};    // what is known to hold it back anyway
  rate expected{0};  // 0: no idea
  rate rough{0};     // the size of the next attempt relies on this alone to end soon
  rate result{0};    // 0: not measured
  std::int64_t last_size = 0;
  int attempts = 0;
  bool done = false;
  bool settled = false;  // the result is more than a lower bound
};

/// Runs trials within a budget.
class trial_runner {
 public:
  trial_runner(instruments& tools, duration time, std::uint64_t bytes)
      : tools_(tools), end_(add(tools.elapsed(), time)), bytes_left_(bytes) {}

  std::uint64_t bytes_left() const { return bytes_left_; }

  /// Whether the budget has this much left, which is then gone.
  bool spend(std::uint64_t bytes) {
    if (tools_.elapsed() >= end_ || bytes > bytes_left_) return false;
    bytes_left_ -= bytes;
    return true;
  }

  /// A short burst of all at once opens the connections, and shows how much each can be given.
  void glance(std::span<trial> trials) { attempt(trials, true); }

  /// One attempt of as many as can run at once, the earliest first. Returns whether any ran.
  bool advance(std::span<trial> trials) { return attempt(trials, false); }

 private:
  static constexpr std::int64_t first_window = 14'000;  // what TCP sends without waiting
  static constexpr int most_attempts = 6;

  bool attempt(std::span<trial> trials, bool glancing) {
    list<flow> flows;
    std::vector<int> running;
    std::vector<int> busy;
    for (int id = 0; id < std::ssize(trials); ++id) {
      trial& next = trials[id];
      bool free = !next.done;
      for (const int place : next.places) {
        for (const int taken : busy) free &= glancing || place != taken;
      }
      const std::int64_t size = glancing ? first_window * next.flows.size() : size_for(next);
      if (!free || !spend(size)) continue;
      for (const int place : next.places) {
        if (!glancing) busy.push_back(place);
      }
      std::int64_t weight = 0;
      for (const flow& part : next.flows) weight += part.bytes;
      for (flow part : next.flows) {
        part.bytes = 1 + mul_div(size, part.bytes, weight);
        part.interval = next.window / rate_reading::bins_per_window;
        part.meter = static_cast<int>(running.size());
        flows.push_back(part);
      }
      next.last_size = size;
      running.push_back(id);
    }
    if (running.empty()) return false;
    const numbers bins = tools_.load(flows, static_cast<int>(running.size()));
    for (std::size_t meter = 0; meter < running.size(); ++meter) {
      trial& ran = trials[running[meter]];
      const rate_reading seen(&bins[meter * instruments::bins], ran.window);
      ran.rough = seen.rough;
      if (!glancing) judge(ran, seen);
    }
    return true;
  }

  std::int64_t size_for(const trial& next) const {
    const std::uint64_t safe =
        bytes_in(std::min(24 * next.window, end_ - tools_.elapsed()), next.rough);
    std::uint64_t wanted = bytes_in(5 * next.window, std::max(next.expected, next.result));
    const bool barely_begun =
        next.last_size < 2 * static_cast<std::int64_t>(bytes_in(next.window, next.rough));
    if (next.attempts > 0 || next.expected == rate{0}) {
      wanted = std::max<std::uint64_t>(wanted, next.last_size * (barely_begun ? 16 : 3) / 2);
    }
    return std::max<std::int64_t>(std::min(wanted, safe), first_window);
  }

  /// A rate is believed once it has held, and is either what was expected or has come twice.
  void judge(trial& ran, const rate_reading& seen) {
    const rate before = ran.settled ? ran.result : ran.expected;
    const bool held = seen.steady > rate{0};
    ran.done =
        ++ran.attempts == most_attempts ||
        (held &&
         (seen.steady >= percent_of(ran.ceiling, 95) ||
          (seen.steady >= percent_of(before, 96) && seen.steady <= percent_of(before, 104))));
    if (held) {
      ran.result = ran.settled ? std::max(ran.result, seen.steady) : seen.steady;
    } else if (!ran.settled) {
      ran.result = std::max(ran.result, seen.best);
    }
    ran.settled |= held;
    if (ran.done) tools_.report(concat({ran.name, ": ", format_rate(ran.result)}));
  }

  instruments& tools_;
  duration end_;
  std::uint64_t bytes_left_;
};

}  // namespace coppice::detail
