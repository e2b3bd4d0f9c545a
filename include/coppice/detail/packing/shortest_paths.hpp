// Cheapest paths of limited length from one node (Bellman and Ford).
#pragma once

#include <coppice/detail/packing/problem.hpp>

namespace coppice::detail::packer {

class shortest_paths {
 public:
  int source() const { return source_; }

  /// Of equally cheap paths, the one with the fewest edges wins.
  [[gnu::noinline]] void search(const problem& in, const reals& prices, int source, int most_hops) {
    const int n = in.nodes;
    source_ = source;
    last_edge_.clear();
    reals before(n, unreachable);
    reals best = before;
    best[source] = 0;
    ints reached(1, source);
    for (int hop = 0; hop < most_hops && !reached.empty(); ++hop) {
      before = best;
      for (int node = 0; node < n; ++node) last_edge_.push_back(none);
      for (const int node : reached) {
        for (const int e : in.choices[inward][node]) {
          const int to = in.child[outward][e];
          if (before[node] + prices[e] >= best[to]) continue;
          best[to] = before[node] + prices[e];
          last_edge_[hop * n + to] = e;
        }
        in.work += 2 * std::ssize(in.choices[inward][node]);
      }
      reached.clear();
      for (int node = 0; node < n; ++node) {
        if (best[node] < before[node]) reached.push_back(node);
      }
    }
  }

  /// The edges from first to last. `target` must be within reach.
  ints to(const problem& in, int target) const {
    ints path;
    for (auto row = std::ssize(last_edge_) - in.nodes; target != source_; row -= in.nodes) {
      const int e = last_edge_[row + target];
      if (e == none) continue;
      path.push_back(e);
      target = in.parent(outward, e);
    }
    std::reverse(path.begin(), path.end());
    return path;
  }

 private:
  int source_ = none;
  ints last_edge_;  // by hop and node, where that hop found a cheaper path
};

}  // namespace coppice::detail::packer
