#pragma once

#include <coppice/trees/concept.hpp>
#include <coppice/trees/k_ary.hpp>

#include <cstdint>

namespace coppice::trees {

/// Each node sends to the next, from the root on and wrapping around.
struct chain {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    return k_ary{1}(among, root, segment);
  }
};

}  // namespace coppice::trees
