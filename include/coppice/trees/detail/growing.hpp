#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/network/costs.hpp>
#include <coppice/tree.hpp>
#include <coppice/trees/detail/graph.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace coppice::detail {

/// Grows a tree from the root, always by the edge of least key that leaves it; the first listed
/// among equals. `key(id, load)` gives an `std::int64_t` for `edges[id]`, where `load` is what its
/// sender would then carry. An edge's key must not fall as that load grows.
template <class Key>
tree grow_by(int size, int root, std::span<const costs::edge> edges, const Key& key) {
  tree result(size, root);
  const auto leaving = edges_by(&costs::edge::from, size, edges);
  std::vector<port_load> loads(size);
  const auto load_with = [&](int id) {
    return loads[edges[id].from] + port_load::of(edges[id].time);
  };
  const auto outside = [&](int node) { return node != root && result.parent(node) == tree::none; };
  min_queue frontier;
  const auto offer = [&](int id) {
    if (outside(edges[id].to)) frontier.push(key(id, load_with(id)), id);
  };

  for (const int id : leaving[root]) offer(id);
  for (int reached = 1; reached < size && !frontier.empty();) {
    const auto [offered, id] = frontier.pop();
    const costs::edge& edge = edges[id];
    if (!outside(edge.to)) continue;
    if (key(id, load_with(id)) > offered) {  // the sender has gained a child since
      offer(id);
      continue;
    }
    result.attach(edge.from, edge.to);
    loads[edge.from] = load_with(id);
    ++reached;
    for (const int next : leaving[edge.to]) offer(next);
  }
  for (int node = 0; node < size; ++node) {
    if (outside(node)) fail_unreachable(root, node);
  }
  return result;
}

/// Always adds the edge that leaves its sender with the shortest period.
inline tree grow_least_loaded(const costs& among, int root, std::uint64_t segment,
                              port_model period) {
  const std::vector<costs::edge> edges = edges_of(among, segment);
  const std::vector<duration> startups = startups_of(among, segment);
  return grow_by(among.size(), root, edges, [&](int id, const port_load& load) {
    return period(load, startups[edges[id].from]).count();
  });
}

}  // namespace coppice::detail
