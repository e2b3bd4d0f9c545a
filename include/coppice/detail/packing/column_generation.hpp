// The best packing over all trees and paths, and the proof that none is better.
#pragma once

#include <coppice/detail/packing/arborescence.hpp>
#include <coppice/detail/packing/cuts.hpp>
#include <coppice/detail/packing/problem.hpp>
#include <coppice/detail/packing/shallow_tree.hpp>
#include <coppice/detail/packing/shortest_paths.hpp>
#include <coppice/detail/packing/simplex.hpp>

#include <optional>

namespace coppice::detail::packer {

/// Finds cheap slices at one set of edge prices.
class market {
 public:
  /// `depth` limits the hops that any data makes.
  [[gnu::noinline]] market(const problem& in, reals prices, int depth)
      : in_(in), prices_(std::move(prices)), depth_(depth) {}

  real cost_of(const slice& part) const {
    return problem::sum_over(part, prices_) * in_.amount[part.demand];
  }

  /// The cheapest slice, if it is a path or the depth is unlimited; otherwise a cheap one, which
  /// differs from turn to turn.
  [[gnu::noinline]] slice cheapest(int d, int turn = 0) {
    slice best{d, in_.root_for(d, depth_, turn)};
    if (in_.is(d, demand::shape::path)) {
      if (paths_.source() != best.root) paths_.search(in_, prices_, best.root, depth_);
      best.edges[outward] = paths_.to(in_, in_.demands[d].target);
      return best;
    }
    fill(best, turn);
    const bool any_root = depth_ == any_depth && in_.is(d, demand::shape::in_and_out);
    for (int i = 1; any_root && i < in_.nodes; ++i) {
      slice other{d, (turn + i) % in_.nodes};
      fill(other, turn);
      if (cost_of(other) < cost_of(best)) std::swap(best, other);
    }
    return best;
  }

  /// A slice like `part`, within the depth.
  [[gnu::noinline]] slice near(slice part, int turn) {
    for (const int side : {inward, outward}) {
      if (!in_.has_tree(part.demand, side)) continue;
      part.edges[side] = shallow(part, side, turn).near(part.edges[side]);
    }
    return part;
  }

  /// The slice in which `hub` relays everything; or, where the root is free, is the root.
  [[gnu::noinline]] slice through(int d, int hub, int sweeps) {
    slice part{d, in_.root_for(d, depth_, hub)};
    for (const int side : {inward, outward}) {
      if (in_.has_tree(d, side)) part.edges[side] = shallow(part, side, hub).through(hub, sweeps);
    }
    return part;
  }

 private:
  [[gnu::noinline]] const price_matrix& matrix(int side) {
    std::optional<price_matrix>& known = matrices_[side];
    return known ? *known : known.emplace(in_, side, prices_);
  }

  shallow_tree shallow(const slice& part, int side, int turn) {
    return {in_, side, matrix(side), part.root, depth_for(in_, part, side, depth_, turn)};
  }

  [[gnu::noinline]] void fill(slice& part, int turn) {
    for (const int side : {inward, outward}) {
      if (!in_.has_tree(part.demand, side)) continue;
      std::optional<arborescences>& known = trees_[side];
      part.edges[side] = (known ? *known : known.emplace(in_, side, matrix(side))).from(part.root);
    }
    if (depth_ != any_depth) part = near(part, turn + turn / in_.nodes);
  }

  const problem& in_;
  reals prices_;
  int depth_;
  std::array<std::optional<price_matrix>, 2> matrices_;
  std::array<std::optional<arborescences>, 2> trees_;
  shortest_paths paths_;
};

/// Prices that sum to 1 prove a bound: the peak load is at least the price-weighted mean load,
/// which is at least the cost of meeting each demand in its cheapest way.
struct proof {
  reals prices;
  real least_peak = 0;

  /// The margin covers rounding.
  double rate() const { return rate_at(least_peak * (1 - 0x1p-40)); }

  /// Takes `candidate` if it proves more.
  [[gnu::noinline]] void offer(const problem& in, reals candidate) {
    normalize(candidate);
    market offers(in, in.edge_prices(candidate), any_depth);
    real cost = 0;
    for (int d = 0; d < in.demand_count(); ++d) cost += offers.cost_of(offers.cheapest(d));
    if (cost <= least_peak && !prices.empty()) return;
    least_peak = cost;
    prices.swap(candidate);
  }
};

/// The best of the bounds set by what enters one node, what leaves one, and all traffic together.
[[gnu::noinline]] inline proof prove_by_cuts(const problem& in) {
  proof best;
  best.offer(in, reals(in.resources, 1));
  for (const int side : {inward, outward}) {
    const reals need = units_at_nodes(in.demands, in.nodes, side);
    reals all(in.resources);
    reals tightest;
    real longest = 0;
    for (int node = 0; node < in.nodes; ++node) {
      reals prices(in.resources);
      if (!price_cut(in, in.choices[side][node], prices)) continue;
      real capacity = 0;
      for (int r = 0; r < in.resources; ++r) {
        capacity += prices[r];
        all[r] = greater(all[r], prices[r]);
      }
      if (capacity == 0 || need[node] / capacity <= longest) continue;
      longest = need[node] / capacity;
      tightest.swap(prices);
    }
    if (longest > 0) best.offer(in, tightest);
    best.offer(in, all);
  }
  return best;
}

/// Solves the master problem, adds the slices that its prices favour, and repeats.
class column_generation {
 public:
  /// Only an unlimited `depth` improves `bound`.
  column_generation(const problem& in, const plan& start, int depth, proof& bound)
      : in_(in), master_(in, start), depth_(depth), bound_(bound), centre_(bound.prices) {}

