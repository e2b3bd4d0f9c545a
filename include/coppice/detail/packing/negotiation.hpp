// Packs trees on graphs that are too large for the simplex, by negotiated congestion (McMurchie and
// Ebeling's PathFinder, which routes the wires of chips).
#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/detail/packing/problem.hpp>
#include <coppice/detail/packing/tree_grower.hpp>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail::packer {

/// Cuts each demand into equal slices, and regrows their trees in turn until they fit together.
/// Its packings prove no bound, and each slice has a share of 1. It takes no paths.
class negotiation {
 public:
  negotiation(const resource_graph& graph, std::span<const demand> demands)
      : in_(graph), demands_(demands), grower_(in_), floor_(greater(least_peak(), 1e-30)) {
    if (demands.front().kind == demand::shape::in_and_out) roots_ = most_central();
  }

  /// By rising number of slices. Each has a higher rate or less delay than the one before it.
  [[gnu::noinline]] std::vector<packing> alternatives(
      int most_slices = std::numeric_limits<int>::max()) {
    std::vector<packing> found;
    for (const int slices : ladder()) {
      if (slices > most_slices) break;
      const real before = best_peak_;
      packing next = settle(slices);
      if (found.empty() || next.rate > real(found.back().rate) * 1.02 ||
          next.delay < real(found.back().delay) * 0.9) {
        found.push_back(std::move(next));
      }
      const bool stalled = slices >= std::max(32, 2 * fitting_) && best_peak_ > before * 0.98;
      if (stalled || (slices >= 32 && best_peak_ < floor_ * 1.05) || in_.work > 4 * effort) break;
    }
    return found;
  }

 private:
  static constexpr std::int64_t effort = 100'000'000;  // for one number of slices
  static constexpr int most_tree_edges = 300'000;
  static constexpr int most_passes = 10;

  /// What can cross `cut` in unit time. That is exact if the resources nest, as those of a node do.
  real capacity_of(const ints& cut, reals& room) const {
    real all = 0;
    for (const int e : cut) {
      real flow = 0x1p200;
      for (int u = in_.first_use[e]; u < in_.first_use[e + 1]; ++u) {
        flow = lesser(flow, greater(room[in_.used[u]], 0) / in_.time[u]);
      }
      in_.add_load({&e, 1}, 0 - flow, room);
      all += flow;
    }
    for (const int e : cut) {
      for (int u = in_.first_use[e]; u < in_.first_use[e + 1]; ++u) room[in_.used[u]] = 1;
    }
    return all;
  }

  /// From what each node must send or receive, and what all must together.
  real least_peak() const {
    reals room(in_.resources, 1);
    real crossings = 0;
    for (const demand& each : demands_) {
      crossings +=
          real(each.amount) * (in_.nodes - 1) * (each.kind == demand::shape::in_and_out ? 2 : 1);
    }
    real longest = 0;
    for (const int side : {inward, outward}) {
      const reals need = units_at_nodes(demands_, in_.nodes, side);
      real all = 0;
      for (int node = 0; node < in_.nodes; ++node) {
        const real capacity = capacity_of(in_.choices[side][node], room);
        if (capacity > 0) longest = greater(longest, need[node] / capacity);
        all += capacity;
      }
      if (all > 0) longest = greater(longest, crossings / all);
    }
    return longest;
  }

  /// The nodes by their distance from the farthest of a few that lie far apart.
  ints most_central() {
    std::vector<std::int64_t> farthest(in_.nodes);
    reals nearest(in_.nodes, unreachable);
    for (int turn = 0, landmark = 0; turn < 5; ++turn) {
      ints tree;
      grower_.regrow(tree, outward, landmark, 0, 1);
      for (int node = 0; node < in_.nodes; ++node) {
        farthest[node] = std::max(farthest[node], key_of(grower_.arrivals()[node]));
        nearest[node] = lesser(nearest[node], grower_.arrivals()[node]);
      }
      landmark =
          static_cast<int>(std::max_element(nearest.begin(), nearest.end()) - nearest.begin());
    }
    return ascending(farthest);
  }

