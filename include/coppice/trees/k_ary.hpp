#pragma once

#include <coppice/error.hpp>
#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/shapes.hpp>

#include <cstdint>
#include <vector>

namespace coppice::trees {

/// Filled breadth-first from the root on, with up to `degree` children per node.
struct k_ary {
  int degree = 2;

  tree operator()(const costs& among, int root, std::uint64_t /*segment*/) const {
    if (degree < 1) detail::fail(errc::invalid_argument, {"a tree cannot have degree ", degree});
    tree result(among.size(), root);
    const std::vector<int> node_at = detail::rotated(result);
    for (int x = 1; x < among.size(); ++x) result.attach(node_at[(x - 1) / degree], node_at[x]);
    return result;
  }
};

}  // namespace coppice::trees
