// Cheap trees of limited depth. The cheapest is NP-hard to find, so this is a local search.
#pragma once

#include <coppice/detail/packing/problem.hpp>

namespace coppice::detail::packer {

/// Gives each node a level and the cheapest parent on any level above, and then moves one node at
/// a time to the level that suits it and its possible children best (after Gruber and Raidl).
class shallow_tree {
 public:
  [[gnu::noinline]] shallow_tree(const problem& in, int side, const price_matrix& prices, int root,
                                 int depth)
      : in_(in),
        prices_(prices),
        side_(side),
        root_(root),
        depth_(std::min(depth, in.nodes - 1)),
        level_(in.nodes),
        parent_(in.nodes, none),
        other_(in.nodes, none),
        entry_(depth_ + 1),
        saving_(depth_ + 1) {}

  /// Starts from `tree`, with whatever is too deep pulled up.
  [[gnu::noinline]] ints near(const ints& tree) {
    const reals depths = in_.distances(side_, tree, nullptr);
    for (int node = 0; node < in_.nodes; ++node) {
      level_[node] = std::min(depth_, static_cast<int>(depths[node].truncated()));
    }
    return search(3);
  }

  /// Starts from the tree in which `hub` relays to all.
  [[gnu::noinline]] ints through(int hub, int sweeps = 3) {
    for (int node = 0; node < in_.nodes; ++node) level_[node] = node == hub ? 1 : depth_;
    level_[root_] = 0;
    return search(sweeps);
  }

 private:
  real price(int child, int parent) const {
    return parent == none ? unreachable : prices_.at(child, parent);
  }

  [[gnu::noinline]] int best_parent(int child, int except) const {
    int best = none;
    real least = unreachable;
    for (int other = 0; other < in_.nodes; ++other) {
      const real each = level_[other] < level_[child] ? prices_.at(child, other) : unreachable;
      if (each >= least || other == except) continue;
      least = each;
      best = other;
    }
    return best;
  }

  bool choose_parents() {
    for (int node = 0; node < in_.nodes; ++node) {
      parent_[node] = best_parent(node, none);
      if (parent_[node] == none && node != root_) return false;
    }
    return true;
  }

  ints search(int sweeps) {
    const int n = in_.nodes;
    if (!choose_parents()) {  // edges are missing, but breadth-first levels always work
      for (int node = 0; node < n; ++node) level_[node] = in_.hops_to(side_, root_, node);
      choose_parents();
    }
    for (bool moved = depth_ > 1; moved && sweeps > 0; --sweeps) {
      moved = false;
      for (int node = 0; node < n; ++node) moved |= node != root_ && move(node);
      in_.work += 8 * n * n;
    }
    in_.work += 2 * n * n;
    ints tree(n, none);
    for (int node = 0; node < n; ++node) {
      if (node != root_) tree[node] = prices_.edge[node * n + parent_[node]];
    }
    return tree;
  }

  /// Prices the node's way in from each level, and what each level saves by having it as a parent.
  /// Returns the deepest level that leaves nobody without a parent.
  int survey(int node) {
    std::fill(entry_.begin(), entry_.end(), unreachable);
    std::fill(saving_.begin(), saving_.end(), 0);
    int deepest = depth_;
    for (int other = 0; other < in_.nodes; ++other) {
      const int level = level_[other];
      entry_[level] = lesser(entry_[level], prices_.at(node, other));
      if (other == node || other == root_) continue;
      other_[other] = parent_[other] == node ? best_parent(other, node) : parent_[other];
      if (other_[other] == none) {
        deepest = std::min(deepest, level - 1);
      } else {
        saving_[level] += greater(0, prices_.at(other, other_[other]) - prices_.at(other, node));
      }
    }
    return deepest;
  }

  bool move(int node) {
    const int deepest = survey(node);
    int best = level_[node];
    real least = unreachable;
    real entry = unreachable;
    real lost = 0;
    for (int level = 1; level <= deepest; ++level) {
      entry = lesser(entry, entry_[level - 1]);
      lost += saving_[level];
      if (entry + lost >= least) continue;
      least = entry + lost;
      best = level;
    }
    if (best == level_[node]) return false;
    level_[node] = best;
    parent_[node] = best_parent(node, none);
    for (int other = 0; other < in_.nodes; ++other) {
      if (other == node || other == root_) continue;
      const bool adopted = best < level_[other] && price(other, node) < price(other, other_[other]);
      parent_[other] = adopted ? node : other_[other];
    }
    return true;
  }

  const problem& in_;
  const price_matrix& prices_;
  int side_;
  int root_;
  int depth_;
  ints level_;
  ints parent_;
  ints other_;  // each node's best parent but for the node that is moving
  reals entry_;
  reals saving_;
};

/// How much of `depth` goes to one side of a slice. Successive turns favour either side.
inline int depth_for(const problem& in, const slice& part, int side, int depth, int turn) {
  if (!in.is(part.demand, demand::shape::in_and_out)) return depth;
  const int inwards = std::clamp((depth + turn % 2) / 2, in.radius[inward][part.root],
                                 depth - in.radius[outward][part.root]);
  return side == inward ? inwards : depth - inwards;
}

}  // namespace coppice::detail::packer
