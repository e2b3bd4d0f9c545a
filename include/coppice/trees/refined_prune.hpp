// Beaumont, Marchal and Robert, Broadcast Trees for Heterogeneous Platforms.
#pragma once

#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/graph.hpp>
#include <coppice/trees/detail/pruning.hpp>

#include <cstdint>

namespace coppice::trees {

/// Repeatedly takes the node whose outgoing edges add up to the most time, among those that can
/// spare one, and removes the slowest that it can spare.
struct refined_prune {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    return detail::prune_most_loaded(among, root, segment, detail::one_port);
  }
};

}  // namespace coppice::trees
