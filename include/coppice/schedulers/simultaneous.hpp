#pragma once

#include <coppice/schedulers/concept.hpp>
#include <coppice/schedulers/detail/switch_tree.hpp>

#include <vector>

namespace coppice::schedulers {

/// Simultaneous broadcast: at step t, node i sends its own block to node i + t + 1. No send waits
/// for a receive.
struct simultaneous {
  std::vector<block_transfer> operator()(const switch_graph& graph) const {
    detail::require_well_formed(graph);
    const int p = graph.nodes();
    std::vector<block_transfer> transfers;
    for (int t = 0; t < p - 1; ++t) {
      for (int i = 0; i < p; ++i) transfers.push_back({t, i, (i + t + 1) % p, {i}});
    }
    return transfers;
  }
};

}  // namespace coppice::schedulers
