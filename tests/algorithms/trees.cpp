#include <coppice/trees/binomial.hpp>
#include <coppice/trees/chain.hpp>
#include <coppice/trees/check.hpp>
#include <coppice/trees/fastest_node_first.hpp>
#include <coppice/trees/flat.hpp>
#include <coppice/trees/grow.hpp>
#include <coppice/trees/k_ary.hpp>
#include <coppice/trees/magpie.hpp>
#include <coppice/trees/metrics.hpp>
#include <coppice/trees/multilevel.hpp>
#include <coppice/trees/multiport_grow.hpp>
#include <coppice/trees/multiport_prune.hpp>
#include <coppice/trees/optimal.hpp>
#include <coppice/trees/refined_prune.hpp>
#include <coppice/trees/routed_binomial.hpp>
#include <coppice/trees/simple_prune.hpp>
#include <coppice/trees/spoc.hpp>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "support.hpp"

using namespace coppice;
using namespace coppice::trees;
using namespace algorithm_tests;

namespace {

using nodes = std::vector<int>;
using edge_list = std::vector<costs::edge>;

costs senders(const nodes& startups) {
  return costs::from_startups({startups.begin(), startups.end()});
}

costs alike(int n) { return senders(nodes(n, 1)); }

nodes parents(const tree& shape) {
  nodes result(shape.size());
  for (int node = 0; node < shape.size(); ++node) result[node] = shape.parent(node);
  return result;
}

nodes children(const tree& shape, int node) {
  return {shape.children(node).begin(), shape.children(node).end()};
}

std::int64_t latency(const tree_builder auto& build, const costs& among, int root) {
  return startup_latency(build(among, root, 1), among, 1).count();
}

nodes messages_per_level(const tree& shape, const std::vector<nodes>& paths, std::size_t levels) {
  nodes counts(levels);
  for (int node = 0; node < shape.size(); ++node) {
    if (node == shape.root()) continue;
    const nodes& a = paths[node];
    const nodes& b = paths[shape.parent(node)];
    ++counts.at(std::ranges::mismatch(a, b).in1 - a.begin());
  }
  return counts;
}

// The pipelined heuristics word for word, to hold the faster library versions to.
struct literal {
  int n;
  int root;
  edge_list edges;
  std::vector<duration> startups;

  duration period(const edge_list& of, int node, bool multi_port) const {
    duration sum{0};
    duration slowest{0};
    duration starting{0};
    for (const costs::edge& e : of) {
      if (e.from != node) continue;
      sum += e.time;
      slowest = std::max(slowest, e.time);
      starting += startups[node];
    }
    return multi_port ? std::max(starting, slowest) : sum;
  }

  nodes reached(const edge_list& over) const {
    nodes seen(n);
    seen[root] = 1;
    for (int round = 0; round < n; ++round) {
      for (const costs::edge& e : over) seen[e.to] |= seen[e.from];
    }
    return seen;
  }

  nodes parents_in(const edge_list& kept) const {
    nodes result(n, tree::none);
    for (const costs::edge& e : kept) result[e.to] = e.from;
    return result;
  }

  // Removes the removable edge of greatest `weight` until none is left.
  nodes prune(const auto& weight) const {
    edge_list left = edges;
    while (std::ssize(left) >= n) {
      int best = -1;
      for (int id = 0; id < std::ssize(left); ++id) {
        edge_list without = left;
        without.erase(without.begin() + id);
        if (reached(without) != nodes(n, 1)) continue;
        if (best < 0 || weight(left, left[id]) > weight(left, left[best])) best = id;
      }
      left.erase(left.begin() + best);
    }
    return parents_in(left);
  }

  nodes refined(bool multi_port) const {
    return prune([&](const edge_list& left, const costs::edge& e) {
      return std::tuple(period(left, e.from, multi_port), -e.from, e.time);
    });
  }

  nodes grown(bool multi_port) const {
    edge_list taken;
    while (std::ssize(taken) < n - 1) {
      const nodes inside = reached(taken);
      edge_list best;
      duration least = forever;
      for (const costs::edge& e : edges) {
        if (inside[e.from] == 0 || inside[e.to] != 0) continue;
        edge_list with = taken;
        with.push_back(e);
        if (period(with, e.from, multi_port) >= least) continue;
        least = period(with, e.from, multi_port);
        best = with;
      }
      taken = best;
    }
    return parents_in(taken);
  }
};

void for_each_builder(const auto& visit) {
  const auto each = [&](const auto&... builders) { (visit(detail::builder_ref(&builders)), ...); };
  each(flat{}, chain{}, k_ary{3}, binomial{}, spoc{}, fastest_node_first{}, optimal{},
       simple_prune{}, refined_prune{}, multiport_prune{}, grow{}, multiport_grow{},
       routed_binomial{}, magpie{}, multilevel{grow{}, k_ary{4}, spoc{}});
}

}  // namespace