  /// Runs until the peak is within `tolerance` of the bound, or no better slice turns up. Returns
  /// false if `effort` ran out first.
  [[gnu::noinline]] bool run(real tolerance, std::int64_t effort) {
    const std::int64_t deadline = in_.work + effort;
    const int patience = depth_ == any_depth ? 3 : 3 + in_.nodes / 2;
    for (int misses = 0; misses < patience; ++round_) {
      master_.solve(deadline);
      if (master_.peak() <= bound_.least_peak * (1 + tolerance) + 1e-90) return true;
      if (in_.work >= deadline) return false;
      master_.forget_idle();
      misses = extend(misses) ? 0 : misses + 1;
    }
    return true;
  }

  plan solution() const { return master_.solution(); }

 private:
  /// The duals leap about, and are blind to resources that are nearly full. So they are mixed with
  /// earlier prices (Wentges) and with the loads, but less so after each round that finds nothing.
  reals steadied(const reals& duals, int misses) const {
    if (misses >= 2) return duals;
    reals prices(in_.resources);
    for (int r = 0; r < in_.resources; ++r) prices[r] = (master_.load(r) + 0.25).squared(2);
    normalize(prices);
    const real gap = 1 - bound_.least_peak / master_.peak();
    const real of_loads = misses == 0 ? lesser(gap, 0.2) * 0.5 : 0;
    const real of_centre = misses == 0 ? 0.7 : 0.4;
    for (int r = 0; r < in_.resources; ++r) {
      prices[r] = of_loads * prices[r] + of_centre * centre_[r] + (1 - of_centre) * duals[r];
    }
    normalize(prices);
    in_.work += 20 * in_.resources;
    return prices;
  }

  bool extend(int misses) {
    reals duals = master_.prices();
    for (real& dual : duals) dual = greater(dual, 0);
    normalize(duals);
    const reals prices = steadied(duals, misses);
    market offers(in_, in_.edge_prices(prices), depth_);
    const market judge(in_, in_.edge_prices(duals), depth_);
    bool found = false;
    const auto consider = [&](const slice& part) {
      const real gain = judge.cost_of(master_.key(part.demand)) - judge.cost_of(part);
      in_.work += 4 * in_.nodes + 100;
      if (gain <= master_.peak() * 1e-8) return;
      master_.add(part);
      found = true;
    };
    real cost = 0;
    for (int d = 0; d < in_.demand_count(); ++d) {
      const slice part = offers.cheapest(d, round_);
      cost += offers.cost_of(part);
      consider(part);
    }
    for (int i = 0; depth_ != any_depth && i < 2; ++i) {
      const int turn = 2 * round_ + i;
      const int d = turn % in_.demand_count();
      consider(offers.near(master_.basic(turn), round_));
      if (i == 0 && !in_.is(d, demand::shape::path))
        consider(offers.through(d, round_ % in_.nodes, 3));
    }
    const bool proves_more = depth_ == any_depth && cost > bound_.least_peak;
    if (proves_more) bound_ = {prices, cost};
    if (proves_more || !found || depth_ != any_depth) centre_ = prices;
    return found;
  }

  const problem& in_;
  simplex master_;
  int depth_;
  proof& bound_;
  reals centre_;
  int round_ = 0;
};

/// One slice for each demand, cheap at `edge_prices`.
[[gnu::noinline]] inline plan first_plan(const problem& in, const reals& edge_prices, int depth) {
  market offers(in, edge_prices, depth);
  plan parts;
  for (int d = 0; d < in.demand_count(); ++d) parts.push_back(offers.cheapest(d));
  return parts;
}

struct optimum {
  plan parts;
  proof bound;
  bool reached = false;  // `parts` is within the tolerance of the bound

  /// The units that each edge carries.
  reals edge_loads(const problem& in) const {
    reals loads(in.edges);
    for (const slice& part : parts) {
      for (const ints& side : part.edges) {
        for (const int e : side) {
          if (e != none) loads[e] += part.share * in.amount[part.demand];
        }
      }
    }
    return loads;
  }
};

/// The best packing with any number of slices of any depth, as far as `effort` goes.
[[gnu::noinline]] inline optimum solve(const problem& in, real tolerance, std::int64_t effort) {
  optimum result{{}, prove_by_cuts(in)};
  column_generation generator(in, first_plan(in, in.edge_prices(reals(in.resources, 1)), any_depth),
                              any_depth, result.bound);
  result.reached = generator.run(tolerance, effort);
  result.parts = generator.solution();
  return result;
}

}  // namespace coppice::detail::packer
