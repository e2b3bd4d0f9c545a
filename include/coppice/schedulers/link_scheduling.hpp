// Jacunski, Sadayappan and Panda, All-to-all broadcast on switch-based clusters of workstations.
#pragma once

#include <coppice/schedulers/concept.hpp>
#include <coppice/schedulers/detail/switch_streams.hpp>
#include <coppice/schedulers/detail/switch_tree.hpp>

#include <vector>

namespace coppice::schedulers {

/// The switches form a ring, over which each block enters each switch once. A switch's nodes take
/// turns to use its outgoing link, and meanwhile broadcast among themselves. Routes along the tree
/// of switches share no link, and unlike in a ring of nodes, few sends wait for the last receive.
struct link_scheduling {
  std::vector<block_transfer> operator()(const switch_graph& graph) const {
    return detail::switch_streams(detail::nodes_in_switch_order(graph)).transfers();
  }
};

}  // namespace coppice::schedulers
