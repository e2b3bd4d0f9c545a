// Finds the rate that some flows reach together, in as little time as their round trips allow.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/survey/instruments.hpp>
#include <coppice/detail/survey/rate_reading.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <string>
#include <vector>

namespace coppice::detail {

struct trial {
  std::string name{};
  std::vector<flow> flows{};  // their bytes are only weights
  std::vector<int> places{};  // trials that share one do not run at once
  duration window{0};
  rate ceiling{};    // what is known to hold it back anyway
  rate enough{};     // to end it at once, steady or not
  rate expected{0};  // 0: no idea
  int attempts_left = 5;

  rate result{0};        // 0: not measured
  bool settled = false;  // the result is more than a hint
  rate next{0};          // what the last attempt suggests for the next
  rate safe{0};          // an attempt that is sized for this ends soon, whatever was expected

  bool done() const { return attempts_left == 0; }
};

/// Runs trials within a budget.
class trial_runner {
 public:
  static constexpr std::int64_t least_in_window = 32'000;  // so that one packet matters little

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
  void run_briefly(std::span<trial> trials) { attempt(trials, true); }

  /// One attempt of as many as can run at once, the earliest first. Returns whether any ran.
  bool advance(std::span<trial> trials) { return attempt(trials, false); }

 private:
  static constexpr std::int64_t first_window = 14'000;  // what TCP sends without waiting
  static constexpr duration longest_window = std::chrono::seconds(1);

  bool attempt(std::span<trial> trials, bool glancing) {
    std::vector<flow> flows;
    std::vector<int> running;
    std::vector<int> busy;
    for (int id = 0; id < std::ssize(trials); ++id) {
      trial& next = trials[id];
      bool free = !next.done();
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
      running.push_back(id);
    }
    if (running.empty()) return false;
    const numbers bins = tools_.load(flows, static_cast<int>(running.size()));
    for (std::size_t meter = 0; meter < running.size(); ++meter) {
      trial& ran = trials[running[meter]];
      const rate_reading seen({&bins[meter * instruments::bins], instruments::bins}, ran.window);
      const bool coarse = bytes_in(ran.window, seen.rough) < least_in_window * 3 / 4 && !seen.blip;
      if (!glancing) judge(ran, seen, coarse);
      prepare_next(ran, seen, glancing, coarse);
    }
    return true;
  }

  static void prepare_next(trial& ran, const rate_reading& seen, bool glancing, bool coarse) {
    ran.safe = percent_of(seen.rough, seen.blip ? 1600 : 400);
    if (coarse) {
      ran.next = seen.rough;
      ran.window = std::min(transfer_time(least_in_window, seen.rough), longest_window);
    } else if (seen.held > 0 && !glancing) {
      ran.next = std::max(seen.steady, seen.rough);
    } else {
      ran.next = percent_of(std::max(seen.best, seen.rough), seen.blip ? 800 : 200);
    }
  }

  /// Slow start takes about two windows' worth of bytes, and the rest is measured.
  std::int64_t size_for(const trial& next) const {
    const bool confirming = next.result == rate{0} && next.expected > rate{0};
    const rate speed = confirming ? next.expected : std::max(next.expected, next.next);
    const duration time =
        std::clamp(end_ - tools_.elapsed(), duration{0}, (confirming ? 4 : 5) * next.window);
    return std::max<std::int64_t>(bytes_in(time, std::min(speed, next.safe)), first_window);
  }

  /// A rate is believed if it held for long, or was expected, or has come twice.
  void judge(trial& ran, const rate_reading& seen, bool coarse) {
    const auto near = [](rate speed, rate other) {
      return speed >= percent_of(other, 95) && speed <= percent_of(other, 105);
    };
    const bool held = seen.held > 0 && seen.steady >= percent_of(seen.rough, 90) &&
                      seen.steady >= percent_of(seen.crest, seen.held > 2 ? 90 : 95);
    rate speed = held ? seen.steady : seen.crest;
    if (!held && near(speed, ran.expected)) speed = std::min(speed, ran.expected);
    const bool usable = !coarse && speed > rate{0};
    const bool firm = seen.held > rate_reading::bins_per_window ||
                      (seen.held > 1 && near(speed, seen.crest)) ||
                      speed >= percent_of(ran.ceiling, 95);
    const bool believed = near(speed, ran.expected) || near(speed, ran.result) || (held && firm);
    --ran.attempts_left;
    if (usable && (held || believed)) {
      ran.result = std::max(ran.settled ? ran.result : rate{0}, speed);
      ran.settled = true;
    } else if (!ran.settled) {
      ran.result = usable ? speed : std::max(ran.result, std::min(seen.best, seen.rough));
    }
    if ((usable && believed) || seen.best >= ran.enough) ran.attempts_left = 0;
    if (ran.done()) tools_.report(concat({ran.name, ": ", format_rate(ran.result)}));
  }

  instruments& tools_;
  duration end_;
  std::uint64_t bytes_left_;
};

}  // namespace coppice::detail
