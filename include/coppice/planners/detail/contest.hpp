// Ranks ways to do one call by their predicted times.
#pragma once

#include <coppice/planners/detail/builder.hpp>
#include <coppice/schedule/detail/simulator.hpp>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

struct candidate {
  std::string_view family;
  std::string variant{};
  shared_recipe how{};
  std::uint64_t segment = 0;
  duration estimate{0};
  duration period{0};  // the part of the estimate that more bandwidth would shorten
  duration gap{0};     // how long a segment takes on its slowest hop
};

class contest {
 public:
  /// A `family` admits only its own candidates, and a `segment` is imposed on all.
  contest(const topology& net, const call& what, std::string_view family, std::uint64_t segment)
      : net_(net), what_(what), family_(family), segment_(segment) {}

  bool admits(std::string_view family) const { return family_.empty() || family_ == family; }
  bool demands(std::string_view family) const { return family_ == family; }
  const std::vector<candidate>& entries() const { return entries_; }

  /// Picks the entry's segment size, unless it has one, and estimates its time.
  traffic enter(candidate entry) {
    if (entry.segment == 0) entry.segment = segment_;
    traffic totals =
        traffic_of(*entry.how, net_, what_, entry.segment > 0 ? entry.segment : nominal_segment);
    if (entry.segment > 0) {
      entry.estimate = totals.estimate(entry.segment);
    } else {
      entry.estimate = duration::max();
      for (std::uint64_t size = largest; size >= smallest;
           size = size % 3 == 0 ? size / 3 * 2 : size / 4 * 3) {
        const duration time = totals.estimate(size);
        if (time >= entry.estimate) continue;
        entry.estimate = time;
        entry.segment = size;
      }
    }
    entry.period = totals.period(entry.segment);
    entry.gap = totals.widest_gap(entry.segment);
    entries_.push_back(std::move(entry));
    return totals;
  }

  /// The entry with the least estimate, and the earliest among equals.
  const candidate& favourite() const {
    const candidate* best = &entries_.front();
    for (const candidate& entry : entries_) {
      if (entry.estimate < best->estimate) best = &entry;
    }
    return *best;
  }

  /// Whether the best entry so far spends enough of its time on the wires for others to gain there.
  bool wants_bandwidth() const {
    const candidate& best = favourite();
    return best.period > best.estimate / 8;
  }

  /// Estimates are good for long pipelines and rough for short ones, which are cheap to simulate.
  const candidate& decide() {
    const candidate& first = favourite();
    const duration cutoff = add(first.estimate, doubt_about(first));
    const auto contends = [&](const candidate& entry) { return entry.estimate <= cutoff; };
    if (std::count_if(entries_.begin(), entries_.end(), contends) == 1 && !may_widen(first))
      return first;
    const duration firsts_time = simulated(first, first.segment);
    if (firsts_time == forever) return first;
    candidate* best = nullptr;
    duration least = forever;
    for (candidate& entry : entries_) {
      if (!contends(entry)) continue;
      const duration time = &entry == &first ? firsts_time : simulated(entry, entry.segment);
      if (best && time >= least) continue;
      best = &entry;
      least = time;
    }
    widen_segment(*best, least);
    return *best;
  }

 private:
  static constexpr std::uint64_t smallest = 1024;
  static constexpr std::uint64_t largest = 524288;  // so that windows of a few stay in cache

  /// How much more than the favourite's another estimate may be, and still deserve a simulation.
  duration doubt_about(const candidate& first) const {
    constexpr int cheap_to_simulate = 64;
    const bool all_bandwidth = first.period > first.estimate * 3 / 4;
    // Blocks travel as many messages, whose turns at each rank an estimate does not follow.
    const bool all_latency = first.period < first.estimate / 32 && !has_blocks(what_.kind);
    const bool sure = all_bandwidth || (all_latency && net_.size() > cheap_to_simulate);
    return sure ? first.estimate / 8 : first.estimate;
  }

  /// Or `forever`, if that would take too long.
  duration simulated(const candidate& entry, std::uint64_t segment) const {
    constexpr int most_simulated = 512;
    constexpr std::uint64_t most_messages = 20'000;
    if (net_.size() > most_simulated) return forever;
    const planned made = build(*entry.how, net_, what_, segment, builder::everyone, {});
    if (count_segments(made.plan) > most_messages) return forever;
    return simulator(made.plan, net_, 1).time();
  }

  static std::uint64_t next_size(std::uint64_t segment) {
    return segment + segment / (segment % 3 == 0 ? 3 : 2);
  }

  /// The model knows nothing of busy processors or late timers, which segments of less than a
  /// millisecond suffer from.
  bool may_widen(const candidate& entry) const {
    return segment_ == 0 && entry.gap < std::chrono::milliseconds(1) &&
           next_size(entry.segment) <= largest;
  }

  /// As long as that is predicted to cost little.
  void widen_segment(candidate& entry, duration time) const {
    for (int steps = 0; steps < 4 && may_widen(entry); ++steps) {
      const std::uint64_t wider = next_size(entry.segment);
      if (simulated(entry, wider) > add(time, time / 40)) return;
      entry.gap = entry.gap * wider / std::exchange(entry.segment, wider);
    }
  }

  const topology& net_;
  call what_;
  std::string_view family_;
  std::uint64_t segment_;
  std::vector<candidate> entries_;
};

}  // namespace coppice::detail
