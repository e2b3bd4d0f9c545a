// Beaumont, Marchal and Robert's one-port broadcast, as a packing problem.
#pragma once

#include <coppice/detail/packing/column_generation.hpp>
#include <coppice/network/costs.hpp>
#include <coppice/network/resource_graph.hpp>
#include <coppice/trees/detail/graph.hpp>
#include <coppice/units.hpp>

#include <cstdint>
#include <vector>

namespace coppice::detail {

/// Each node makes one send and one receive at a time. Times are nanoseconds per segment.
struct one_port_broadcast {
  [[gnu::noinline]] one_port_broadcast(const costs& among, int root, std::uint64_t segment)
      : edges(edges_of(among, segment)),
        graph{among.size(), 2 * among.size(), std::vector<resource_graph::edge>(edges.size())},
        wanted{demand::shape::out_tree, root} {
    for (std::size_t e = 0; e < edges.size(); ++e) {
      const auto [from, to, time] = edges[e];
      const auto busy = static_cast<double>(time.count());
      const auto delay = static_cast<double>(add(time, among.latency(from, to)).count());
      graph.edges[e] = {from, to, {{2 * from, busy}, {2 * to + 1, busy}}, delay};
    }
  }

  struct optimum {
    double rate = 0;                   // segments per nanosecond, and never too low
    std::vector<std::int64_t> shares;  // by edge: the part of the data on it, in millionths
  };

  [[gnu::noinline]] optimum solve() const {
    const packer::problem in(graph, {&wanted, 1});
    const packer::optimum best = packer::solve(in, 1e-6, 4'000'000'000);
    const packer::reals loads = best.edge_loads(in);
    optimum result{best.bound.rate(), std::vector<std::int64_t>(edges.size())};
    for (int e = 0; e < in.edges; ++e) result.shares[e] = (loads[e] * 1e6 + 0.5).truncated();
    return result;
  }

  std::vector<costs::edge> edges;
  resource_graph graph;
  demand wanted;
};

}  // namespace coppice::detail