TEST_CASE("fixed shapes count on from the root") {
  CHECK(children(flat{}(alike(4), 2, 1), 2) == nodes{3, 0, 1});
  CHECK(parents(chain{}(alike(4), 2, 1)) == nodes{3, 0, -1, 2});
  CHECK(parents(k_ary{3}(alike(6), 0, 1)) == nodes{-1, 0, 0, 0, 1, 1});
  CHECK(parents(binomial{}(alike(7), 1, 1)) == nodes{5, -1, 1, 1, 3, 1, 5});
  CHECK(children(binomial{}(alike(7), 1, 1), 1) == nodes{5, 3, 2});
  check_fails(errc::invalid_argument, "degree 0", [] { k_ary{0}(alike(3), 0, 1); });
}

TEST_CASE("every builder keeps the laws, and rejects a root that is no node") {
  for_each_builder([](detail::builder_ref build) {
    CHECK_NOTHROW(check_tree_builder(build));
    check_fails(errc::invalid_argument, "3 is not among 3", [&] { build(alike(3), 3, 1); });
    check_fails(errc::invalid_argument, "-1 is not among 3", [&] { build(alike(3), -1, 1); });
  });
}

TEST_CASE("the checker names the law that a builder breaks") {
  const auto rejects = [](const std::string& words, const auto& build) {
    check_fails(errc::invalid_argument, words, [&] { check_tree_builder(build); });
  };
  rejects("'spanning' on 2 nodes",
          [](const costs& c, int root, std::uint64_t) { return tree(c.size(), root); });
  rejects("2 nodes and root 0", [](const costs& c, int, std::uint64_t) { return flat{}(c, 0, 1); });
  int calls = 0;
  rejects("'deterministic' on 3 nodes", [&](const costs& c, int root, std::uint64_t) {
    return k_ary{1 + ++calls % 2}(c, root, 1);
  });
  rejects("'honest refusal' on 1 nodes", [](const costs&, int, std::uint64_t) -> tree {
    throw error(errc::unsupported, "never");
  });
  rejects("'honest refusal'",
          [](const costs&, int, std::uint64_t) -> tree { throw std::out_of_range("oops"); });
  static_assert(!tree_builder<int (*)(const costs&, int, std::uint64_t)>);
}

TEST_CASE("vectors: unequal senders") {
  for (const auto& entry : vectors("sender_trees")) {
    INFO(entry.dump());
    const costs among = senders(entry["cost"].get<nodes>());
    const int root = entry["root"];
    CHECK(latency(binomial{}, among, root) == entry["binomial"].get<int>());
    CHECK(latency(spoc{}, among, root) >= entry["spoc"][0].get<int>());
    CHECK(latency(spoc{}, among, root) <= entry["spoc"][1].get<int>());
    CHECK(spoc::bound(among, root, 1).count() == entry["spoc_bound"].get<int>());
    CHECK(latency(fastest_node_first{}, among, root) == entry["fnf"].get<int>());
    CHECK(latency(optimal{}, among, root) == entry["optimal"].get<int>());
  }
}

TEST_CASE("nothing beats the optimal tree, and SPOC keeps its bound") {
  dice random(1);
  for (int trial = 0; trial < 200; ++trial) {
    nodes startups(1 + random.below(9));
    for (int& cost : startups) cost = random.below(6) * 100;
    const costs among = senders(startups);
    const int root = random.below(among.size());
    CHECK(latency(optimal{}, among, root) <= latency(fastest_node_first{}, among, root));
    CHECK(latency(optimal{}, among, root) <= latency(spoc{}, among, root));
    CHECK(latency(spoc{}, among, root) <= spoc::bound(among, root, 1).count());
  }
}

TEST_CASE("the optimal tree scales with repeated costs, and refuses what it cannot finish") {
  CHECK(latency(optimal{}, alike(300), 7) == 9);
  nodes startups(40);
  for (int node = 0; node < 40; ++node) startups[node] = 100 + node % 2 * 300;
  CHECK(latency(optimal{}, senders(startups), 0) <=
        latency(fastest_node_first{}, senders(startups), 0));
  for (int node = 0; node < 40; ++node) startups[node] = 100 + node;
  check_fails(errc::unsupported, "40 nodes", [&] { optimal{}(senders(startups), 0, 1); });
}

TEST_CASE("vectors: multilevel trees send the fewest messages at each level, from every root") {
  for (const auto& entry : vectors("multilevel")) {
    INFO(entry.dump());
    const auto paths = entry["paths"].get<std::vector<nodes>>();
    const auto expected = entry["messages_per_level"].get<nodes>();
    const costs among = costs::from_paths(paths);
    for (int root = 0; root < among.size(); ++root) {
      const auto counts = [&](const tree_builder auto& build) {
        return messages_per_level(build(among, root, 1), paths, expected.size());
      };
      CHECK(counts(multilevel<binomial>{}) == expected);
      CHECK(counts(multilevel<flat, chain>{}) == expected);
      CHECK(counts(magpie{})[0] == expected[0]);
    }
  }
}