  /// The numbers of slices to try. Where links are slow beside their nodes, multiples of the number
  /// at which a typical link carries just one slice waste least.
  ints ladder() {
    std::vector<std::int64_t> counts;
    for (int e = 0; e < in_.edges; ++e) {
      const real slowest = in_.slowest_use(e);
      counts.push_back(lesser(slowest * demands_[0].amount / floor_ + 1e-6, 1e6).truncated());
    }
    const auto median = counts.begin() + in_.edges / 2;
    std::nth_element(counts.begin(), median, counts.end());
    const int each = in_.nodes * static_cast<int>(demands_.size());
    const int most = std::max(1, most_tree_edges / each / (roots_.empty() ? 1 : 2));
    fitting_ = counts.empty() ? 1 : std::min(static_cast<int>(*median), most);
    ints steps{1, 4, 12, 32, 64};
    if (fitting_ >= 12) steps = {1, fitting_ / 4, fitting_, 2 * fitting_, 4 * fitting_};
    if (demands_.size() > 1) steps = {1, 4};
    for (int& step : steps) step = std::min(step, most);
    steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
    return steps;
  }

  struct outcome {
    plan parts{};
    real peak = unreachable;
    real delay = 0;
  };

  packing settle(int slices) {
    // Room for one more slice everywhere keeps the last trees from winding through what is left.
    const real goal = floor_ * (slices < 4 ? 1.03 : greater(1.03, 1.001 + real(1) / slices));
    plan parts;
    for (int i = 0; i < slices; ++i) {
      for (int d = 0; d < std::ssize(demands_); ++d) {
        parts.push_back({d, roots_.empty() ? demands_[d].root : roots_[i % in_.nodes]});
      }
    }
    grower_.clear();
    outcome best;
    const std::int64_t deadline = in_.work + effort;
    for (int pass = 0; pass < most_passes && (pass < 2 || in_.work < deadline); ++pass) {
      // The floor knows no cut but those around nodes, so it may be far out of reach.
      const real target = pass < 2 ? goal : greater(goal, lesser(best.peak, best_peak_) * 0.93);
      grower_.aim_at(target);
      if (pass > 1) grower_.remember_overloads();
      outcome now = regrow_all(parts, slices);
      if (demands_.size() == 1 && now.peak > target) drop_misfits(now, target);
      if (now.peak < best.peak * 0.995 || (now.peak < best.peak * 1.001 && now.delay < best.delay))
        best = std::move(now);
      if (best.peak <= goal) break;
    }
    best_peak_ = lesser(best_peak_, best.peak);
    packing result{std::vector<std::vector<packing::slice>>(demands_.size()), rate_at(best.peak),
                   packing::unlimited, best.delay.value()};
    for (slice& part : best.parts) {
      for (ints& tree : part.edges) std::erase(tree, none);
      result.slices[part.demand].push_back(
          {1, part.root, std::move(part.edges[inward]), std::move(part.edges[outward])});
    }
    return result;
  }

  outcome regrow_all(plan& parts, int slices) {
    real longest = 0;
    for (slice& part : parts) {
      const demand& wanted = demands_[part.demand];
      real delay = 0;
      for (const int side : {inward, outward}) {
        if (!has_tree(wanted, side)) continue;
        grower_.regrow(part.edges[side], side, part.root, real(wanted.amount) / slices, slices);
        delay += largest(grower_.arrivals());
      }
      longest = greater(longest, delay);
    }
    return {parts, grower_.peak(), longest};
  }

  /// One slice too many doubles the load of a link that has room for one. It may cost less to drop
  /// the few slices that do not fit, and to thicken the rest.
  void drop_misfits(outcome& all, real target) const {
    const int slices = static_cast<int>(all.parts.size());
    const real units = real(demands_[0].amount) / slices;
    reals load(in_.resources);
    plan kept;
    for (const slice& part : all.parts) {
      bool fits = true;
      for (const ints& tree : part.edges) in_.add_load(tree, units, load);
      for (const ints& tree : part.edges) {
        for (const int e : tree) {
          if (e == none) continue;
          for (int u = in_.first_use[e]; u < in_.first_use[e + 1]; ++u) {
            fits = fits && load[in_.used[u]] <= target;
          }
        }
      }
      if (fits) kept.push_back(part);
      for (const ints& tree : part.edges) in_.add_load(tree, fits ? 0 : 0 - units, load);
    }
    if (kept.empty()) return;
    const real peak = largest(load) * slices / static_cast<int>(kept.size());
    if (peak < all.peak) all = {std::move(kept), peak, all.delay};
  }

  flat_graph in_;
  std::span<const demand> demands_;
  tree_grower grower_;
  real floor_;  // no peak is much lower
  ints roots_;  // where they are free
  int fitting_ = 1;
  real best_peak_ = unreachable;
};

}  // namespace coppice::detail::packer
