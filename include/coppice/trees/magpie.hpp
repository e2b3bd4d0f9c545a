// The baseline of Kielmann, Bal, Gorlatch, Verstoep and Hofman, Network Performance-aware
// Collective Communication for Clustered Wide Area Systems.
#pragma once

#include <coppice/trees/binomial.hpp>
#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/levels.hpp>
#include <coppice/trees/flat.hpp>

#include <array>
#include <cstdint>

namespace coppice::trees {

/// MagPIe's two layers: flat among the coordinators of the outermost clusters, and binomial inside
/// each, whatever it holds.
struct magpie {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    const flat wide_area;
    const binomial local;
    const std::array layers{detail::builder_ref(&wide_area), detail::builder_ref(&local)};
    return detail::level_by_level::build(among, root, segment, layers, 1);
  }
};

}  // namespace coppice::trees
