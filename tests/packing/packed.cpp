#include <coppice/trees/check.hpp>
#include <coppice/trees/lp_grow.hpp>
#include <coppice/trees/lp_prune.hpp>
#include <coppice/trees/metrics.hpp>
#include <coppice/trees/one_port_optimum.hpp>
#include <coppice/trees/packed.hpp>

#include "../algorithms/support.hpp"
#include "graphs.hpp"

#include <cmath>
#include <limits>

namespace {

using namespace coppice;
using namespace packing_samples;
using algorithm_tests::check_fails;
using algorithm_tests::vectors;
using enum demand::shape;

doctest::Approx close_to(double value) { return doctest::Approx(value).epsilon(1e-5).scale(0); }

/// The largest delay in the tree that `edges` must form.
double delay_of_tree(const resource_graph& graph, const std::vector<int>& edges, int root,
                     bool outwards) {
  REQUIRE(std::ssize(edges) == graph.nodes - 1);
  std::vector<double> arrival(graph.nodes, -1);
  arrival[root] = 0;
  for (int pass = 1; pass < graph.nodes; ++pass) {
    for (const int e : edges) {
      const auto& edge = graph.edges[e];
      const double before = arrival[outwards ? edge.from : edge.to];
      double& after = arrival[outwards ? edge.to : edge.from];
      if (before >= 0 && after < 0) after = before + edge.delay;
    }
  }
  REQUIRE(*std::min_element(arrival.begin(), arrival.end()) >= 0);
  return *std::max_element(arrival.begin(), arrival.end());
}

double delay_of(const resource_graph& graph, const demand& wanted, const packing::slice& slice) {
  REQUIRE((wanted.kind == in_and_out || slice.root == wanted.root));
  REQUIRE((wanted.kind == in_and_out || (wanted.kind == in_tree ? slice.out : slice.in).empty()));
  if (wanted.kind != path) {
    return (wanted.kind == out_tree ? 0 : delay_of_tree(graph, slice.in, slice.root, false)) +
           (wanted.kind == in_tree ? 0 : delay_of_tree(graph, slice.out, slice.root, true));
  }
  int at = wanted.root;
  double delay = 0;
  for (const int e : slice.out) {
    REQUIRE(graph.edges[e].from == at);
    at = graph.edges[e].to;
    delay += graph.edges[e].delay;
  }
  REQUIRE(at == wanted.target);
  return delay;
}

/// Works out everything that a packing claims.
void verify(const resource_graph& graph, const std::vector<demand>& demands,
            const packing& result) {
  REQUIRE(result.slices.size() == demands.size());
  std::vector<double> load(graph.resources + 1);
  double delay = 0;
  for (std::size_t d = 0; d < demands.size(); ++d) {
    int shares = 0;
    for (const packing::slice& slice : result.slices[d]) {
      REQUIRE(slice.share > 0);
      shares += slice.share;
      const double its_delay = delay_of(graph, demands[d], slice);
      if (demands[d].amount > 0) delay = std::max(delay, its_delay);
      std::vector<int> edges = slice.in;
      edges.insert(edges.end(), slice.out.begin(), slice.out.end());
      for (const int e : edges) {
        for (const auto& use : graph.edges[e].uses) {
          load[use.resource] += use.time * demands[d].amount * slice.share / packing::whole;
        }
      }
    }
    CHECK(shares == packing::whole);
  }
  const double peak = *std::max_element(load.begin(), load.end());
  CHECK(result.rate == close_to(peak > 0 ? 1 / peak : packing::unlimited));
  CHECK(result.rate <= result.bound);
  CHECK(result.delay == doctest::Approx(delay));
}

packing best_of(const resource_graph& graph, const std::vector<demand>& demands,
                trees::packed packer = {}) {
  const std::vector<packing> found = packer.alternatives(graph, demands);
  REQUIRE((!found.empty() && found.size() <= 5));
  for (const packing& a : found) {
    verify(graph, demands, a);
    CHECK(a.rate <= found.back().rate * 1.00001);
    for (const packing& b : found) {
      CHECK((&a == &b || a.rate > b.rate || a.delay < b.delay || slices_in(a) < slices_in(b)));
    }
  }
  return found.back();
}

packing best_of(const resource_graph& graph, std::string_view collective) {
  return best_of(graph, demands_of(collective, graph.nodes));
}

/// The optimum over any number of trees, which the solver must both reach and prove.
double optimum_of(const resource_graph& graph, const std::vector<demand>& demands) {
  const detail::packer::problem in(graph, demands);
  const auto best = detail::packer::solve(in, 1e-7, 1'000'000'000);
  CHECK(detail::packer::rate_at(in.peak_of(best.parts)) == close_to(best.bound.rate()));
  return best.bound.rate();
}

TEST_CASE("vectors: packing") {
  for (const auto& entry : vectors("packing")) {
    resource_graph graph{entry["n"], entry["resources"]};
    for (const auto& edge : entry["edges"]) {
      graph.edges.push_back({edge[0], edge[1], {}, 1});
      for (const auto& use : edge[2]) graph.edges.back().uses.push_back({use[0], use[1]});
    }
    const int root = entry["root"];
    REQUIRE(entry["rate"].size() == 7);
    for (const auto& item : entry["rate"].items()) {
      const std::string& collective = item.key();
      const double expected = item.value();
      INFO(collective, " on ", graph.nodes, " nodes");
      const std::vector<demand> demands = demands_of(collective, graph.nodes, root);
      if (collective == "allreduce") {  // the vectors fix its root
        CHECK(optimum_of(graph, {{in_tree, root}, {out_tree, root}}) == close_to(expected));
        CHECK(optimum_of(graph, demands) >= expected * (1 - 1e-5));
      } else {
        CHECK(optimum_of(graph, demands) == close_to(expected));
      }
      const packing best = best_of(graph, demands);
      CHECK(best.rate >= 0.97 * expected);
      CHECK(best.bound >= expected * (1 - 1e-5));
    }
  }
}

TEST_CASE("vectors: the one-port optimum") {
  for (const auto& entry : vectors("pipelined")) {
    std::vector<costs::edge> edges;
    for (const auto& edge : entry["edges"]) {
      const double milliseconds = edge[2];
      edges.push_back({edge[0], edge[1], duration{std::llround(milliseconds * 1e6)}});
    }
    const costs among = costs::from_edges(entry["n"], edges);
    const int root = entry["root"];
    const double period = 1e6 / entry["lp_throughput"].get<double>();
    CHECK(trees::one_port_optimum(among, root, 1).count() == close_to(period));

    const trees::packed_trees packed = trees::packed{}(among, root, 1);
    CHECK(packed.rate >= 0.97e9 / period);
    CHECK(packed.bound >= 0.99999e9 / period);
    int shares = 0;
    for (const auto& part : packed.parts) {
      CHECK(std::ssize(part.shape.breadth_first()) == among.size());
      shares += part.share;
    }
    CHECK(shares == packing::whole);
    for (const tree& one : {trees::lp_prune{}(among, root, 1), trees::lp_grow{}(among, root, 1)}) {
      CHECK(trees::one_port_period(one, among, 1).count() >= 0.99999 * period);
      CHECK(trees::one_port_period(one, among, 1).count() <= 4 * period);
    }
  }
}

template <class Builder>
void check_follows_the_optimum(const Builder& build) {
  check_tree_builder(build);
  // The edge from 0 to 2 is the fastest into 2, but the optimum keeps 0's port for 1.
  const std::vector<costs::edge> edges{
      {0, 1, duration{10}}, {0, 2, duration{5}}, {1, 2, duration{9}}};
  CHECK(build(costs::from_edges(3, edges), 0, 1).parent(2) == 1);
}

TEST_CASE("LP prune and LP grow keep the edges that the optimum uses") {
  check_follows_the_optimum(trees::lp_prune{});
  check_follows_the_optimum(trees::lp_grow{});
}

TEST_CASE("an even mesh gets stars and relayed stars") {
  for (const int k : {3, 8, 13}) {
    CAPTURE(k);
    const packing broadcast = best_of(mesh(k), "broadcast");
    CHECK(slices_in(broadcast) == k - 1);
    CHECK(broadcast.delay == 2);
    CHECK(broadcast.bound == close_to((k - 1) * 1e-7));
    const packing allreduce = best_of(mesh(k), "allreduce");
    CHECK(slices_in(allreduce) == k);
    CHECK(allreduce.delay == 2);
    CHECK(allreduce.bound == close_to(k * 0.5e-7));
    const packing allgather = best_of(mesh(k), "allgather");
    CHECK(slices_in(allgather) == k);
    CHECK(allgather.delay == 1);
  }
}

TEST_CASE("uneven sites get shallow trees at nearly the best rate") {
  for (const resource_graph& graph : {das(), six_uplinks()}) {
    for (const std::string_view collective : collectives) {
      CAPTURE(collective);
      const packing best = best_of(graph, collective);
      CHECK(best.rate >= 0.98 * best.bound);
      CHECK(best.delay <= (collective == "allreduce" ? 3 : 2));
    }
  }
}

TEST_CASE("two switches run at the rate of a ring") {
  const packing chain = best_of(two_switches(), "broadcast");
  CHECK(slices_in(chain) == 1);
  CHECK(chain.rate == close_to(1e-7));
  CHECK(best_of(two_switches(), "allgather").rate >= 0.98e-7 / 15);
  CHECK(best_of(two_switches(), "allreduce").rate >= 0.98e-7 * 16 / 30);
}

TEST_CASE("random networks come within 3% of the bound") {
  for (int seed = 0; seed < 6; ++seed) {
    const resource_graph graph = uneven(seed, 3 + seed, seed % 2 == 0 ? 3 : 1, seed % 3 != 0);
    for (const std::string_view collective : collectives) {
      INFO(collective, " with seed ", seed);
      const packing best = best_of(graph, collective);
      CHECK(best.rate >= 0.97 * best.bound);
    }
  }
}

TEST_CASE("more tight links than the simplex has time for") {
  const packing best = best_of(uneven(1, 18, 1, false), "allreduce");
  CHECK(best.rate >= 0.93 * best.bound);
}

TEST_CASE("mixed demands on sparse graphs with parallel edges, loops and free edges") {
  for (int seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    packing_samples::dice roll(seed);
    resource_graph graph{roll.between(1, 7), 9};
    const auto any_node = [&] { return roll.between(0, graph.nodes - 1); };
    for (int e = 0; e < 3 * graph.nodes; ++e) {
      resource_graph::edge edge{any_node(), any_node(), {}, 1.0 * roll.between(0, 3)};
      if (e < graph.nodes) edge = {e, (e + 1) % graph.nodes, {}, 1};
      for (int uses = e % 11 == 10 ? 0 : roll.between(1, 3); uses > 0; --uses) {
        edge.uses.push_back({roll.between(0, 8), 1.0 * roll.between(0, 20)});
      }
      graph.edges.push_back(edge);
    }
    std::vector<demand> demands(seed % 20 == 0 ? 0 : roll.between(1, 4));
    for (demand& each : demands) {
      each = {static_cast<demand::shape>(roll.between(0, 3)), any_node(), any_node(),
              1.0 * roll.between(0, 3)};
    }
    CHECK(best_of(graph, demands).rate >= 0.97 * optimum_of(graph, demands));
  }
}

TEST_CASE("the number of trees can be limited") {
  for (const int limit : {1, 3}) {
    const packing best = best_of(mesh(8), {{out_tree, 2}}, {.most_trees = limit});
    CHECK(slices_in(best) == limit);
    CHECK(best.rate >= 0.99e-7 * limit);
  }
}

TEST_CASE("the packer names what is wrong with its input") {
  const resource_graph line{3, 1, {{0, 1, {{0, 1}}}, {1, 2, {{0, 1}}}}};
  const auto fails = [](errc code, const char* words, const resource_graph& graph, demand wanted) {
    check_fails(code, words, [&] { trees::packed{}(graph, {&wanted, 1}); });
  };
  CHECK(best_of(line, {{out_tree, 0}, {in_tree, 2}}).rate == 0.25);
  fails(errc::invalid_network, "from node 1 to node 0", line, {out_tree, 1});
  fails(errc::invalid_network, "from node 2 to node 1", line, {in_tree, 1});
  fails(errc::invalid_network, "from node 2 to node 1", line, {path, 2, 1});
  fails(errc::invalid_network, "from node 1 to node 0", line, {in_and_out});
  fails(errc::invalid_argument, "root 3", line, {out_tree, 3});
  fails(errc::invalid_argument, "demand 0", line, {path, 0, 3});
  fails(errc::invalid_argument, "demand 0", line, {out_tree, 0, 0, -1});
  fails(errc::invalid_argument, "0 nodes", {}, {});
  fails(errc::invalid_argument, "edge 0", {2, 1, {{0, 2}}}, {});
  fails(errc::invalid_argument, "edge 0", {2, 1, {{0, 1, {{1, 1}}}}}, {});
  fails(errc::invalid_argument, "edge 0",
        {2, 1, {{0, 1, {{0, std::numeric_limits<double>::quiet_NaN()}}}}}, {});
  check_fails(errc::invalid_argument, "-1 trees", [&] { trees::packed{-1}(line, {}); });
}

}  // namespace
