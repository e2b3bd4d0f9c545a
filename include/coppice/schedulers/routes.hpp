#pragma once

#include <coppice/error.hpp>
#include <coppice/schedulers/detail/switch_tree.hpp>
#include <coppice/schedulers/switch_graph.hpp>

#include <algorithm>
#include <vector>

namespace coppice::schedulers {

enum class switch_routing {
  shortest,    ///< Over the fewest links.
  along_tree,  ///< Over the breadth-first tree of the switches alone.
  /// The shortest route that never goes up after going down. A link points up towards its end of
  /// lower level in the tree, or of lower number within a level.
  up_down,
};

/// The routes between all switches. Of equally short ones, that over the lowest switches is taken.
class switch_routes {
 public:
  switch_routes(const switch_graph& graph, switch_routing routing) {
    const detail::switch_tree spanning(graph);
    for (int from = 0; from < graph.switches; ++from) search(spanning, routing, from);
  }

  /// The switches that a message passes, the first and the last included.
  std::vector<int> between(int from, int to) const {
    if (std::min(from, to) < 0 || std::max(from, to) >= std::ssize(arrival_)) {
      detail::fail(errc::invalid_argument, {"switches ", from, " and ", to, " are not both among ",
                                            arrival_.size(), " switches"});
    }
    if (arrival_[from][to] == none) {
      detail::fail(errc::invalid_network, {"no route leads from switch ", from, " to switch ", to});
    }
    std::vector<int> switches;
    for (int state = arrival_[from][to]; state != none; state = previous_[from][state]) {
      switches.push_back(state / 2);
    }
    std::ranges::reverse(switches);
    return switches;
  }

 private:
  static constexpr int none = -1;

  // A state is twice a switch's number, plus one if the route may no longer go up.
  static int after_hop(const detail::switch_tree& spanning, switch_routing routing, int state,
                       int to) {
    const int from = state / 2;
    if (routing == switch_routing::shortest) return 2 * to;
    if (routing == switch_routing::along_tree) {
      return spanning.parent[from] == to || spanning.parent[to] == from ? 2 * to : none;
    }
    const int climb = spanning.level[from] - spanning.level[to];
    if (climb < 0 || (climb == 0 && to > from)) return 2 * to + 1;
    return state % 2 == 0 ? 2 * to : none;
  }

  void search(const detail::switch_tree& spanning, switch_routing routing, int from) {
    std::vector<int>& arrival = arrival_.emplace_back(spanning.level.size(), none);
    std::vector<int>& previous = previous_.emplace_back(2 * arrival.size(), none);
    std::vector<int> reached{2 * from};
    for (std::size_t index = 0; index < reached.size(); ++index) {
      const int state = reached[index];
      if (arrival[state / 2] == none) arrival[state / 2] = state;
      for (const int to : spanning.neighbours[state / 2]) {
        const int next = after_hop(spanning, routing, state, to);
        if (to == from || next == none || previous[next] != none) continue;
        previous[next] = state;
        reached.push_back(next);
      }
    }
  }

  // Both are by first switch.
  std::vector<std::vector<int>> arrival_;   // by last switch: the state in which its route ends
  std::vector<std::vector<int>> previous_;  // by state
};

}  // namespace coppice::schedulers
