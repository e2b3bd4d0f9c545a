// Banikazemi, Moorthy and Panda, Efficient Collective Communication on Heterogeneous Networks of
// Workstations.
#pragma once

#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/broadcast_table.hpp>

#include <cstdint>

namespace coppice::trees {

/// The tree of least latency under the start-up model, by dynamic programming.
///
/// The work is exponential in the number of distinct start-up costs. It serves 16 nodes that all
/// differ, 64 of three speeds or 256 of two, and throws `errc::unsupported` for more work than
/// that.
struct optimal {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    among.require_node(root);
    return detail::broadcast_table(among, root, segment).best_tree();
  }
};

}  // namespace coppice::trees
