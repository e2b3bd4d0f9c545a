#pragma once

#include <coppice/error.hpp>
#include <coppice/schedulers/concept.hpp>
#include <coppice/schedulers/switch_graph.hpp>
#include <coppice/schedulers/validate.hpp>

#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace coppice {
namespace detail {

/// One graph on which a scheduler's laws are tried.
struct scheduler_trial {
  switch_graph graph;

  /// A binary tree of switches with a cross link, and the nodes dealt out unevenly.
  scheduler_trial(int nodes, int switches) : graph{switches} {
    for (int node = 0; node < nodes; ++node)
      graph.switch_of.push_back((node + node * node / 3) % switches);
    for (int id = 1; id < switches; ++id) graph.links.push_back({id, (id - 1) / 2});
    if (switches > 3) graph.links.push_back({switches - 1, 2});
  }

  template <link_scheduler Scheduler>
  void run(const Scheduler& schedule) const {
    std::vector<block_transfer> first;
    std::vector<block_transfer> second;
    try {
      first = schedule(graph);
      second = schedule(graph);
    } catch (const error& refusal) {
      if (refusal.code() == errc::unsupported && (graph.nodes() > 2 || graph.switches > 1)) return;
      broken("honest refusal", refusal.what());
    } catch (const std::exception& other) {
      broken("honest refusal", other.what());
    }
    try {
      schedulers::validate(graph, first);
    } catch (const error& fault) {
      broken("valid", fault.what());
    }
    if (first != second) broken("deterministic", "a second call gave other transfers");
  }

  [[noreturn]] void broken(std::string_view law, std::string_view how) const {
    std::string places;
    for (const int id : graph.switch_of) places += concat({" ", id});
    fail(errc::invalid_argument, {"the link scheduler breaks the law '", law, "' with ",
                                  graph.switches, " switches and nodes on", places, ": ", how});
  }
};

}  // namespace detail

/// Tries the laws of `link_scheduler` on some fifty small graphs. Throws `errc::invalid_argument`,
/// naming the first law that is broken and the case.
template <link_scheduler Scheduler>
void check_link_scheduler(const Scheduler& schedule) {
  for (const int switches : {1, 2, 3, 5, 7}) {
    for (const int nodes : {1, 2, 3, 4, 5, 7, 8, 11, 16, 19}) {
      detail::scheduler_trial(nodes, switches).run(schedule);
    }
  }
}

}  // namespace coppice
