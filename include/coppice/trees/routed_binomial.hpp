// The baseline of Beaumont, Marchal and Robert, Broadcast Trees for Heterogeneous Platforms.
#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/graph.hpp>
#include <coppice/trees/detail/shapes.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace coppice::trees {

/// A binomial tree over the largest power of two of nodes, and one more round for the rest. Its
/// edges are logical: each transfer follows `route`, and pays for every hop.
struct routed_binomial {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    const int n = among.size();
    tree result(n, root);
    const std::vector<int> node_at = detail::rotated(result);
    const auto block = static_cast<int>(std::bit_floor(node_at.size()));
    detail::attach_binomially(result, std::span(node_at).first(block));
    for (int x = block; x < n; ++x) result.attach(node_at[x - block], node_at[x]);

    for (int node = 0; node < n; ++node) {  // refuse now a transfer that has no route
      const int parent = result.parent(node);
      if (node != root && !among.linked(parent, node)) route(among, parent, node, segment);
    }
    return result;
  }

  /// The nodes on the path of least total time, from `from` to `to`. A direct edge wins a tie.
  static std::vector<int> route(const costs& among, int from, int to, std::uint64_t segment) {
    among.require_node(from);
    among.require_node(to);
    std::vector<duration> distance(among.size(), forever);
    std::vector<int> previous(among.size(), tree::none);
    detail::min_queue nearest;
    distance[from] = duration{0};
    nearest.push(0, from);
    while (!nearest.empty()) {
      const auto [reached, u] = nearest.pop();
      if (duration{reached} >= distance[to]) break;
      if (duration{reached} > distance[u]) continue;
      for (int v = 0; v < among.size(); ++v) {
        if (distance[v] <= distance[u]) continue;
        const duration via_u = detail::add(distance[u], among.gap(u, v, segment));
        if (via_u >= distance[v]) continue;
        distance[v] = via_u;
        previous[v] = u;
        nearest.push(via_u.count(), v);
      }
    }
    if (distance[to] == forever) detail::fail_unreachable(from, to);
    std::vector<int> nodes;
    for (int node = to; node != tree::none; node = previous[node]) nodes.push_back(node);
    std::ranges::reverse(nodes);
    return nodes;
  }
};

}  // namespace coppice::trees
