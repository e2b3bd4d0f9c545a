// Ranks ways to do one call by their predicted times.
#pragma once

#include <coppice/planners/detail/builder.hpp>
#include <coppice/schedule/detail/simulator.hpp>

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <tuple>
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
  std::uint64_t transfers = 0;
};

class contest {
 public:
  /// A `family` admits only its own candidates, and a `segment` is imposed on all.
  contest(const topology& net, const call& what, std::string_view family, std::uint64_t segment)
      : net_(net), what_(what), family_(family), segment_(segment) {}

  bool admits(std::string_view family) const { return family_.empty() || family_ == family; }
  bool demands(std::string_view family) const { return family_ == family; }
  const std::vector<candidate>& entries() const { return entries_; }

  /// Picks the entry's segment size, unless it has one, and estimates its time. The estimate
  /// knows no queues, so the size is picked as if a segment waited for `queued` others at each hop.
  traffic enter(candidate entry, std::uint64_t queued = 0) {
    if (entry.segment == 0) entry.segment = segment_;
    traffic totals =
        traffic_of(*entry.how, net_, what_, entry.segment > 0 ? entry.segment : nominal_segment);
    if (entry.segment == 0) {
      duration least = duration::max();
      for (std::uint64_t size = largest; size >= smallest;
           size = size % 3 == 0 ? size / 3 * 2 : size / 4 * 3) {
        const duration time = add(totals.estimate(size), times(queued, totals.filling(size)));
        if (time >= least) continue;
        least = time;
        entry.segment = size;
      }
    }
    entry.estimate = totals.estimate(entry.segment);
    entry.period = totals.period(entry.segment);
    entry.gap = totals.widest_gap(entry.segment);
    entry.transfers = totals.transfers();
    if (!has_twin(entry)) entries_.push_back(std::move(entry));
    return totals;
  }

