// A packing problem, checked and laid out for the solvers.
#pragma once

#include <coppice/detail/base/portable_real.hpp>
#include <coppice/error.hpp>
#include <coppice/network/resource_graph.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace coppice::detail::packer {

using ints = std::vector<int>;
using reals = std::vector<real>;

inline constexpr int none = -1;
inline constexpr int any_depth = 1 << 20;
inline constexpr real unreachable = 0x1p900;

// The two sides of a slice. An in-tree is an out-tree over reversed edges.
inline constexpr int inward = 0;
inline constexpr int outward = 1;

/// One way to meet a demand.
struct slice {
  int demand = 0;
  int root = 0;
  real share = 1;
  /// By side: each node's edge to its parent, and `none` for the root. A path lists its edges.
  std::array<ints, 2> edges{};
};

using plan = std::vector<slice>;

[[gnu::noinline]] inline real largest(const reals& values) {
  real most = 0;
  for (const real value : values) most = greater(most, value);
  return most;
}

inline double rate_at(real peak) { return peak > 0 ? (1 / peak).value() : packing::unlimited; }

/// Scales `values` to sum to 1, unless all are 0.
[[gnu::noinline]] inline void normalize(reals& values) {
  real sum = 0;
  for (const real value : values) sum += value;
  if (sum == 0) return;
  const real scale = 1 / sum;
  for (real& value : values) value = value > sum * 0x1p-80 ? value * scale : 0;
}

/// The indices of `keys` from the largest key down, and in order among equals.
[[gnu::noinline]] inline ints descending(const reals& keys) {
  ints order(keys.size());
  for (int i = 0; i < std::ssize(keys); ++i) {
    int at = i;
    for (; at > 0 && keys[order[at - 1]] < keys[i]; --at) order[at] = order[at - 1];
    order[at] = i;
  }
  return order;
}

inline bool has_tree(const demand& wanted, int side) {
  return wanted.kind == demand::shape::in_and_out ||
         wanted.kind == (side == inward ? demand::shape::in_tree : demand::shape::out_tree);
}

/// The units that must leave each node, for the inward side, or enter it.
inline reals units_at_nodes(std::span<const demand> demands, int nodes, int side) {
  reals units(nodes);
  for (const demand& each : demands) {
    if (each.kind == demand::shape::path) {
      if (each.root != each.target) units[side == inward ? each.root : each.target] += each.amount;
      continue;
    }
    for (int node = 0; node < nodes; ++node) {
      if (each.kind == demand::shape::in_and_out || (node != each.root) == has_tree(each, side)) {
        units[node] += each.amount;
      }
    }
  }
  return units;
}

struct flat_graph {
  [[gnu::noinline]] explicit flat_graph(const resource_graph& graph)
      : nodes(graph.nodes),
        resources(graph.resources),
        edges(static_cast<int>(graph.edges.size())) {
    if (nodes < 1 || resources < 0) {
      fail(errc::invalid_argument, {"a graph has ", nodes, " nodes and ", resources, " resources"});
    }
    for (const int side : {inward, outward}) choices[side] = std::vector<ints>(nodes);
    for (int e = 0; e < edges; ++e) add_edge(e, graph.edges[e]);
    list_uses(graph);
  }

  int parent(int side, int e) const { return child[1 - side][e]; }

  /// How long a unit holds the edge's slowest resource.
  real slowest_use(int e) const {
    real slowest = 0;
    for (int u = first_use[e]; u < first_use[e + 1]; ++u) slowest = greater(slowest, time[u]);
    return slowest;
  }

  void add_load(std::span<const int> some_edges, real units, reals& load) const {
    for (const int e : some_edges) {
      if (e == none) continue;
      for (int u = first_use[e]; u < first_use[e + 1]; ++u) load[used[u]] += units * time[u];
    }
    work += 4 * std::ssize(some_edges);
  }

  int nodes;
  int resources;
  int edges;
  std::array<ints, 2> child;                 // by side and edge: the end away from the root
  std::array<std::vector<ints>, 2> choices;  // by side and node: its edges to possible parents
  reals delay;                               // by edge
  ints first_use = ints(1);                  // by edge: where its uses start in the next two
  ints used;
  reals time;

  /// Inner-loop steps so far. Effort is limited by this count, which all ranks agree on.
  mutable std::int64_t work = 0;

