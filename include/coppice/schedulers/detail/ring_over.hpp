#pragma once

#include <coppice/schedulers/switch_graph.hpp>

#include <span>
#include <vector>

namespace coppice::detail {

/// At step t, position i passes the block of position i - t to position i + 1.
inline std::vector<block_transfer> ring_over(std::span<const int> node_at) {
  const auto p = static_cast<int>(node_at.size());
  std::vector<block_transfer> transfers;
  for (int t = 0; t < p - 1; ++t) {
    for (int i = 0; i < p; ++i) {
      transfers.push_back({t, node_at[i], node_at[(i + 1) % p], {node_at[(i - t + p) % p]}});
    }
  }
  return transfers;
}

}  // namespace coppice::detail
