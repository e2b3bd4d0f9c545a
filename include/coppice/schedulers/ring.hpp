#pragma once

#include <coppice/schedulers/concept.hpp>
#include <coppice/schedulers/detail/ring_over.hpp>
#include <coppice/schedulers/detail/switch_tree.hpp>

#include <numeric>
#include <vector>

namespace coppice::schedulers {

/// Each node passes the block that it got last to the next node by number, in P - 1 steps.
struct ring {
  std::vector<block_transfer> operator()(const switch_graph& graph) const {
    detail::require_well_formed(graph);
    std::vector<int> by_number(graph.nodes());
    std::iota(by_number.begin(), by_number.end(), 0);
    return detail::ring_over(by_number);
  }
};

}  // namespace coppice::schedulers
