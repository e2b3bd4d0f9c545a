// Jacunski, Sadayappan and Panda: allgather on switched clusters.
#pragma once

#include <coppice/schedulers/combining.hpp>
#include <coppice/schedulers/contention.hpp>
#include <coppice/schedulers/link_scheduling.hpp>
#include <coppice/schedulers/ring.hpp>
#include <coppice/schedulers/simultaneous.hpp>
#include <coppice/schedulers/switch_ring.hpp>

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include "random.hpp"
#include "report.hpp"
#include "wormhole.hpp"

namespace papers::switches {

using namespace coppice::schedulers;
using coppice::switch_graph;
using std::chrono::microseconds;

inline switch_graph two_switches(int first, int second) {
  switch_graph graph{2, std::vector<int>(first + second, 1), {{0, 1}}};
  std::fill_n(graph.switch_of.begin(), first, 0);
  return graph;
}

/// 128 nodes on ten switches of 7 to 21, joined by a random tree and four more random cables.
inline switch_graph ten_switches(random_numbers& random) {
  switch_graph graph{10};
  while (graph.nodes() != 128) {
    graph.switch_of.clear();
    for (int id = 0; id < 10; ++id) {
      graph.switch_of.insert(graph.switch_of.end(), 7 + random.below(15), id);
    }
  }
  for (int id = 1; id < 10; ++id) graph.links.push_back({id, random.below(id)});
  for (int cable = 0; cable < 4; ++cable) {
    const int from = random.below(10);
    graph.links.push_back({from, (from + 1 + random.below(9)) % 10});
  }
  return graph;
}

/// In microseconds.
double mean_time(const coppice::link_scheduler auto& schedule,
                 const std::vector<switch_graph>& graphs, microseconds overhead) {
  coppice::duration total{0};
  for (const switch_graph& graph : graphs) total += wormhole::run(graph, schedule(graph), overhead);
  return static_cast<double>(total.count()) / 1e3 / static_cast<double>(graphs.size());
}

inline std::vector<switch_graph> contention_free(std::vector<switch_graph> graphs) {
  std::erase_if(graphs, [](const switch_graph& graph) {
    return find_contention(graph, link_scheduling{}(graph), switch_routing::up_down).has_value();
  });
  return graphs;
}

/// A row of the paper's tables. Zero stands for a figure that it lacks.
struct printed_row {
  const char* name;
  double combining, simultaneous, ring, switch_ring, link_scheduling;
};

inline void row(report& out, const printed_row& printed, const std::vector<switch_graph>& graphs,
                microseconds overhead) {
  const auto cell = [&](const auto& schedule, const auto& on, double target, double share) {
    const double time = mean_time(schedule, on, overhead);
    const int digits = target < 1'000 ? 2 : 0;
    return (target == 0 ? "none" : decimal(target, digits)) + " / " +
           (target * share == 0 ? decimal(time, digits)
                                : out.held(time, digits, target, share * target));
  };
  report::row({printed.name, cell(combining{}, graphs, printed.combining, 0),
               cell(simultaneous{}, graphs, printed.simultaneous, 0.20),
               cell(ring{}, graphs, printed.ring, 0.20),
               cell(switch_ring{}, graphs, printed.switch_ring, 0.01),
               cell(link_scheduling{}, contention_free(graphs), printed.link_scheduling, 0.06)});
}

inline void tables(report& out) {
  random_numbers random(3);
  const auto scattered = [&](const auto& draw) {
    std::vector<switch_graph> graphs(20);
    for (switch_graph& graph : graphs) {
      graph = draw();
      random.shuffle(graph.switch_of);
    }
    return graphs;
  };
  report::heading("Allgather on switched clusters");
  report::text(
      "Jacunski, Sadayappan and Panda, *All-to-all broadcast on switch-based clusters of\n"
      "workstations*.");
  report::text(
      "Microseconds in the wormhole model, printed / coppice, as means over 20 random placements.\n"
      "Against the print, the switch-ordered ring is held to 1%, link scheduling to 6%, and\n"
      "simultaneous broadcast and the ring to 20%. Combining is not held:");
  report::table({"nodes", "combining", "simultaneous", "ring", "switch ring", "link scheduling"});
  row(out, {"32 on one switch", 139.69, 137.79, 205.78, 205.78, 0},
      {switch_graph{1, std::vector<int>(32)}}, microseconds{1});
  row(out, {"16 + 16", 249.16, 1079, 1204, 206.84, 141.64},
      scattered([] { return two_switches(16, 16); }), microseconds{1});
  row(out, {"11 + 21", 593.14, 1082, 1088, 206.84, 184.24},
      scattered([] { return two_switches(11, 21); }), microseconds{1});

  const microseconds overhead{5};
  const std::vector<switch_graph> irregular = scattered([&] { return ten_switches(random); });
  row(out, {"128 on ten switches", 20542, 28537, 22633, 1868, 1361}, irregular, overhead);
  const std::vector<switch_graph> clear = contention_free(irregular);
  const double ring_time = mean_time(switch_ring{}, irregular, overhead);
  report::text(
      "The last row draws a new topology each time. Its link scheduling figure is for the " +
      std::to_string(clear.size()) + " on which\nup\\*/down\\* routes share no link, and is " +
      out.held(mean_time(link_scheduling{}, clear, overhead) / ring_time, 3, 0.73, 0.02) +
      " of the switch ring's (held to 0.73 ± 0.02).\nOver all 20 it is " +
      decimal(mean_time(link_scheduling{}, irregular, overhead), 0) + ".");
}

}  // namespace papers::switches
