#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/network/costs.hpp>

#include <cstdint>
#include <vector>

namespace coppice::detail {

/// All nodes but the root, by increasing start-up cost.
inline std::vector<int> fastest_first(const costs& among, int root, std::uint64_t segment) {
  std::vector<std::int64_t> startups(among.size());
  for (int v = 0; v < among.size(); ++v) startups[v] = among.startup(v, segment).count();
  std::vector<int> nodes = ascending(startups);
  std::erase(nodes, root);
  return nodes;
}

}  // namespace coppice::detail
