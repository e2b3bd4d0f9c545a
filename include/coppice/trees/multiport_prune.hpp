// Beaumont, Marchal and Robert, Broadcast Trees for Heterogeneous Platforms.
#pragma once

#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/graph.hpp>
#include <coppice/trees/detail/pruning.hpp>

#include <cstdint>

namespace coppice::trees {

/// Refined pruning for nodes whose sends overlap: the busiest node is the one with the largest
/// max(edges * start-up, slowest edge).
struct multiport_prune {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    return detail::prune_most_loaded(among, root, segment, detail::multi_port);
  }
};

}  // namespace coppice::trees
