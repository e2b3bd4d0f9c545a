#pragma once

#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/shapes.hpp>

#include <cstdint>

namespace coppice::trees {

/// The informed nodes double in each round. Counting from the root, node x receives from
/// x & (x - 1), and each node serves its furthest child first.
struct binomial {
  tree operator()(const costs& among, int root, std::uint64_t /*segment*/) const {
    tree result(among.size(), root);
    detail::attach_binomially(result, detail::rotated(result));
    return result;
  }
};

}  // namespace coppice::trees
