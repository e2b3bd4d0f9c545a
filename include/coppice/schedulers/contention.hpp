#pragma once

#include <coppice/schedulers/routes.hpp>
#include <coppice/schedulers/switch_graph.hpp>
#include <coppice/schedulers/validate.hpp>

#include <optional>
#include <span>
#include <vector>

namespace coppice::schedulers {

/// A directed link between two switches that two messages use in one step.
struct contention {
  int step = 0;
  int from_switch = 0;
  int to_switch = 0;

  friend bool operator==(const contention&, const contention&) = default;
};

/// The first link that is shared within a step, if any is. Parallel cables count as one link.
inline std::optional<contention> find_contention(
    const switch_graph& graph, std::span<const block_transfer> transfers,
    switch_routing routing = switch_routing::along_tree) {
  const switch_routes routes(graph, routing);
  detail::require_ordered(graph.nodes(), transfers);
  std::vector<std::vector<int>> last_use(graph.switches, std::vector<int>(graph.switches, -1));
  for (const block_transfer& transfer : transfers) {
    const std::vector<int> way =
        routes.between(graph.switch_of[transfer.from], graph.switch_of[transfer.to]);
    for (std::size_t hop = 1; hop < way.size(); ++hop) {
      int& used = last_use[way[hop - 1]][way[hop]];
      if (used == transfer.step) return contention{transfer.step, way[hop - 1], way[hop]};
      used = transfer.step;
    }
  }
  return std::nullopt;
}

}  // namespace coppice::schedulers
