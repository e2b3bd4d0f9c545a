// What the default planner promises beyond right results.
#include <coppice/detail/packing/bound.hpp>
#include <coppice/planners/automatic.hpp>
#include <coppice/schedule/simulate.hpp>

#include <doctest/doctest.h>

#include "../support/random_network.hpp"

#include <string>
#include <utility>

namespace automatic_test {

using namespace coppice;
using namespace std::chrono_literals;
using enum collective;

network four_sites_of_four(bool round_robin) {
  network_description mesh;
  for (int site = 0; site < 4; ++site) {
    mesh.places.push_back({.name = std::to_string(site), .latency = 100us});
    for (int other = 0; other < site; ++other) {
      mesh.links.push_back({std::to_string(site), std::to_string(other), 10ms, rate{100'000'000}});
    }
  }
  for (int rank = 0; rank < 16; ++rank) {
    mesh.places[round_robin ? rank % 4 : rank / 4].ranks.push_back(rank);
  }
  return network(mesh);
}

double seconds_for(const network& net, const call& what) {
  const duration time = simulate(make_schedule(automatic{}, net, what), net).time;
  return std::chrono::duration<double>(time).count();
}

double least_seconds_for(const network& net, const call& what) {
  const std::uint64_t whole = what.bytes() * (detail::has_blocks(what.kind) ? net.size() : 1);
  const duration time = detail::bound_of(topology_of(net), what.kind, whole, what.root).time;
  return std::chrono::duration<double>(time).count();
}

TEST_CASE("a small call crosses the wide area once") {
  for (const bool round_robin : {false, true}) {
    for (int kind = 0; kind < static_cast<int>(send_receive); ++kind) {
      const call what{static_cast<collective>(kind), 1, 8, 6};
      INFO(name_of(what.kind));
      CHECK(seconds_for(four_sites_of_four(round_robin), what) < 0.012);
    }
  }
}

TEST_CASE("a large job, which simulates fewer candidates, still finds the quickest") {
  for (const int slots : {1, 4, 8}) {
    network_description cluster{.places = {{.name = "site", .latency = 30us, .slots = {slots}}}};
    for (int host = 0; host < 144 / slots; ++host) {
      cluster.places[0].hosts.push_back(detail::concat({"node", host}));
    }
    const network net(cluster);
    for (const auto& [kind, family] :
         {std::pair{allreduce, "exchange"}, {allgather, "combining"}}) {
      const call what{kind, 1, 8};
      const schedule rival =
          detail::chooser(net, family).plan(what, detail::builder::everyone).plan;
      INFO(name_of(kind), " with ", slots, " ranks to a host");
      CHECK(simulate(make_schedule(automatic{}, net, what), net).time <= simulate(rival, net).time);
    }
  }
}

TEST_CASE("a large call is predicted near the bound, in any rank order") {
  for (const collective kind : {broadcast, reduce, allreduce, allgather, reduce_scatter}) {
    INFO(name_of(kind));
    const call what{kind, detail::has_blocks(kind) ? 1U << 22U : 1U << 26U, 1, 6};
    const double in_blocks = seconds_for(four_sites_of_four(false), what);
    CHECK(seconds_for(four_sites_of_four(true), what) == doctest::Approx(in_blocks).epsilon(0.01));
    CHECK(in_blocks < 1.05 * least_seconds_for(four_sites_of_four(false), what));
  }
}

TEST_CASE("no plan is predicted to beat the bound") {
  for (int seed = 0; seed < 12; ++seed) {
    support::dice roll(seed);
    const network net = support::random_network(roll, roll.between(2, 9));
    for (int kind = 1; kind < static_cast<int>(send_receive); ++kind) {
      const call what{static_cast<collective>(kind), seed % 2 == 0 ? 8U : 200'000U};
      INFO("seed ", seed, ": ", name_of(what.kind));
      CHECK(seconds_for(net, what) >= least_seconds_for(net, what));
    }
  }
}

}  // namespace automatic_test
