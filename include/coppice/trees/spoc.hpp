// Banikazemi, Moorthy and Panda, Efficient Collective Communication on Heterogeneous Networks of
// Workstations.
#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/senders.hpp>
#include <coppice/trees/detail/shapes.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace coppice::trees {

/// Speed-partitioned ordered chain: a binomial tree whose fastest nodes head its largest subtrees.
struct spoc {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    const int n = among.size();
    tree result(n, root);
    std::vector<std::int64_t> minus_subtree(n, -n);
    for (int x = 1; x < n; ++x) minus_subtree[x] = -std::min(x & -x, n - x);
    const std::vector<int> positions = detail::ascending(minus_subtree);
    const std::vector<int> others = detail::fastest_first(among, root, segment);

    std::vector<int> node_at(n, root);
    for (int i = 1; i < n; ++i) node_at[positions[i]] = others[i - 1];
    detail::attach_binomially(result, node_at);
    return result;
  }

  /// The latency if rounds ran in lock step, which the tree's own never exceeds.
  static duration bound(const costs& among, int root, std::uint64_t segment) {
    among.require_node(root);
    const std::vector<int> others = detail::fastest_first(among, root, segment);
    duration total{0};
    for (std::int64_t senders = 1; senders < among.size(); senders *= 2) {
      const int slowest = senders == 1 ? root : others[senders - 2];
      total = detail::add(total,
                          std::max(among.startup(root, segment), among.startup(slowest, segment)));
    }
    return total;
  }
};

}  // namespace coppice::trees
