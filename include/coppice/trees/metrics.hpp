// How good a tree is, under the models that the builders were published with.
#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/error.hpp>
#include <coppice/network/costs.hpp>
#include <coppice/tree.hpp>
#include <coppice/trees/detail/graph.hpp>
#include <coppice/trees/routed_binomial.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace coppice::trees {

/// How a segment gets from a parent to its child.
enum class transfers {
  direct,  ///< Over the edge between them. If there is none, the period is `forever`.
  routed,  ///< Along `routed_binomial::route`, paying for every hop.
};

}  // namespace coppice::trees

namespace coppice::detail {

inline void require_same_size(const tree& shape, const costs& among) {
  if (shape.size() != among.size()) {
    fail(errc::invalid_argument,
         {"a tree of ", shape.size(), " nodes does not fit costs among ", among.size()});
  }
}

/// The edges that one segment crosses on its way to every node, once per crossing.
inline std::vector<costs::edge> hops_of(const tree& shape, const costs& among,
                                        std::uint64_t segment, trees::transfers how) {
  require_same_size(shape, among);
  std::vector<costs::edge> hops;
  for (int node = 0; node < shape.size(); ++node) {
    const int parent = shape.parent(node);
    if (parent == tree::none) continue;
    const std::vector<int> way = how == trees::transfers::routed
                                     ? trees::routed_binomial::route(among, parent, node, segment)
                                     : std::vector<int>{parent, node};
    for (std::size_t next = 1; next < way.size(); ++next) {
      hops.push_back({way[next - 1], way[next], among.gap(way[next - 1], way[next], segment)});
    }
  }
  return hops;
}

}  // namespace coppice::detail

namespace coppice::trees {

/// The last arrival, if a send takes its sender's start-up cost and nothing else.
inline duration startup_latency(const tree& shape, const costs& among, std::uint64_t segment) {
  detail::require_same_size(shape, among);
  std::vector<duration> arrival(shape.size());
  duration last{0};
  for (const int sender : shape.breadth_first()) {
    duration now = arrival[sender];
    for (const int child : shape.children(sender)) {
      arrival[child] = now = detail::add(now, among.startup(sender, segment));
    }
    last = std::max(last, now);
  }
  return last;
}

/// The time between segments, if a node makes one send and one receive at a time.
inline duration one_port_period(const tree& shape, const costs& among, std::uint64_t segment,
                                transfers how = transfers::direct) {
  std::vector<duration> sending(shape.size());
  std::vector<duration> receiving(shape.size());
  duration period{0};
  for (const costs::edge& hop : detail::hops_of(shape, among, segment, how)) {
    sending[hop.from] = detail::add(sending[hop.from], hop.time);
    receiving[hop.to] = detail::add(receiving[hop.to], hop.time);
    period = std::max({period, sending[hop.from], receiving[hop.to]});
  }
  return period;
}

/// The time between segments, if only a node's start-ups and the transfers on one edge take turns.
inline duration multi_port_period(const tree& shape, const costs& among, std::uint64_t segment,
                                  transfers how = transfers::direct) {
  const std::vector<costs::edge> hops = detail::hops_of(shape, among, segment, how);
  std::vector<std::int64_t> edge_of(hops.size());
  for (std::size_t id = 0; id < hops.size(); ++id) {
    edge_of[id] = std::int64_t{hops[id].from} * shape.size() + hops[id].to;
  }
  std::vector<duration> starting(shape.size());
  std::int64_t edge = -1;
  duration on_edge{0};
  duration period{0};
  for (const int id : detail::ascending(edge_of)) {
    const costs::edge& hop = hops[id];
    on_edge = edge_of[id] == edge ? detail::add(on_edge, hop.time) : hop.time;
    edge = edge_of[id];
    starting[hop.from] = detail::add(starting[hop.from], among.startup(hop.from, segment));
    period = std::max({period, on_edge, starting[hop.from]});
  }
  return period;
}

}  // namespace coppice::trees
