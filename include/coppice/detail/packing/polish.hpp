// Local search on a plan with a given number of trees.
#pragma once

#include <coppice/detail/packing/arborescence.hpp>
#include <coppice/detail/packing/problem.hpp>
#include <coppice/detail/packing/shallow_tree.hpp>

#include <utility>

namespace coppice::detail::packer {

/// Reshapes trees to lower the sum over resources of load^q: a smooth stand-in for the peak load,
/// which it approaches as q grows.
class polisher {
 public:
  /// q is 2^`sharpness`, and at most 64. Loads should be within a factor of 1000 of `scale`.
  [[gnu::noinline]] polisher(const problem& in, const plan& parts, int depth, int sharpness,
                             real scale)
      : in_(in),
        depth_(depth),
        sharpness_(sharpness),
        unit_(scale > 0 ? 1 / scale : 1),
        load_(in.load_of(parts)),
        strain_(in.resources),
        quoted_(in.resources),
        quote_(in.resources) {
    for (int r = 0; r < in.resources; ++r) strain_[r] = strain(load_[r] *= unit_);
  }

  /// Gives trees to a slice that has none yet.
  [[gnu::noinline]] void lay(slice& part, int turn) {
    // A lone root's edges look plentiful to the first trees, but every later tree needs one too.
    const bool spare_root = in_.demand_count() == 1 && !in_.is(0, demand::shape::in_and_out);
    for (const int side : {inward, outward}) {
      if (!take_up(part, side)) continue;
      const int depth = depth_for(in_, part, side, depth_, turn);
      reals prices = edge_prices();
      for (const int e : in_.choices[1 - side][part.root]) prices[e] *= spare_root ? 0x1p20 : 1;
      part.edges[side] = cheap_tree(part, side, prices, depth, true);
      put(part.edges[side], 1);
      if (!spare_root) reparent(side, part.edges[side], depth);
    }
  }

  /// Replaces each tree of `part` if it finds a cheaper one, near it or `afresh`.
  [[gnu::noinline]] void rebuild(slice& part, bool afresh) {
    for (const int side : {inward, outward}) {
      if (!take_up(part, side)) continue;
      ints& tree = part.edges[side];
      put(tree, -1);
      const int depth = room(part, side);
      ints other = cheap_tree(part, side, edge_prices(), depth, afresh);
      put(other, 1);
      reparent(side, other, depth);
      const real price = 0 - put(other, -1);
      if (put(tree, 1) <= price) continue;
      put(tree, -1);
      tree.swap(other);
      put(tree, 1);
    }
  }

  /// Moves each node to its cheapest parent. Returns whether any moved.
  [[gnu::noinline]] bool adjust(slice& part) {
    bool moved = false;
    for (const int side : {inward, outward}) {
      moved |= take_up(part, side) && reparent(side, part.edges[side], room(part, side));
    }
    return moved;
  }

  /// Moves each node to the parent that gets it the data soonest and keeps loads within the scale.
  [[gnu::noinline]] bool flatten(slice& part) {
    bool moved = false;
    for (const int side : {inward, outward}) {
      if (!take_up(part, side)) continue;
      ints& tree = part.edges[side];
      reals arrival = in_.distances(side, tree, &in_.delay);
      for (const int node : descending(arrival)) {
        const int before = tree[node];
        if (before == none) continue;
        put(before, -1);
        for (const int e : in_.choices[side][node]) {
          const real through = arrival[in_.parent(side, e)] + in_.delay[e];
          if (through >= arrival[node] || !fits(e)) continue;
          arrival[node] = through;  // no node below this one is that early
          tree[node] = e;
        }
        put(tree[node], 1);
        if (tree[node] == before) continue;
        arrival = in_.distances(side, tree, &in_.delay);
        moved = true;
      }
    }
    return moved;
  }

