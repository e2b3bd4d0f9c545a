// Beaumont, Marchal and Robert, Broadcast Trees for Heterogeneous Platforms.
#pragma once

#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/graph.hpp>
#include <coppice/trees/detail/pruning.hpp>

#include <cstdint>
#include <vector>

namespace coppice::trees {

/// Visits the edges from the slowest to the fastest, and removes each one without which the root
/// still reaches every node.
struct simple_prune {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    const std::vector<costs::edge> edges = detail::edges_of(among, segment);
    return detail::prune_in_order(among.size(), root, edges, detail::slowest_first(edges));
  }
};

}  // namespace coppice::trees