TEST_CASE("each level has its builder, and a node serves its outermost level first") {
  const costs among = costs::from_paths({{0, 0}, {1}, {2}, {0, 0}, {0, 1}, {0, 2}, {0, 0}});
  const tree shape = multilevel<flat, chain>{}(among, 3, 1);
  CHECK(parents(shape) == nodes{6, 3, 3, -1, 3, 4, 3});
  CHECK(children(shape, 3) == nodes{1, 2, 4, 6});
  CHECK(multilevel{k_ary{9}, k_ary{1}}(among, 3, 1) == shape);
  CHECK(parents(magpie{}(among, 0, 1)) == nodes{-1, 0, 0, 0, 0, 4, 0});

  const auto idle = [](const costs& c, int root, std::uint64_t) { return tree(c.size(), root); };
  check_fails(errc::invalid_argument, "level 1", [&] { multilevel{flat{}, idle}(among, 0, 1); });
}

TEST_CASE("a multilevel tree serves 100,000 nodes") {
  std::vector<nodes> paths(100'000);
  for (int node = 0; node < 100'000; ++node) paths[node] = {node % 50, node / 2'500};
  const tree shape = multilevel<grow, binomial>{}(costs::from_paths(paths), 54'321, 1);
  CHECK(messages_per_level(shape, paths, 3) == nodes{49, 1'950, 98'000});
}

TEST_CASE("vectors: pipelined trees") {
  for (const auto& entry : vectors("pipelined")) {
    INFO(entry.dump());
    edge_list edges;
    for (const auto& e : entry["edges"]) {
      edges.push_back({e[0], e[1], duration{std::llround(e[2].get<double>() * 1e6)}});
    }
    const costs among = costs::from_edges(entry["n"], edges);
    const auto check = [&](const char* name, const auto& build, transfers how) {
      CHECK(one_port_period(build(among, entry["root"], 1), among, 1, how).count() ==
            doctest::Approx(entry["period"][name].get<double>() * 1e6).epsilon(1e-5));
    };
    REQUIRE(entry["period"].size() == 4);
    check("simple_prune", simple_prune{}, transfers::direct);
    check("refined_prune", refined_prune{}, transfers::direct);
    check("grow", grow{}, transfers::direct);
    check("binomial", routed_binomial{}, transfers::routed);
  }
}

TEST_CASE("pruning and growing follow their descriptions, ties included") {
  dice random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const int n = 2 + random.below(6);
    literal by_hand{n, random.below(n), {}, {}};
    for (int u = 0; u < n; ++u) {
      by_hand.startups.emplace_back(random.below(4));
      for (int v = 0; v < n; ++v) {
        if (u == v || (v != (u + 1) % n && random.below(2) == 0)) continue;
        by_hand.edges.push_back({u, v, duration{1 + random.below(6)}});
      }
    }
    const costs among = costs::from_edges(n, by_hand.edges, by_hand.startups);
    CHECK(parents(simple_prune{}(among, by_hand.root, 1)) ==
          by_hand.prune([](const edge_list&, const costs::edge& e) { return e.time; }));
    CHECK(parents(refined_prune{}(among, by_hand.root, 1)) == by_hand.refined(false));
    CHECK(parents(multiport_prune{}(among, by_hand.root, 1)) == by_hand.refined(true));
    CHECK(parents(grow{}(among, by_hand.root, 1)) == by_hand.grown(false));
    CHECK(parents(multiport_grow{}(among, by_hand.root, 1)) == by_hand.grown(true));
  }
}

TEST_CASE("graph heuristics follow edge directions") {
  const edge_list edges{{0, 1, duration{1}}, {2, 1, duration{1}}};
  const auto refuses = [&](const tree_builder auto& build) {
    check_fails(errc::invalid_network, "from node 0 to node 2",
                [&] { build(costs::from_edges(3, edges), 0, 1); });
  };
  refuses(simple_prune{});
  refuses(refined_prune{});
  refuses(multiport_prune{});
  refuses(grow{});
  refuses(multiport_grow{});
  refuses(routed_binomial{});
}

TEST_CASE("a routed transfer pays for every hop") {
  const edge_list edges{{0, 1, duration{3}}, {1, 2, duration{4}}, {0, 2, duration{8}}};
  const costs among = costs::from_edges(3, edges, {duration{1}, duration{5}, duration{1}});
  const tree shape = routed_binomial{}(among, 0, 1);
  CHECK(children(shape, 0) == nodes{1, 2});
  CHECK(routed_binomial::route(among, 0, 2, 1) == nodes{0, 1, 2});
  CHECK(routed_binomial::route(alike(5), 4, 2, 1) == nodes{4, 2});
  CHECK(one_port_period(shape, among, 1).count() == 11);
  CHECK(multi_port_period(shape, among, 1).count() == 8);
  CHECK(one_port_period(shape, among, 1, transfers::routed).count() == 6);
  CHECK(multi_port_period(shape, among, 1, transfers::routed).count() == 6);
  CHECK(multi_port_period(chain{}(among, 0, 1), among, 1).count() == 5);
  CHECK(one_port_period(chain{}(among, 1, 1), among, 1).count() == forever.count());
  check_fails(errc::invalid_argument, "does not fit", [&] { one_port_period(shape, alike(4), 1); });
}
