// Fixed shapes are laid out over positions, of which the root has the first.
#pragma once

#include <coppice/tree.hpp>

#include <span>
#include <vector>

namespace coppice::detail {

/// The nodes of a tree, counting on from its root and wrapping around.
inline std::vector<int> rotated(const tree& shape) {
  std::vector<int> node_at(shape.size());
  for (int x = 0; x < shape.size(); ++x) node_at[x] = (shape.root() + x) % shape.size();
  return node_at;
}

/// Position x receives from x & (x - 1), and children are served in decreasing position.
inline void attach_binomially(tree& shape, std::span<const int> node_at) {
  for (auto x = std::ssize(node_at) - 1; x > 0; --x) shape.attach(node_at[x & (x - 1)], node_at[x]);
}

}  // namespace coppice::detail