  /// Moves the nodes whose edges load nearly the fullest resources to cheaper parents, as long as
  /// no data then takes more than `delay`.
  [[gnu::noinline]] void relieve(slice& part, real delay) {
    for (const int side : {inward, outward}) {
      if (!take_up(part, side)) continue;
      ints& tree = part.edges[side];
      reals arrival;
      for (int node = 0; node < in_.nodes; ++node) {
        if (tree[node] != none && is_busy(tree[node])) relieve(side, tree, node, delay, arrival);
      }
    }
  }

  /// Shifts data between two slices of one demand, by a step of Newton's method, unless that is a
  /// share under `least`. Returns whether it did.
  [[gnu::noinline]] bool trade(slice& a, slice& b, real least = 0) {
    const real all = in_.amount[a.demand] * unit_;
    const auto for_each_difference = [&](auto visit) {
      for (const int side : {inward, outward}) {
        for (std::size_t node = 0; node < a.edges[side].size(); ++node) {
          if (a.edges[side][node] != b.edges[side][node])
            visit(a.edges[side][node], b.edges[side][node]);
        }
      }
    };
    change_.resize(in_.resources);
    for_each_difference([&](int lost, int gained) {
      in_.flat_graph::add_load({&lost, 1}, 0 - all, change_);
      in_.flat_graph::add_load({&gained, 1}, all, change_);
    });
    real slope = 0;
    real curvature = 0;
    for_each_difference([&](int lost, int gained) {
      for (const int e : {lost, gained}) {
        for (int u = in_.first_use[e]; u < in_.first_use[e + 1]; ++u) {
          const int r = in_.used[u];
          const real relative = std::exchange(change_[r], 0) / greater(load_[r], 0x1p-12);
          slope += strain_[r] * relative;
          curvature += strain_[r] * relative * relative;
        }
      }
    });
    if (curvature < 0x1p-100) return false;
    const real step = (0 - slope) / (curvature * ((1 << sharpness_) - 1));
    const real moved = lesser(greater(step, b.share * -0.5), a.share * 0.5);
    if (greater(moved, 0 - moved) < least) return false;
    units_ = moved * all;
    for_each_difference([&](int lost, int gained) {
      put(lost, -1);
      put(gained, 1);
    });
    a.share -= moved;
    b.share += moved;
    return true;
  }

 private:
  /// `arrival` is empty, or has each node's delay from the root.
  void relieve(int side, ints& tree, int node, real delay, reals& arrival) {
    const int before = tree[node];
    put(before, -1);
    real least = price_of(before) * 0.9;
    real below = -1;  // how much later the last node under this one is served
    if (arrival.empty()) arrival = in_.distances(side, tree, &in_.delay);
    // No branch could predict which edges are soon enough.
    std::size_t count = 0;
    timely_.resize(std::max(timely_.size(), in_.choices[side][node].size()));
    for (const int e : in_.choices[side][node]) {
      timely_[count] = e;
      count += arrival[in_.parent(side, e)] + in_.delay[e] > delay ? 0 : 1;
    }
    for (const int e : std::span(timely_).first(count)) {
      const int parent = in_.parent(side, e);
      const real price = price_of(e);
      if (price >= least) continue;
      if (below < 0) {
        survey(side, tree, node);
        for (int other = 0; other < in_.nodes; ++other) {
          if (level_[other] == any_depth) below = greater(below, arrival[other] - arrival[node]);
        }
      }
      if (level_[parent] == any_depth || arrival[parent] + in_.delay[e] + below > delay) continue;
      least = price;
      tree[node] = e;
    }
    put(tree[node], 1);
    if (tree[node] != before) arrival.clear();
  }

  bool is_busy(int e) const {
    for (int u = in_.first_use[e]; u < in_.first_use[e + 1]; ++u) {
      if (load_[in_.used[u]] > 0.8) return true;
    }
    return false;
  }

  real strain(real load) const {
    return lesser(greater(load, 0x1p-12), 0x1p12).squared(sharpness_);
  }

  bool take_up(const slice& part, int side) {
    units_ = part.share * in_.amount[part.demand] * unit_;
    return in_.has_tree(part.demand, side);
  }

  /// The depth that the slice's other tree leaves.
  int room(const slice& part, int side) const {
    return depth_ - in_.depth_of(1 - side, part.edges[1 - side]);
  }

