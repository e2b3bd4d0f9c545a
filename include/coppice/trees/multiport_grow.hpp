// Beaumont, Marchal and Robert, Broadcast Trees for Heterogeneous Platforms.
#pragma once

#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/graph.hpp>
#include <coppice/trees/detail/growing.hpp>

#include <cstdint>

namespace coppice::trees {

/// Growing for nodes whose sends overlap: the next edge is the one that leaves its sender with the
/// least max(children * start-up, slowest edge).
struct multiport_grow {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    return detail::grow_least_loaded(among, root, segment, detail::multi_port);
  }
};

}  // namespace coppice::trees
