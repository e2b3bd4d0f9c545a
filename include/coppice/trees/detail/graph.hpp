// The platform graph of the pipelined heuristics, and what its edges cost their senders.
#pragma once

#include <coppice/error.hpp>
#include <coppice/network/costs.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace coppice::detail {

/// Every edge that exists, with its time per segment, by sender and then by receiver.
inline std::vector<costs::edge> edges_of(const costs& among, std::uint64_t segment) {
  std::vector<costs::edge> edges;
  for (int from = 0; from < among.size(); ++from) {
    for (int to = 0; to < among.size(); ++to) {
      const duration time = from == to ? forever : among.gap(from, to, segment);
      if (time < forever) edges.push_back({from, to, time});
    }
  }
  return edges;
}

/// For each node, the indices of the edges whose `end` it is.
inline std::vector<std::vector<int>> edges_by(int costs::edge::* end, int size,
                                              std::span<const costs::edge> edges) {
  std::vector<std::vector<int>> lists(size);
  for (int id = 0; id < std::ssize(edges); ++id) lists[edges[id].*end].emplace_back(id);
  return lists;
}

[[noreturn]] inline void fail_unreachable(int from, int to) {
  fail(errc::invalid_network, {"no path leads from node ", from, " to node ", to});
}

/// What some transfers add up to at one node.
struct port_load {
  std::uint64_t transfers = 0;
  duration total{0};
  duration slowest{0};

  static port_load of(duration time) { return {1, time, time}; }

  friend port_load operator+(const port_load& a, const port_load& b) {
    return {a.transfers + b.transfers, add(a.total, b.total), std::max(a.slowest, b.slowest)};
  }
};

/// A sender's period, from its load and its start-up cost.
using port_model = duration (*)(const port_load&, duration);

/// One transfer at a time.
inline duration one_port(const port_load& load, duration /*startup*/) { return load.total; }

/// Transfers overlap, and only their start-ups take turns.
inline duration multi_port(const port_load& load, duration startup) {
  return std::max(times(load.transfers, startup), load.slowest);
}

inline std::vector<duration> startups_of(const costs& among, std::uint64_t segment) {
  std::vector<duration> startups(among.size());
  for (int node = 0; node < among.size(); ++node) startups[node] = among.startup(node, segment);
  return startups;
}

}  // namespace coppice::detail
