// Banikazemi, Moorthy and Panda, Efficient Collective Communication on Heterogeneous Networks of
// Workstations.
#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/senders.hpp>
#include <coppice/units.hpp>

#include <cstdint>

namespace coppice::trees {

/// The fastest uninformed node is served next, by whichever node would finish that send first.
struct fastest_node_first {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    tree result(among.size(), root);
    detail::min_queue next_sends;
    const auto free_at = [&](std::int64_t now, int node) {
      next_sends.push(detail::add(duration{now}, among.startup(node, segment)).count(), node);
    };
    free_at(0, root);
    for (const int node : detail::fastest_first(among, root, segment)) {
      const auto [arrival, sender] = next_sends.pop();
      result.attach(sender, node);
      free_at(arrival, sender);
      free_at(arrival, node);
    }
    return result;
  }
};

}  // namespace coppice::trees
