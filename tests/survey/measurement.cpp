// Measuring rates and overheads.
#include <coppice/detail/survey/measurement.hpp>

#include <doctest/doctest.h>

#include "made_up.hpp"

namespace measurement_tests {

using namespace coppice;
using namespace std::chrono_literals;
using made_up::mbit;
using made_up::mesh;

network measured(made_up::instruments& tools, duration time = detail::default_survey_time,
                 std::uint64_t bytes = detail::default_survey_bytes) {
  const detail::measurement made(detail::assumed_network(locations_in(topology_of(tools.truth))),
                                 tools, time, bytes);
  return {made.found, made.job};
}

bool near(rate found, rate truth) {
  return found >= detail::percent_of(truth, 97) && found <= detail::percent_of(truth, 103);
}

const place& home_of(const network& net, int rank) {
  return topology_of(net).places()[topology_of(net).place_of(rank)];
}

void check_every_pair(const network& found, const network& truth) {
  for (int from = 0; from < truth.size(); ++from) {
    for (int to = 0; to < truth.size(); ++to) {
      CAPTURE(from);
      CAPTURE(to);
      if (from == to) continue;
      CHECK(near(found.bandwidth(from, to), truth.bandwidth(from, to)));
      CHECK(found.latency(from, to) == truth.latency(from, to));
    }
  }
}

TEST_CASE("independent links get their own rate in each direction") {
  network_description truth = mesh(3, 2, mbit(20));
  truth.links[1].bandwidth = mbit(300);
  truth.links.push_back({"s1", "s0", 6ms, mbit(1)});
  made_up::instruments tools(truth);
  const network found = measured(tools);
  check_every_pair(found, tools.truth);
  for (const int rank : {2, 4}) {
    CHECK_FALSE(home_of(found, rank).uplink.limited());
    CHECK_FALSE(home_of(found, rank).downlink.limited());
  }
  CHECK(topology_of(found).graph().links()[0].tables.send(1) == 3us);
  CHECK(topology_of(found).graph().links()[0].tables.receive(1) == 2us);
  CHECK(tools.reports >= 6);
}

TEST_CASE("a shared line is told from independent links") {
  network_description truth = mesh(4, 2, {});
  for (std::uint64_t i = 0; i < 4; ++i) {
    truth.places[i].uplink = mbit(50 + 50 * i);
    truth.places[i].downlink = mbit(220);
  }
  made_up::instruments tools(truth);
  const network found = measured(tools);
  check_every_pair(found, tools.truth);
  for (int i = 0; i < 4; ++i) {
    CHECK(near(home_of(found, 2 * i).uplink, truth.places[i].uplink));
    CHECK(near(home_of(found, 2 * i).downlink, mbit(220)));
  }
  for (const network_link& link : topology_of(found).graph().links()) {
    CHECK_FALSE(link.bandwidth.limited());
  }
}

TEST_CASE("a host that is slow to start a send is set apart") {
  network_description truth = mesh(1, 5, {});
  truth.places[0].port = mbit(1000);
  made_up::instruments tools(truth);
  tools.slow_starter = 3;
  const network found = measured(tools);
  CHECK(near(found.bandwidth(0, 1), mbit(1000)));
  CHECK((home_of(found, 3).startup == 900us));
  CHECK_FALSE(home_of(found, 2).startup.has_value());
}

TEST_CASE("a budget is kept, and what it did not reach is marked") {
  const auto assumed_links = [](const network& net) {
    int count = 0;
    for (const network_link& link : topology_of(net).graph().links()) count += link.assumed ? 1 : 0;
    return count;
  };
  made_up::instruments tools(mesh(4, 2, mbit(100)));
  SUBCASE("of bytes") {
    CHECK(assumed_links(measured(tools, 60s, 3'000'000)) > 0);
    CHECK(tools.loaded <= 3'001'000);
  }
  SUBCASE("of time") {
    CHECK(assumed_links(measured(tools, 500ms)) > 0);
    CHECK(tools.elapsed() < 1500ms);
  }
  SUBCASE("of nothing") {
    CHECK(assumed_links(measured(tools, 0s)) == 12);
    CHECK(tools.loaded == 0);
  }
}

detail::rate_reading reading_of(detail::numbers kilobytes) {
  for (std::int64_t& bin : kilobytes) bin *= 1000;
  kilobytes.resize(detail::instruments::bins);
  return {kilobytes, 32ms};  // so a bin's kilobytes are Mbit/s
}

TEST_CASE("neither slow start nor a late reader changes a rate") {
  const auto steady = reading_of({0, 10, 0, 20, 0, 50, 50, 50, 50, 50, 50, 50, 50, 0, 0, 150, 50});
  CHECK(steady.steady == mbit(50));
  const auto bursts = reading_of({30, 0, 0, 0, 50, 10, 0, 0, 50, 50, 20, 0, 50, 50, 50, 5});
  CHECK(bursts.crest == mbit(50));
  CHECK(reading_of({0, 900}).blip);
  CHECK(reading_of({}).steady == rate{0});
}

}  // namespace measurement_tests
