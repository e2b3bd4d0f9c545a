// The dealer and its policy, in simulated time.
#include <coppice/detail/packing/bound.hpp>
#include <coppice/steering/detail/steered_part.hpp>
#include <coppice/steering/simulate.hpp>

#include <doctest/doctest.h>

#include "../runtime/checked_job.hpp"
#include "sites.hpp"

namespace policy_test {

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;

constexpr std::uint64_t mebibyte = 1U << 20U;

network_description uneven_four(duration latency = 8ms) {
  return sites_with({{0, 90, 20, 45}, {70, 0, 60, 10}, {25, 80, 0, 50}, {40, 15, 65, 0}}, latency);
}

double over_bound(const network& actual, const call& what, duration time) {
  const std::uint64_t bytes = detail::whole_bytes(what, actual.size());
  return detail::seconds(time) /
         detail::seconds(detail::bound_of(topology_of(actual), what.kind, bytes, what.root).time);
}

TEST_CASE("knowing no rate, a long call comes near the bound of a random network") {
  for_each_seed(3, [](dice& roll) {
    const int sites = roll.between(3, 6);
    std::vector<std::vector<int>> megabits(sites);
    for (int pair = 0; pair < sites * sites; ++pair)
      megabits[pair / sites].push_back(roll.between(10, 100));
    network_description truth = sites_with(megabits, 1ms * roll.between(2, 15));
    for (place& home : truth.places) home.uplink = roll.one_in(3) ? roll.megabits(40, 150) : rate{};
    const network actual(truth);
    for (const collective kind : {collective::broadcast, collective::allgather, collective::scatter,
                                  collective::reduce, collective::allreduce}) {
      INFO(name_of(kind));
      const call what{kind, 24 * mebibyte / (detail::has_blocks(kind) ? sites : 1), 1, 1};
      for (const int calls : {1, 2}) {
        const steering::conditions world{.actual = {{0s, actual}}, .calls = calls};
        const duration time = steering::simulate(network(without_rates(truth)), what, world).time;
        CHECK(over_bound(actual, what, time) >= 1);
        CHECK(over_bound(actual, what, time) < (calls == 1 || detail::reduces(kind) ? 1.5 : 1.2));
      }
    }
  });
}

TEST_CASE("chunks leave a link that slows down in mid-call, and take one that speeds up") {
  const network before(sites_with({{0, 100, 10}, {50, 0, 100}, {50, 100, 0}}, 5ms));
  const network after(sites_with({{0, 10, 100}, {50, 0, 100}, {50, 100, 0}}, 5ms));
  const call what{collective::broadcast, 48 * mebibyte};
  const steering::outcome seen = steering::simulate(before, what, {{{1s, after}}});
  CHECK(over_bound(before, what, seen.time) < 1.15);
  REQUIRE(seen.links[1].to == "s2");
  CHECK(seen.links[1].bytes > what.count / 2);
}

TEST_CASE("a short call is dealt by what earlier ones have shown") {
  const network actual(uneven_four(20ms));
  const network guess(without_rates(uneven_four(20ms)));
  const call what{collective::broadcast, 8 * mebibyte};
  const duration first = steering::simulate(guess, what, {{{0s, actual}}}).time;
  const duration third =
      steering::simulate(guess, what, {.actual = {{0s, actual}}, .calls = 3}).time;
  CHECK(third < first * 9 / 10);
}

/// Sends everything straight from its source.
steering::route star(const steering::outlook& links, steering::demand chunk) {
  steering::route way{{links.sites, chunk.source}, {links.sites, chunk.source}};
  for (int site = 0; site < links.sites; ++site) {
    if (site != chunk.source) way.out.attach(chunk.source, site);
  }
  return way;
}

static_assert(steering::policy<steering::cheapest<>> && steering::policy<decltype(&star)>);

TEST_CASE("a policy of the user's is followed, unless its routes would lose data") {
  const network net(uneven_four());
  const call what{collective::broadcast, mebibyte};
  const steering::outcome seen = steering::simulate(net, what, {}, star);
  REQUIRE(seen.links.size() == 3);
  for (const auto& link : seen.links) CHECK((link.from == "s0" && link.bytes == mebibyte));

  const auto nowhere = [](const steering::outlook& links, steering::demand /*chunk*/) {
    return steering::route{{links.sites, 0}, {links.sites, 0}};
  };
  CHECK_THROWS_WITH(steering::simulate(net, what, {}, nowhere),
                    doctest::Contains("does not reach"));
  CHECK_THROWS_WITH(steering::simulate(net, {collective::reduce, mebibyte}, {}, nowhere),
                    doctest::Contains("leaves out a site's part"));
  CHECK_THROWS_WITH(steering::simulate(net, {collective::broadcast, mebibyte, 1, 2}, {}, nowhere),
                    doctest::Contains("does not begin at"));
}

TEST_CASE("a call is steered if it is long or a rate is unknown, and nothing forbids it") {
  const auto is_steered = [](const network_description& described, const call& what) {
    return detail::plan_steered(network(described), what, 0, false).has_value();
  };
  const call brief{collective::allreduce, mebibyte};
  const call lengthy{collective::allreduce, 64 * mebibyte};
  CHECK(is_steered(uneven_four(), lengthy));
  CHECK(!is_steered(uneven_four(), brief));
  CHECK(is_steered(without_rates(uneven_four()), brief));
  CHECK(!is_steered(without_rates(uneven_four()), {collective::allreduce, 1000}));
  CHECK(!is_steered(uneven_four(),
                    {collective::allreduce, lengthy.count, 1, 0, operand_order::ranks}));

  network_description limited = uneven_four();
  limited.links[0].limit = {5'000'000};
  CHECK(!is_steered(limited, lengthy));

  network_description slow_ports = sites_with({{0, 100}, {100, 0}}, 1ms, 4);
  CHECK(is_steered(slow_ports, lengthy));
  slow_ports.places[0].port = rate{100'000'000};
  CHECK(!is_steered(slow_ports, lengthy));
}

TEST_CASE("the parts of a place count as sites if they lie far apart") {
  const auto teams_with = [](duration apart) {
    const network net({.places = {{.name = "eu", .latency = apart},
                                  {.name = "us", .ranks = {2}},
                                  {.name = "eu/a", .ranks = {1, 3}, .latency = 20us},
                                  {.name = "eu/b", .ranks = {0}}}});
    return detail::site_teams(topology_of(net), detail::barrier_call);
  };
  CHECK(teams_with(5ms) == std::vector<detail::team>{{0}, {1, 3}, {2}});
  CHECK(teams_with(100us) == std::vector<detail::team>{{1, 3, 0}, {2}});
}

TEST_CASE("a meter finds a link's rate and its queue, whatever the sender's clock says") {
  constexpr detail::timestamp offset = 0xffff'0000;  // so that it wraps around meanwhile
  detail::link_meter meter;
  meter.note_message(10s + 7ms, offset);
  // Chunks are ready each 0.9 ms, and take 1 ms each.
  for (int chunk = 1; chunk <= 200; ++chunk) {
    meter.note_chunk(10s + 7ms + chunk * 1ms, offset + 900 * chunk, 1000, 20ms);
    if (chunk == 199) meter.take(10s);
  }
  const detail::link_sample seen = meter.take(10s);
  CHECK(seen.capacity == doctest::Approx(1e6).epsilon(0.01));
  CHECK(seen.queueing * 1e3 == doctest::Approx(20).epsilon(0.01));
}

}  // namespace policy_test
