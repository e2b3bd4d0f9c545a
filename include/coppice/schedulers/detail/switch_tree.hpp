#pragma once

#include <coppice/error.hpp>
#include <coppice/schedulers/switch_graph.hpp>

#include <utility>
#include <vector>

namespace coppice::detail {

inline void require_well_formed(const switch_graph& graph) {
  if (graph.nodes() == 0) fail(errc::invalid_network, {"a switch graph needs at least one node"});
  const auto require_switch = [&](int id, const char* user, std::size_t index) {
    if (id >= 0 && id < graph.switches) return;
    fail(errc::invalid_network,
         {user, index, " is on switch ", id, ", which is not among ", graph.switches, " switches"});
  };
  for (int node = 0; node < graph.nodes(); ++node) {
    require_switch(graph.switch_of[node], "node ", node);
  }
  for (std::size_t link = 0; link < graph.links.size(); ++link) {
    require_switch(graph.links[link].a, "link ", link);
    require_switch(graph.links[link].b, "link ", link);
  }
}

/// The breadth-first tree of the switches, from the lowest one that the nodes can reach.
struct switch_tree {
  static constexpr int none = -1;

  int root = 0;
  std::vector<std::vector<int>> neighbours;  ///< In increasing order.
  std::vector<int> parent;
  std::vector<int> level;  ///< `none` for a switch that is cut off, and so has no nodes.

  explicit switch_tree(const switch_graph& graph) {
    require_well_formed(graph);
    std::vector<std::vector<int>> unordered(graph.switches);
    for (const auto [a, b] : graph.links) {
      unordered[a].push_back(b);
      unordered[b].push_back(a);
    }
    neighbours.resize(graph.switches);
    for (int id = 0; id < graph.switches; ++id) {
      for (const int other : unordered[id]) neighbours[other].push_back(id);
    }

    search_from(graph.switch_of[0]);
    for (const int id : graph.switch_of) {
      if (level[id] != none) continue;
      fail(errc::invalid_network, {"no links join switch ", graph.switch_of[0], " to switch ", id});
    }
    while (level[root] == none) ++root;
    search_from(root);
  }

 private:
  void search_from(int start) {
    parent.assign(neighbours.size(), none);
    level.assign(neighbours.size(), none);
    level[start] = 0;
    std::vector<int> reached{start};
    for (std::size_t next = 0; next < reached.size(); ++next) {
      const int id = reached[next];
      for (const int other : neighbours[id]) {
        if (level[other] != none) continue;
        parent[other] = id;
        level[other] = level[id] + 1;
        reached.push_back(other);
      }
    }
  }
};

/// The nodes of each switch that has any, with the switches in depth-first preorder of their tree.
/// A ring in this order crosses each link of the tree at most once in each direction.
inline std::vector<std::vector<int>> nodes_in_switch_order(const switch_graph& graph) {
  const switch_tree spanning(graph);
  std::vector<std::vector<int>> nodes_on(graph.switches);
  for (int node = 0; node < graph.nodes(); ++node) nodes_on[graph.switch_of[node]].push_back(node);
  std::vector<std::vector<int>> children(graph.switches);  // the lowest last, to be popped first
  for (int id = graph.switches - 1; id >= 0; --id) {
    if (spanning.parent[id] != switch_tree::none) children[spanning.parent[id]].push_back(id);
  }
  std::vector<std::vector<int>> groups;
  for (std::vector<int> stack{spanning.root}; !stack.empty();) {
    const int id = stack.back();
    stack.pop_back();
    if (!nodes_on[id].empty()) groups.push_back(std::move(nodes_on[id]));
    for (const int child : children[id]) stack.push_back(child);
  }
  return groups;
}

}  // namespace coppice::detail
