// Minimum arborescences (Chu and Liu; Edmonds), for all roots from one contraction.
#pragma once

#include <coppice/detail/packing/problem.hpp>

namespace coppice::detail::packer {

/// Every group of nodes takes its cheapest way in, and each cycle so formed becomes a new group.
/// No root is spared, so the one hierarchy of groups serves them all. It takes O(nodes²).
class arborescences {
 public:
  [[gnu::noinline]] arborescences(const problem& in, int side, const price_matrix& prices)
      : in_(in),
        side_(side),
        n_(in.nodes),
        groups_(n_),
        price_(2 * n_ * n_, unreachable),
        edge_(2 * n_ * n_),
        outer_(2 * n_, none),
        way_in_(2 * n_, none),
        paid_(2 * n_),
        top_(n_) {
    std::copy(prices.price.begin(), prices.price.end(), price_.begin());
    std::copy(prices.edge.begin(), prices.edge.end(), edge_.begin());
    for (int node = 0; node < n_; ++node) top_[node] = node;
    for (int group = 0; group < groups_; ++group) {
      choose_way_in(group);
      int at = source_of(group);
      while (at != none && at != group) at = source_of(at);
      if (at == group) contract_cycle(group);
    }
    in.work += 8 * n_ * n_;
  }

  /// Each node's edge to its parent. `root` must reach every node.
  [[gnu::noinline]] ints from(int root) const {
    ints tree(n_, none);
    ints entered(groups_);
    for (int at = root; at != none; at = outer_[at]) entered[at] = 1;
    for (int group = groups_ - 1; group >= 0; --group) {
      if (entered[group] != 0) continue;
      const int node = in_.child[side_][way_in_[group]];
      tree[node] = way_in_[group];
      for (int at = node; at != group; at = outer_[at]) entered[at] = 1;
    }
    in_.work += 10 * n_;
    return tree;
  }

 private:
  int source_of(int group) const {
    return way_in_[group] == none ? none : top_[in_.parent(side_, way_in_[group])];
  }

  void choose_way_in(int group) {
    paid_[group] = unreachable;
    for (int node = 0; node < n_; ++node) {
      if (top_[node] == group || price_[group * n_ + node] >= paid_[group]) continue;
      paid_[group] = price_[group * n_ + node];
      way_in_[group] = edge_[group * n_ + node];
    }
  }

  void contract_cycle(int first) {
    const int cycle = groups_++;
    for (int member = first; outer_[member] == none; member = source_of(member)) {
      outer_[member] = cycle;
      for (int node = 0; node < n_; ++node) {
        const real price = price_[member * n_ + node];
        if (price == unreachable || price - paid_[member] >= price_[cycle * n_ + node]) continue;
        price_[cycle * n_ + node] = price - paid_[member];
        edge_[cycle * n_ + node] = edge_[member * n_ + node];
      }
    }
    for (int& group : top_) group = outer_[group] == cycle ? cycle : group;
  }

  const problem& in_;
  int side_;
  int n_;
  int groups_;   // the nodes themselves come first
  reals price_;  // by group and parent node, less what the groups inside have paid
  ints edge_;
  ints outer_;
  ints way_in_;
  reals paid_;
  ints top_;  // by node: its outermost group
};

}  // namespace coppice::detail::packer
