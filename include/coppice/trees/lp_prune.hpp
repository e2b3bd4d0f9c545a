// Beaumont, Marchal and Robert, Broadcast Trees for Heterogeneous Platforms.
#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/one_port.hpp>
#include <coppice/trees/detail/pruning.hpp>

#include <cstdint>
#include <vector>

namespace coppice::trees {

/// Visits the edges from the least used in the optimum over many trees to the most used, the
/// slowest first among equals, and removes each one without which the root still reaches every
/// node.
struct lp_prune {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    const detail::one_port_broadcast model(among, root, segment);
    std::vector<std::int64_t> keys = model.solve().shares;
    std::int64_t position = 0;
    for (const int e : detail::slowest_first(model.edges)) {
      keys[e] = keys[e] * std::ssize(keys) + position++;
    }
    return detail::prune_in_order(among.size(), root, model.edges, detail::ascending(keys));
  }
};

}  // namespace coppice::trees
