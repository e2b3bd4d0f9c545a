// Beaumont, Marchal and Robert, Broadcast Trees for Heterogeneous Platforms.
#pragma once

#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/graph.hpp>
#include <coppice/trees/detail/growing.hpp>

#include <cstdint>

namespace coppice::trees {

/// From the root, repeatedly adds the edge to a new node after which its sender's edges add up to
/// the least time.
struct grow {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    return detail::grow_least_loaded(among, root, segment, detail::one_port);
  }
};

}  // namespace coppice::trees