  bool fits(int e) const {
    for (int u = in_.first_use[e]; u < in_.first_use[e + 1]; ++u) {
      if (load_[in_.used[u]] + units_ * in_.time[u] > 1 + 1e-9) return false;
    }
    return true;
  }

  /// What using an edge would add. Many edges ask the same of a port, so the answer is kept.
  [[gnu::always_inline]] real price_of(int e) {
    real price = 0;
    for (int u = in_.first_use[e]; u < in_.first_use[e + 1]; ++u) {
      const int r = in_.used[u];
      const real more = units_ * in_.time[u];
      if (quoted_[r] != more) {
        quoted_[r] = more;
        quote_[r] = strain(load_[r] + more) - strain_[r];
      }
      price += quote_[r];
    }
    return price;
  }

  /// Adds or removes an edge's load. Returns the change in the sum.
  [[gnu::noinline]] real put(int e, real sign) {
    real change = 0;
    for (int u = in_.first_use[e]; u < in_.first_use[e + 1]; ++u) {
      const int r = in_.used[u];
      const real before = strain_[r];
      strain_[r] = strain(load_[r] += sign * units_ * in_.time[u]);
      quoted_[r] = -1;
      change += strain_[r] - before;
    }
    in_.work += 20;
    return change;
  }

  [[gnu::noinline]] real put(const ints& tree, real sign) {
    real change = 0;
    for (const int e : tree) change += e == none ? 0 : put(e, sign);
    return change;
  }

  [[gnu::noinline]] reals edge_prices() {
    reals prices(in_.edges);
    for (int e = 0; e < in_.edges; ++e) prices[e] = price_of(e);
    in_.work += 4 * (in_.edges + std::ssize(in_.used));
    return prices;
  }

  [[gnu::noinline]] ints cheap_tree(const slice& part, int side, const reals& prices, int depth,
                                    bool afresh) const {
    const price_matrix matrix(in_, side, prices);
    if (depth >= in_.nodes - 1) return arborescences(in_, side, matrix).from(part.root);
    shallow_tree finder(in_, side, matrix, part.root, depth);
    if (!afresh) return finder.near(part.edges[side]);
    int hub = 0;
    for (int node = 1; node < in_.nodes; ++node) {
      if (matrix.at(node, part.root) < matrix.at(hub, part.root)) hub = node;
    }
    return finder.through(hub);
  }

  /// Sets each node's level, or `any_depth` for `top` and those under it. Returns their height.
  int survey(int side, const ints& tree, int top) {
    int height = 0;
    for (int node = 0; node < in_.nodes; ++node) {
      int hops = 0;
      int at = node;
      for (; at != top && tree[at] != none; at = in_.parent(side, tree[at])) ++hops;
      level_[node] = at == top ? any_depth : hops;
      if (at == top) height = std::max(height, hops);
      in_.work += 2 * hops + 2;
    }
    return height;
  }

  [[gnu::noinline]] bool reparent(int side, ints& tree, int depth) {
    bool moved = false;
    for (int node = 0; node < in_.nodes; ++node) {
      const int before = tree[node];
      if (before == none) continue;
      put(before, -1);
      real least = price_of(before) * 0.999999;
      int height = none;
      for (const int e : in_.choices[side][node]) {
        const real price = price_of(e);
        if (price >= least) continue;
        if (height == none) height = survey(side, tree, node);
        if (level_[in_.parent(side, e)] + height >= depth) continue;
        least = price;
        tree[node] = e;
      }
      put(tree[node], 1);
      moved |= tree[node] != before;
    }
    in_.work += 3 * (in_.edges + std::ssize(in_.used));
    return moved;
  }

  const problem& in_;
  int depth_;
  int sharpness_;
  real unit_;
  real units_ = 0;  // what the slice in hand carries
  reals load_;
  reals strain_;
  reals quoted_;
  reals quote_;
  reals change_;  // zeros, outside `trade`
  ints timely_;
  ints level_ = ints(in_.nodes);
};

}  // namespace coppice::detail::packer
