// Ranks ways to do one call by their predicted times.
#pragma once

#include <coppice/core/list.hpp>
#include <coppice/planners/detail/builder.hpp>
#include <coppice/schedule/detail/simulator.hpp>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

namespace coppice::detail {

struct candidate {
  std::string_view family;
  std::string variant{};
  shared_recipe how{};
  std::uint64_t segment = 0;
  duration estimate{0};
  duration period{0};  // the part of the estimate that more bandwidth would shorten
};

class contest {
 public:
  /// A `family` admits only its own candidates, and a `segment` is imposed on all.
  contest(const topology& net, const call& what, std::string_view family, std::uint64_t segment)
      : net_(net), what_(what), family_(family), segment_(segment) {}

  bool admits(std::string_view family) const { return family_.empty() || family_ == family; }
  bool demands(std::string_view family) const { return family_ == family; }
  const list<candidate>& entries() const { return entries_; }

  /// Picks the entry's segment size, unless it has one, and estimates its time.
  traffic enter(candidate entry) {
    constexpr std::uint64_t smallest = 1024;
    constexpr std::uint64_t largest = 524288;  // so that windows of a few segments stay in cache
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

  /// Estimates are good for long pipelines and rough for short ones, which are cheap to simulate.
  const candidate& winner() const {
    constexpr int most_ranks_simulated = 512;
    constexpr std::uint64_t most_messages_each = 20'000;
    const candidate* best = &favourite();
    const duration cutoff =
        add(best->estimate,
            best->period > best->estimate * 3 / 4 ? best->estimate / 8 : best->estimate);
    const auto close = [&](const candidate& entry) { return entry.estimate <= cutoff; };
    if (net_.size() > most_ranks_simulated ||
        std::count_if(entries_.begin(), entries_.end(), close) == 1) {
      return *best;
    }
    const auto simulated = [&](const candidate& entry) {
      const planned made = build(*entry.how, net_, what_, entry.segment, builder::everyone, {});
      return count_segments(made.plan) > most_messages_each ? forever
                                                            : simulator(made.plan, net_, 1).time();
    };
    const candidate* const first = best;
    duration least = simulated(*first);
    if (least == forever) return *first;
    for (const candidate& entry : entries_) {
      if (&entry == first || !close(entry)) continue;
      const duration time = simulated(entry);
      if (time > least || (time == least && &entry > best)) continue;
      least = time;
      best = &entry;
    }
    return *best;
  }

 private:
  const topology& net_;
  call what_;
  std::string_view family_;
  std::uint64_t segment_;
  list<candidate> entries_;
};

}  // namespace coppice::detail
