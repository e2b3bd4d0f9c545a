// Networks and demands for the packer's tests and benchmark. Times are whole numbers.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/network/resource_graph.hpp>

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace packing_samples {

using coppice::demand;
using coppice::packing;
using coppice::resource_graph;

/// Rates are in Mbit/s, and 0 is no limit.
struct site {
  int hosts = 1;
  int port = 0;
  int uplink = 0;
  int downlink = 0;
};

using matrix = std::vector<std::vector<int>>;

inline matrix filled(int size, int value) {
  return {static_cast<std::size_t>(size), std::vector(size, value)};
}

/// A node for each host. A hop's delay is 1, plus its entry in `delays` if there are any.
inline resource_graph graph_of(const std::vector<site>& sites, const matrix& links,
                               const matrix& delays = {}) {
  const int k = static_cast<int>(sites.size());
  std::vector<int> home;
  for (int s = 0; s < k; ++s) home.insert(home.end(), sites[s].hosts, s);
  const int n = static_cast<int>(home.size());
  resource_graph graph{n, 2 * n + 2 * k + k * k};
  for (int pair = 0; pair < n * n; ++pair) {
    resource_graph::edge edge{pair / n, pair % n};
    if (edge.from == edge.to) continue;
    const auto use = [&](int resource, int rate) {
      const int time = rate > 0 ? 1'000'000'000 / rate : 0;
      if (time > 0) edge.uses.push_back({resource, static_cast<double>(time)});
    };
    const int a = home[edge.from];
    const int b = home[edge.to];
    use(2 * edge.from, sites[a].port);
    use(2 * edge.to + 1, sites[b].port);
    if (a != b) {
      use(2 * n + 2 * a, sites[a].uplink);
      use(2 * n + 2 * b + 1, sites[b].downlink);
      use(2 * n + 2 * k + a * k + b, links[a][b]);
    }
    edge.delay = 1 + (delays.empty() ? 0 : delays[a][b]);
    graph.edges.push_back(edge);
  }
  return graph;
}

inline resource_graph mesh(int k) {
  return graph_of(std::vector<site>(k, {1, 10'000}), filled(k, 100));
}

/// The four sites of the Distributed ASCI Supercomputer (Kielmann et al.), ten times as fast.
inline resource_graph das() {
  return graph_of(std::vector<site>(4),
                  {{0, 50, 260, 70}, {35, 0, 40, 30}, {280, 60, 0, 75}, {60, 45, 65, 0}});
}

inline resource_graph six_uplinks(const matrix& delays = {}) {
  return graph_of({{1, 0, 200, 400},
                   {1, 0, 100, 200},
                   {1, 0, 100, 200},
                   {1, 0, 50, 200},
                   {1, 0, 50, 200},
                   {1, 0, 25, 100}},
                  filled(6, 0), delays);
}

inline resource_graph two_switches() { return graph_of({{8, 100}, {8, 100}}, filled(2, 100)); }

class dice {
 public:
  explicit dice(std::uint64_t seed) : seed_(seed) {}

  int between(int least, int most) {
    const std::uint64_t bits = coppice::detail::mix(coppice::detail::mix(0, seed_), ++rolls_);
    return least + static_cast<int>((bits >> 33U) % (most - least + 1));
  }

 private:
  std::uint64_t seed_;
  std::uint64_t rolls_ = 0;
};

/// Uneven links. With `access`, most sites also have an uplink and a downlink that may bind.
inline resource_graph uneven(std::uint64_t seed, int k, int most_hosts, bool access) {
  dice roll(seed);
  std::vector<site> sites(k);
  matrix links = filled(k, 0);
  for (int s = 0; s < k; ++s) {
    sites[s].hosts = roll.between(1, most_hosts);
    sites[s].port = most_hosts > 1 ? roll.between(15 * k, 100 * k) : 100'000;
    if (access && roll.between(0, 2) > 0) sites[s].uplink = roll.between(30 * k, 150 * k);
    if (access && roll.between(0, 2) > 0) sites[s].downlink = roll.between(30 * k, 150 * k);
    for (int& rate : links[s]) rate = roll.between(10, 200);
  }
  return graph_of(sites, links);
}

inline constexpr std::array<std::string_view, 8> collectives{
    "broadcast",      "reduce",  "allreduce", "allgather",
    "reduce_scatter", "scatter", "gather",    "alltoall"};

inline std::vector<demand> demands_of(std::string_view collective, int nodes, int root = 0) {
  using enum demand::shape;
  if (collective == "broadcast") return {{out_tree, root}};
  if (collective == "reduce") return {{in_tree, root}};
  if (collective == "allreduce") return {{in_and_out}};
  std::vector<demand> demands;
  for (int node = 0; node < nodes; ++node) {
    if (collective == "allgather") demands.push_back({out_tree, node});
    if (collective == "reduce_scatter") demands.push_back({in_tree, node});
    if (collective == "scatter") demands.push_back({path, root, node});
    if (collective == "gather") demands.push_back({path, node, root});
    for (int to = 0; collective == "alltoall" && to < nodes; ++to) {
      demands.push_back({path, node, to});
    }
  }
  return demands;
}

inline int slices_in(const packing& result) {
  int count = 0;
  for (const auto& slices : result.slices) count += static_cast<int>(slices.size());
  return count;
}

}  // namespace packing_samples