  /// Drops those of some families that would lose if their busiest resource carried a quarter more.
  void handicap(std::initializer_list<std::string_view> families) {
    const auto is_meant = [&](const candidate& entry) {
      return std::find(families.begin(), families.end(), entry.family) != families.end();
    };
    duration rivals = duration::max();
    for (const candidate& entry : entries_) {
      if (!is_meant(entry)) rivals = std::min(rivals, entry.estimate);
    }
    std::erase_if(entries_, [&](const candidate& entry) {
      return is_meant(entry) && entry.period > entry.estimate / 2 &&
             add(entry.estimate, entry.period / 4) > rivals;
    });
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

  /// The entry that is quickest in a simulation. Each starts at the least time that it could
  /// plausibly take, and whichever leads is looked at more closely, until one leads that is final.
  const candidate& decide() {
    const candidate& first = favourite();
    if (is_unopposed(first)) return first;
    const trial firsts = simulated(first, first.segment);
    if (firsts.time == forever) return first;
    const duration usual = std::max(first.estimate, duration{1});
    std::vector<trial> trials;
    for (const candidate& entry : entries_) {
      const duration hoped =
          saturate(mul_div(entry.estimate.count(), std::min(firsts.time, usual).count(),
                           add(usual, doubt_about(first)).count()));
      trials.push_back(&entry == &first ? firsts : trial{std::max(hoped, entry.period)});
    }
    for (;;) {
      const auto lead =
          std::min_element(trials.begin(), trials.end(),
                           [](const trial& a, const trial& b) { return a.time < b.time; });
      candidate& entry = entries_[lead - trials.begin()];
      if (lead->known == stage::final) return entry;
      if (lead->known == stage::simulated) {
        *lead = {widen_segment(entry, lead->time), stage::final};
      } else if (!is_worth_simulating(entry, firsts.time)) {
        *lead = {std::max(entry.estimate, firsts.time + duration{1}), stage::final};
      } else if (*lead = simulated(entry, entry.segment); lead->time == forever) {
        lead->time = entry.estimate;
      }
    }
  }

 private:
  static constexpr std::uint64_t smallest = 1024;
  static constexpr std::uint64_t largest = 524288;  // so that windows of a few stay in cache
  static constexpr std::uint64_t few_messages = 20'000;
  static constexpr int cheap_to_simulate = 64;  // ranks

  enum class stage { guessed, simulated, final };

  struct trial {
    duration time{0};
    stage known = stage::guessed;
  };

  /// Several families may come to one shape. Among few ranks, two shapes may be alike by chance.
  bool has_twin(const candidate& entry) const {
    const auto traits = [](const candidate& one) {
      return std::tuple(one.segment, one.estimate, one.period, one.gap, one.transfers);
    };
    return net_.size() > cheap_to_simulate &&
           std::ranges::find(entries_, traits(entry), traits) != entries_.end();
  }

  /// Blocks travel as many messages, whose turns at each rank an estimate does not follow.
  bool is_all_latency_at_scale(const candidate& entry) const {
    return entry.period < entry.estimate / 32 && !has_blocks(what_.kind) &&
           net_.size() > cheap_to_simulate;
  }

  /// How much more than the favourite's another estimate may be, and still deserve a simulation.
  duration doubt_about(const candidate& first) const {
    const bool all_bandwidth = first.period > first.estimate * 3 / 4;
    return all_bandwidth || is_all_latency_at_scale(first) ? first.estimate / 8 : first.estimate;
  }

  /// A plan that is expected to lose is not simulated if that takes longer than many calls would.
  /// Each transfer is compiled at both ends, which costs as much as ten of its segments.
  static bool is_worth_simulating(const candidate& rival, duration call_time) {
    constexpr duration each_transfer = std::chrono::microseconds(5);
    constexpr duration unnoticed = std::chrono::milliseconds(50);
    constexpr std::uint64_t calls = 32;
    return times(rival.transfers, each_transfer) <= std::max(unnoticed, times(calls, call_time));
  }

  /// Whether simulating the favourite would change neither the choice nor its segment, unless it
  /// takes over twice its estimate, or a quarter more where nothing queues.
  bool is_unopposed(const candidate& first) const {
    if (may_widen(first) && first.transfers <= few_messages) return false;
    const duration beaten =
        is_all_latency_at_scale(first) ? add(first.estimate, first.estimate * 2 / 5) : forever;
    return std::none_of(entries_.begin(), entries_.end(), [&](const candidate& rival) {
      return &rival != &first && rival.estimate <= beaten &&
             is_worth_simulating(rival, times(2, first.estimate));
    });
  }

  /// It takes `forever` if simulating it would take too long. Only a short one is tried again with
  /// wider segments.
  trial simulated(const candidate& entry, std::uint64_t segment) const {
    constexpr int most_simulated = 512;
    constexpr std::uint64_t most_messages = 200'000;
    if (net_.size() > most_simulated) return {forever, stage::final};
    const planned made = build(*entry.how, net_, what_, segment, builder::everyone, {});
    const std::uint64_t messages = count_segments(made.plan);
    if (messages > most_messages) return {forever, stage::final};
    return {simulator(made.plan, net_, 1).time(),
            messages > few_messages ? stage::final : stage::simulated};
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

  /// As long as that is predicted to cost little. Returns the new time.
  duration widen_segment(candidate& entry, duration time) const {
    const duration most = add(time, time / 40);
    for (int steps = 0; steps < 4 && may_widen(entry); ++steps) {
      const std::uint64_t wider = next_size(entry.segment);
      const duration widened = simulated(entry, wider).time;
      if (widened > most) break;
      time = widened;
      entry.gap = entry.gap * wider / std::exchange(entry.segment, wider);
    }
    return time;
  }

  const topology& net_;
  call what_;
  std::string_view family_;
  std::uint64_t segment_;
  std::vector<candidate> entries_;
};

}  // namespace coppice::detail
