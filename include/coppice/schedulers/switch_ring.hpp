// Jacunski, Sadayappan and Panda, All-to-all broadcast on switch-based clusters of workstations.
#pragma once

#include <coppice/schedulers/concept.hpp>
#include <coppice/schedulers/detail/ring_over.hpp>
#include <coppice/schedulers/detail/switch_tree.hpp>

#include <vector>

namespace coppice::schedulers {

/// The switch-ordered ring: it visits the switches in depth-first preorder of their breadth-first
/// tree, so that routes along that tree share no link.
struct switch_ring {
  std::vector<block_transfer> operator()(const switch_graph& graph) const {
    std::vector<int> node_at;
    for (const std::vector<int>& nodes : detail::nodes_in_switch_order(graph)) {
      for (const int node : nodes) node_at.push_back(node);
    }
    return detail::ring_over(node_at);
  }
};

}  // namespace coppice::schedulers
