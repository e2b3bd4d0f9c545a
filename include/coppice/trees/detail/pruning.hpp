#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/network/costs.hpp>
#include <coppice/tree.hpp>
#include <coppice/trees/detail/graph.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace coppice::detail {

/// A graph that loses edges while its root still reaches every node. It keeps one spanning tree
/// as proof of that, so only the loss of one of that tree's edges needs a search.
class pruned_graph {
 public:
  pruned_graph(int size, int root, std::span<const costs::edge> edges)
      : root_(root),
        edges_(edges),
        entering_(edges_by(&costs::edge::to, size, edges)),
        removed_(edges.size()),
        feed_(size, none) {
    const auto leaving = edges_by(&costs::edge::from, size, edges);
    std::vector<int> reached{tree(size, root).root()};
    for (std::size_t next = 0; next < reached.size(); ++next) {
      for (const int id : leaving[reached[next]]) {
        const int to = edges[id].to;
        if (to == root || feed_[to] != none) continue;
        feed_[to] = id;
        reached.push_back(to);
      }
    }
    for (int node = 0; node < size; ++node) {
      if (node != root && feed_[node] == none) fail_unreachable(root, node);
    }
  }

  /// Removes the edge unless some node needs it, in which case it always will.
  bool try_remove(int id) {
    removed_[id] = 1;
    const int to = edges_[id].to;
    if (feed_[to] == id && !feed_otherwise(to)) removed_[id] = 0;
    return removed_[id] != 0;
  }

  /// All that is left, once every edge has been tried.
  tree spanning_tree() const {
    tree result(static_cast<int>(feed_.size()), root_);
    for (const int id : feed_) {
      if (id != none) result.attach(edges_[id].from, edges_[id].to);
    }
    return result;
  }

 private:
  static constexpr int none = -1;

  bool fed_through(int node, int ancestor) const {
    while (node != ancestor && node != root_) node = edges_[feed_[node]].from;
    return node == ancestor;
  }

  /// Searches backwards from `orphan` for a node that does not depend on it, and feeds it from
  /// there.
  bool feed_otherwise(int orphan) {
    std::vector<int> onward(feed_.size(), none);  // by node: its edge towards the orphan
    std::vector<int> found{orphan};
    for (std::size_t next = 0; next < found.size(); ++next) {
      const std::vector<int>& entering = entering_[found[next]];
      // Among equals, the edges listed last are removed last.
      for (auto index = std::ssize(entering) - 1; index >= 0; --index) {
        const int id = entering[index];
        const int from = edges_[id].from;
        if (removed_[id] != 0 || from == orphan || onward[from] != none) continue;
        onward[from] = id;
        if (!fed_through(from, orphan)) {
          for (int e = id; e != none; e = onward[edges_[e].to]) feed_[edges_[e].to] = e;
          return true;
        }
        found.push_back(from);
      }
    }
    return false;
  }

  int root_;
  std::span<const costs::edge> edges_;
  std::vector<std::vector<int>> entering_;
  std::vector<int> removed_;  // by edge
  std::vector<int> feed_;     // by node: its edge in the spanning tree
};

/// Visits `edges[id]` for each id of `order`, which lists them all, and removes those that no node
/// needs.
inline tree prune_in_order(int size, int root, std::span<const costs::edge> edges,
                           std::span<const int> order) {
  pruned_graph graph(size, root, edges);
  for (const int id : order) graph.try_remove(id);
  return graph.spanning_tree();
}

/// The indices of `edges`, by decreasing time.
inline std::vector<int> slowest_first(std::span<const costs::edge> edges) {
  std::vector<std::int64_t> keys(edges.size());
  for (std::size_t id = 0; id < edges.size(); ++id) keys[id] = -edges[id].time.count();
  return ascending(keys);
}

/// Always removes the slowest removable edge of the node with the longest period that has one.
inline tree prune_most_loaded(const costs& among, int root, std::uint64_t segment,
                              port_model period) {
  const std::vector<costs::edge> edges = edges_of(among, segment);
  const std::vector<duration> startups = startups_of(among, segment);
  pruned_graph graph(among.size(), root, edges);

  // Each node's untried edges form a stack with the slowest on top.
  std::vector<std::vector<int>> untried(among.size());
  std::vector<port_load> with_those_below(edges.size());
  const std::vector<int> order = slowest_first(edges);
  for (auto index = std::ssize(order) - 1; index >= 0; --index) {
    const int id = order[index];
    std::vector<int>& stack = untried[edges[id].from];
    with_those_below[id] = port_load::of(edges[id].time) +
                           (stack.empty() ? port_load{} : with_those_below[stack.back()]);
    stack.push_back(id);
  }

  std::vector<port_load> kept(among.size());
  min_queue busiest;
  const auto enqueue = [&](int node) {
    if (untried[node].empty()) return;
    const port_load load = kept[node] + with_those_below[untried[node].back()];
    busiest.push(-period(load, startups[node]).count(), node);
  };
  for (int node = 0; node < among.size(); ++node) enqueue(node);
  while (!busiest.empty()) {
    const int node = busiest.pop().id;
    const int id = untried[node].back();
    untried[node].pop_back();
    if (!graph.try_remove(id)) kept[node] = kept[node] + port_load::of(edges[id].time);
    enqueue(node);
  }
  return graph.spanning_tree();
}

}  // namespace coppice::detail
