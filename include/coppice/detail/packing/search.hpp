// From the fractional optimum to plans that are worth running: few trees, and shallow ones.
#pragma once

#include <coppice/detail/packing/column_generation.hpp>
#include <coppice/detail/packing/polish.hpp>
#include <coppice/detail/packing/problem.hpp>
#include <coppice/detail/packing/rounding.hpp>

#include <cstdint>
#include <utility>
#include <vector>

namespace coppice::detail::packer {

class search {
 public:
  search(const problem& in, int most_slices)
      : in_(in),
        most_slices_(most_slices),
        effort_(std::min<std::int64_t>(40'000'000, 4'000'000 + 25'000LL * in.edges)),
        best_(solve(in, 0.003, 2 * effort_)) {}

  /// A plan for each depth up to the first that loses next to nothing, and one with a single slice
  /// for each demand.
  [[gnu::noinline]] std::vector<packing> candidates() {
    plan deepest = best_.parts;
    if (in_.peak_of(deepest) > best_.bound.least_peak * 1.02) {
      crowded_ = try_greedy(deepest, 4 * in_.shallowest);
    }
    const real goal = in_.peak_of(deepest) * 1.015;
    const std::int64_t deadline = in_.work + 230'000'000;
    plan parts = first_plan(in_, in_.delay, in_.shallowest);
    real last_peak = unreachable;
    for (int depth = in_.shallowest; last_peak > goal; depth += std::max(1, depth / 2)) {
      if (depth >= 2 * in_.nodes || in_.work >= deadline) {
        finish(deepest, any_depth, goal);
        break;
      }
      parts = best_within(depth, parts);
      if (in_.peak_of(parts) <= greater(goal, last_peak * 0.97)) {
        last_peak = finish(parts, depth, goal);
      }
    }
    plan single = heaviest(deepest, 0, 1);
    polish(single, any_depth, effort_ / 2);
    record(single);
    for (packing& each : found_) each.bound = best_.bound.rate();
    return std::move(found_);
  }

 private:
  static int size_of(const plan& parts) { return static_cast<int>(parts.size()); }

  [[gnu::noinline]] bool keep_better(plan& best, const plan& other) const {
    if (in_.peak_of(other) >= in_.peak_of(best)) return false;
    best = other;
    return true;
  }

  [[gnu::noinline]] plan best_within(int depth, plan parts) {
    // On an even network the best trees are stars and relayed stars, so those are tried first.
    market quickest(in_, in_.delay, depth);
    for (int d = 0; in_.demand_count() <= 2 && depth <= 2 && d < in_.demand_count(); ++d) {
      for (int hub = 0; hub < in_.nodes && !in_.is(d, demand::shape::path); ++hub) {
        parts.push_back(quickest.through(d, hub, 0));
        parts.back().share = 0;
      }
    }
    column_generation generator(in_, parts, depth, best_.bound);
    const bool reached = generator.run(0.005, crowded_ ? effort_ / 4 : effort_);
    keep_better(parts, generator.solution());
    parts = heaviest(parts, size_of(parts), any_depth);
    if (!reached) try_greedy(parts, depth);
    return parts;
  }

  /// For when too many resources are tight for the simplex: lays down ever thinner trees, so that
  /// the last ones fill the gaps that the first ones leave. Returns whether that beat `best`.
  [[gnu::noinline]] bool try_greedy(plan& best, int depth) {
    plan parts;
    for (const slice& part : first_plan(in_, in_.delay, depth)) {
      if (in_.is(part.demand, demand::shape::path)) parts.push_back(part);
    }
    const int trees = in_.demand_count() - size_of(parts);
    if (trees == 0) return false;
    const int count = std::min(most_slices_, std::max(4, (3 * in_.nodes + 16) / trees));
    reals shares(count);
    for (int i = 0; i < count; ++i) shares[i] = real(3 * count - 2 * i).squared(1);
    normalize(shares);
    polisher builder(in_, parts, depth, 3, best_.bound.least_peak);
    for (int i = 0; i < count; ++i) {
      for (int d = 0; d < in_.demand_count(); ++d) {
        if (in_.is(d, demand::shape::path)) continue;
        parts.push_back({d, in_.root_for(d, depth, i), shares[i]});
        builder.lay(parts.back(), i);
      }
    }
    if (in_.peak_of(parts) > in_.peak_of(best) * 1.5) return false;
    polish(parts, depth, 2 * effort_);
    return keep_better(best, parts);
  }

  /// Reshapes the trees under an ever sharper measure of the peak, and weighs them anew.
  [[gnu::noinline]] void polish(plan& best, int depth, std::int64_t effort) const {
    plan parts = best;
    for (const int sharpness : {3, 4, 5, 6}) {
      const std::int64_t deadline = in_.work + effort / 4;
      polisher smith(in_, parts, depth, sharpness, in_.peak_of(parts));
      for (slice& part : parts) smith.rebuild(part, sharpness % 2 == 1);
      bool moved = true;
      for (int sweep = 0; moved && sweep < 6 && in_.work < deadline; ++sweep) {
        moved = false;
        for (slice& part : parts) moved |= smith.adjust(part);
      }
      if (sharpness >= 5) {
        simplex master(in_, parts);
        master.solve(in_.work + effort / 4);
        keep_better(parts, master.solution());
      }
      keep_better(best, parts);
    }
  }

  /// Each demand's heaviest slice, and the heaviest others up to `total` in all and `each` apiece.
  [[gnu::noinline]] plan heaviest(const plan& parts, int total, int each) const {
    reals weights(parts.size());
    for (int i = 0; i < size_of(parts); ++i) weights[i] = parts[i].share;
    plan kept;
    ints count(in_.demand_count());
    reals sum(in_.demand_count());
    int spare = total - in_.demand_count();
    for (const int i : descending(weights)) {
      const int d = parts[i].demand;
      if (count[d] > 0 && (count[d] == each || parts[i].share < 1e-6 || spare-- <= 0)) continue;
      kept.push_back(parts[i]);
      ++count[d];
      sum[d] += parts[i].share;
    }
    for (slice& part : kept) part.share = part.share / sum[part.demand];
    return kept;
  }

  /// Records `parts` with as few slices as keep its rate. Returns the peak.
  [[gnu::noinline]] real finish(const plan& parts, int depth, real goal) {
    plan best = heaviest(parts, size_of(parts), most_slices_);
    if (size_of(best) < size_of(parts)) polish(best, depth, effort_);
    const real peak = in_.peak_of(best);
    const real allowed = peak <= goal ? lesser(goal, peak * 1.01) : peak * 1.01;
    const std::int64_t deadline = in_.work + (crowded_ && peak > goal ? 0 : effort_ / 2);
    for (int too_few = in_.demand_count() - 1;
         too_few + 1 < size_of(best) && in_.work < deadline;) {
      const int total = (too_few + size_of(best)) / 2;
      plan fewer = heaviest(best, total, most_slices_);
      if (in_.peak_of(fewer) > allowed * 2 && total > 8) {
        too_few = total;
        continue;
      }
      polish(fewer, depth, effort_ / 4);
      if (in_.peak_of(fewer) <= allowed) {
        best.swap(fewer);
      } else {
        too_few = total;
      }
    }
    record(best);
    return in_.peak_of(best);
  }

  [[gnu::noinline]] void record(plan& parts) {
    polisher smith(in_, parts, any_depth, 0, in_.peak_of(parts));
    bool moved = true;
    for (int sweep = 0; moved && sweep < 4; ++sweep) {
      moved = false;
      for (slice& part : parts) moved |= smith.flatten(part);
    }
    found_.push_back(to_packing(in_, parts));
  }

  const problem& in_;
  int most_slices_;
  std::int64_t effort_;  // the work that one step may take
  optimum best_;
  bool crowded_ = false;  // the greedy method beats the simplex
  std::vector<packing> found_;
};

}  // namespace coppice::detail::packer
