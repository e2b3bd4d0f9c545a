// Jacunski, Sadayappan and Panda, All-to-all broadcast on switch-based clusters of workstations.
#pragma once

#include <coppice/error.hpp>
#include <coppice/schedulers/concept.hpp>
#include <coppice/schedulers/detail/switch_streams.hpp>
#include <coppice/schedulers/detail/switch_tree.hpp>

#include <utility>
#include <vector>

namespace coppice::schedulers {

/// LS2, the case of link scheduling with nodes on at most two switches. No block is passed on
/// twice, so every stage takes its turns in the same order.
struct two_switch {
  std::vector<block_transfer> operator()(const switch_graph& graph) const {
    std::vector<std::vector<int>> groups = detail::nodes_in_switch_order(graph);
    if (groups.size() > 2) {
      detail::fail(errc::unsupported,
                   {"two-switch scheduling cannot serve nodes on ", groups.size(), " switches"});
    }
    return detail::switch_streams(std::move(groups)).transfers();
  }
};

}  // namespace coppice::schedulers
