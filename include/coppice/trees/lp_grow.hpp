// Beaumont, Marchal and Robert, Broadcast Trees for Heterogeneous Platforms.
#pragma once

#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/growing.hpp>
#include <coppice/trees/detail/one_port.hpp>

#include <cstdint>
#include <vector>

namespace coppice::trees {

/// From the root, repeatedly adds the edge to a new node that is most used in the optimum over many
/// trees.
struct lp_grow {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    const detail::one_port_broadcast model(among, root, segment);
    const std::vector<std::int64_t> shares = model.solve().shares;
    return detail::grow_by(among.size(), root, model.edges,
                           [&](int e, const detail::port_load& /*load*/) { return -shares[e]; });
  }
};

}  // namespace coppice::trees