 protected:
  /// Compares bits, since -ffast-math assumes NaNs away. The range keeps products normal.
  static bool in_range(double value) {
    const auto bits = std::bit_cast<std::uint64_t>(value);
    return bits << 1 == 0 || (bits >= std::bit_cast<std::uint64_t>(1e-30) &&
                              bits <= std::bit_cast<std::uint64_t>(1e30));
  }

  bool has_node(int node) const { return node >= 0 && node < nodes; }

 private:
  void add_edge(int e, const resource_graph::edge& edge) {
    bool valid = has_node(edge.from) && has_node(edge.to) && in_range(edge.delay);
    for (const auto& use : edge.uses) {
      valid = valid && use.resource >= 0 && use.resource < resources && in_range(use.time);
    }
    if (!valid) {
      fail(errc::invalid_argument,
           {"edge ", e, " has a node, resource, time or delay out of range"});
    }
    child[inward].push_back(edge.from);
    child[outward].push_back(edge.to);
    delay.emplace_back(edge.delay);
    if (edge.from == edge.to) return;
    for (const int side : {inward, outward}) choices[side][child[side][e]].push_back(e);
  }

  /// Leaves out each resource that has room even when all its edges run at their full rate,
  /// and adds up an edge's uses of one resource.
  void list_uses(const resource_graph& graph) {
    reals fullest(resources);
    for (const auto& edge : graph.edges) {
      real slowest = 1e-30;
      for (const auto& use : edge.uses) slowest = greater(slowest, use.time);
      for (const auto& use : edge.uses) fullest[use.resource] += use.time / slowest;
    }
    for (const auto& edge : graph.edges) {
      for (const auto& use : edge.uses) {
        if (use.time == 0 || fullest[use.resource] < 1) continue;
        int u = first_use.back();
        while (u < std::ssize(used) && used[u] != use.resource) ++u;
        if (u == std::ssize(used)) {
          used.push_back(use.resource);
          time.emplace_back(0);
        }
        time[u] += use.time;
      }
      first_use.push_back(static_cast<int>(used.size()));
    }
  }
};

struct problem : flat_graph {
  [[gnu::noinline]] problem(const resource_graph& graph, std::span<const demand> wanted)
      : flat_graph(graph), demands(wanted) {
    count_hops();
    for (const demand& each : demands) add_demand(each);
  }

  int demand_count() const { return static_cast<int>(demands.size()); }
  bool is(int d, demand::shape kind) const { return demands[d].kind == kind; }

  bool has_tree(int d, int side) const { return packer::has_tree(demands[d], side); }

  int hops_to(int side, int root, int node) const {
    return side == outward ? hops[root * nodes + node] : hops[node * nodes + root];
  }

  /// The fewest hops in which demand `d` can be met through `root`.
  int least_depth(int d, int root) const {
    if (is(d, demand::shape::path)) return hops_to(outward, root, demands[d].target);
    return (has_tree(d, inward) ? radius[inward][root] : 0) +
           (has_tree(d, outward) ? radius[outward][root] : 0);
  }

  /// The demand's own root or, where it is free, the next from `turn` on that `depth` allows.
  int root_for(int d, int depth, int turn) const {
    if (!is(d, demand::shape::in_and_out)) return demands[d].root;
    int root = turn % nodes;
    while (least_depth(d, root) > std::min(depth, any_depth - 1)) root = (root + 1) % nodes;
    return root;
  }

  [[gnu::noinline]] void add_load(const slice& part, real share, reals& load) const {
    const real units = share * amount[part.demand];
    for (const ints& side : part.edges) flat_graph::add_load(side, units, load);
  }

  [[gnu::noinline]] reals load_of(const plan& parts) const {
    reals load(resources);
    for (const slice& part : parts) add_load(part, part.share, load);
    return load;
  }

  real peak_of(const plan& parts) const { return largest(load_of(parts)); }

  /// What one unit costs on each edge, given what a unit of time costs on each resource.
  [[gnu::noinline]] reals edge_prices(const reals& prices) const {
    reals result(edges);
    for (int e = 0; e < edges; ++e) {
      for (int u = first_use[e]; u < first_use[e + 1]; ++u) result[e] += prices[used[u]] * time[u];
    }
    work += edges + std::ssize(used);
    return result;
  }

