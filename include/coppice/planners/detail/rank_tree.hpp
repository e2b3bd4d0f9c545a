#pragma once

#include <coppice/error.hpp>
#include <coppice/tree.hpp>

#include <span>
#include <vector>

namespace coppice::detail {

/// A tree over some ranks, as a list in which the edge into a rank precedes the edges out of it.
struct rank_tree {
  struct edge {
    int parent = 0;
    int child = 0;
    int detour = -1;  // into `detours`
  };

  int root = 0;
  std::vector<edge> edges{};
  std::vector<std::vector<int>> detours{};  // the ranks that an edge passes through

  std::span<const int> via(const edge& e) const {
    return e.detour < 0 ? std::span<const int>{} : detours[e.detour];
  }
};

/// `shape`, with node i standing for `ranks[i]`, or for rank i if there are none.
inline rank_tree flatten(const tree& shape, std::span<const int> ranks = {}) {
  const auto rank_of = [&](int node) { return ranks.empty() ? node : ranks[node]; };
  rank_tree flat{rank_of(shape.root())};
  for (const int node : shape.breadth_first()) {
    for (const int child : shape.children(node))
      flat.edges.push_back({rank_of(node), rank_of(child)});
  }
  if (std::ssize(flat.edges) != shape.size() - 1) {
    fail(errc::invalid_schedule,
         {"a tree reaches ", flat.edges.size() + 1, " of its ", shape.size(), " nodes"});
  }
  return flat;
}

/// The farthest ranks come first, so that a fan-in meets its operands in rank order.
inline rank_tree star_at(int root, int ranks) {
  rank_tree star{root};
  for (int rank = ranks - 1; rank > root; --rank) star.edges.push_back({root, rank});
  for (int rank = 0; rank < root; ++rank) star.edges.push_back({root, rank});
  return star;
}

/// Whether a fan-in combines only neighbouring runs of ranks.
inline bool keeps_rank_order(const rank_tree& shape, int ranks) {
  std::vector<int> low(ranks);
  for (int rank = 0; rank < ranks; ++rank) low[rank] = rank;
  std::vector<int> high = low;
  for (std::size_t i = shape.edges.size(); i-- > 0;) {
    const rank_tree::edge& e = shape.edges[i];
    if (high[e.child] + 1 == low[e.parent]) {
      low[e.parent] = low[e.child];
    } else if (low[e.child] == high[e.parent] + 1) {
      high[e.parent] = high[e.child];
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace coppice::detail
