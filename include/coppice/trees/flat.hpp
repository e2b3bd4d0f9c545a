#pragma once

#include <coppice/trees/concept.hpp>

#include <cstdint>

namespace coppice::trees {

/// The root sends to every other node in turn, starting with the one after it.
struct flat {
  tree operator()(const costs& among, int root, std::uint64_t /*segment*/) const {
    tree result(among.size(), root);
    for (int x = 1; x < among.size(); ++x) result.attach(root, (root + x) % among.size());
    return result;
  }
};

}  // namespace coppice::trees