  /// Each node's distance from the root of a tree, in `lengths`, or in hops if there are none.
  [[gnu::noinline]] reals distances(int side, const ints& tree, const reals* lengths) const {
    reals result(tree.size());
    for (int node = 0; node < std::ssize(tree); ++node) {
      for (int e = tree[node]; e != none; e = tree[parent(side, e)]) {
        result[node] += lengths ? (*lengths)[e] : 1;
      }
    }
    work += 8 * nodes;
    return result;
  }

  int depth_of(int side, const ints& tree) const {
    return static_cast<int>(largest(distances(side, tree, nullptr)).truncated());
  }

  [[gnu::noinline]] static real sum_over(const slice& part, const reals& by_edge) {
    real sum = 0;
    for (const ints& side : part.edges) {
      for (const int e : side) sum += e == none ? 0 : by_edge[e];
    }
    return sum;
  }

  [[gnu::noinline]] real delay_of(const slice& part) const {
    if (is(part.demand, demand::shape::path)) return sum_over(part, delay);
    return largest(distances(inward, part.edges[inward], &delay)) +
           largest(distances(outward, part.edges[outward], &delay));
  }

  std::span<const demand> demands;
  reals amount;                // by demand
  ints hops;                   // from row to column
  std::array<ints, 2> radius;  // by side and root: the depth of the shallowest tree
  int shallowest = 0;          // the least depth at which every demand can be met

 private:
  void count_hops() {
    hops = ints(nodes * nodes, any_depth);
    radius = {ints(nodes), ints(nodes)};
    ints queue(nodes);
    for (int from = 0; from < nodes; ++from) {
      int* const row = &hops[from * nodes];
      row[from] = 0;
      queue[0] = from;
      for (int next = 0, end = 1; next < end && end < nodes; ++next) {
        for (const int e : choices[inward][queue[next]]) {
          const int to = child[outward][e];
          if (row[to] != any_depth) continue;
          row[to] = row[queue[next]] + 1;
          queue[end++] = to;
        }
      }
      for (int to = 0; to < nodes; ++to) {
        radius[outward][from] = std::max(radius[outward][from], row[to]);
        radius[inward][to] = std::max(radius[inward][to], row[to]);
      }
    }
  }

  void add_demand(const demand& each) {
    const int d = static_cast<int>(amount.size());
    const bool any_root = is(d, demand::shape::in_and_out);
    if (!any_root && !has_node(each.root)) {
      fail(errc::invalid_argument, {"root ", each.root, " is not among ", nodes, " nodes"});
    }
    if (!in_range(each.amount) || (is(d, demand::shape::path) && !has_node(each.target))) {
      fail(errc::invalid_argument, {"demand ", d, " has a target or an amount out of range"});
    }
    int depth = any_root ? any_depth : least_depth(d, each.root);
    for (int root = 0; any_root && root < nodes; ++root) {
      depth = std::min(depth, least_depth(d, root));
    }
    if (depth >= any_depth) reject(d, any_root ? 0 : each.root);
    shallowest = std::max(shallowest, depth);
    amount.emplace_back(each.amount);
  }

  [[noreturn]] void reject(int d, int root) const {
    const int side = has_tree(d, inward) && radius[inward][root] == any_depth ? inward : outward;
    int node = is(d, demand::shape::path) ? demands[d].target : 0;
    while (hops_to(side, root, node) != any_depth) ++node;
    fail(errc::invalid_network, {"no path leads from node ", side == inward ? node : root,
                                 " to node ", side == inward ? root : node});
  }
};

/// The cheapest edge between each node and each possible parent.
struct price_matrix {
  [[gnu::noinline]] price_matrix(const problem& in, int side, const reals& edge_prices)
      : nodes(in.nodes), price(nodes * nodes, unreachable), edge(nodes * nodes, none) {
    for (int node = 0; node < nodes; ++node) {
      for (const int e : in.choices[side][node]) {
        const int cell = node * nodes + in.parent(side, e);
        if (edge_prices[e] >= price[cell]) continue;
        price[cell] = edge_prices[e];
        edge[cell] = e;
      }
    }
    in.work += nodes * nodes + 2 * in.edges;
  }

  real at(int child, int parent) const { return price[child * nodes + parent]; }

  int nodes;
  reals price;
  ints edge;
};

}  // namespace coppice::detail::packer
