// Finding places from round trips.
#include <coppice/detail/survey/shorthand.hpp>
#include <coppice/detail/survey/sketch.hpp>

#include <doctest/doctest.h>

#include <limits>
#include <vector>

#include "made_up.hpp"

namespace discovery_tests {

using namespace coppice;
using namespace std::chrono_literals;
using made_up::mesh;
using made_up::place_of;

/// How many pairs of ranks share another number of levels in the two networks.
int misplaced_pairs(const network& found, const network& truth) {
  const auto shared_levels = [](const network& net, int a, int b) {
    const detail::topology& model = topology_of(net);
    return model.places()[model.graph().common_ancestor(model.place_of(a), model.place_of(b))]
        .depth;
  };
  int wrong = 0;
  for (int a = 0; a < truth.size(); ++a) {
    for (int b = 0; b < a; ++b) {
      if (shared_levels(found, a, b) != shared_levels(truth, a, b)) ++wrong;
    }
  }
  return wrong;
}

TEST_CASE("sites are found with few pings and no load") {
  made_up::instruments tools(mesh(6, 40, {}));
  tools.jitter = 200us;
  const network found = discover(tools.unplaced(), tools);
  CHECK(misplaced_pairs(found, tools.truth) == 0);
  CHECK(tools.pings < 8 * found.size());
  CHECK(tools.loaded == 0);
  CHECK(found.latency(0, 239) >= 10ms);
  CHECK(found.latency(0, 239) < 10200us);
}

TEST_CASE("a few sites of one host each are found in one turn") {
  made_up::instruments tools(mesh(8, 1, {}));
  CHECK(misplaced_pairs(discover(tools.unplaced(), tools), tools.truth) == 0);
  CHECK(tools.turns == 1);
  CHECK(tools.pings == 8 * 7 / 2);
}

TEST_CASE("sites of any size are found, whether or not all hosts ping at once") {
  for (const int sites : {1, 2, 3, 5, 9}) {
    for (const int hosts : {1, 2, 3, 4, 7, 16}) {
      CAPTURE(sites);
      CAPTURE(hosts);
      made_up::instruments tools(mesh(sites, hosts, {}));
      tools.jitter = 1ms;
      CHECK(misplaced_pairs(discover(tools.unplaced(), tools), tools.truth) == 0);
    }
  }
}

TEST_CASE("as many levels are found as there are") {
  network_description world;
  int next = 0;
  for (const std::string land : {"eu", "us"}) {
    for (const std::string city : {"/a", "/b"}) {
      world.places.push_back({.name = land + city, .latency = 600us});
      for (const char* rack : {"/1", "/2"}) {
        world.places.push_back(place_of(land + city + rack, 3 * next++, 3));
      }
    }
    world.links.push_back({land + "/a", land + "/b", 6ms});
  }
  world.links.push_back({"eu", "us", 50ms});
  made_up::instruments tools(world);
  CHECK(misplaced_pairs(discover(tools.unplaced(), tools), tools.truth) == 0);
}

TEST_CASE("a flat network is one place, however slow or noisy") {
  for (const duration latency : {10us, 150us, 400us, 900us}) {
    for (const duration jitter : {0us, 300us, 3000us}) {
      CAPTURE(latency.count());
      CAPTURE(jitter.count());
      network_description lan{.places = {place_of("lan", 0, 64)}};
      lan.places[0].latency = latency;
      made_up::instruments tools(lan);
      tools.jitter = jitter;
      CHECK(misplaced_pairs(discover(tools.unplaced(), tools), tools.truth) == 0);
      CHECK(tools.pings < 64 * 63 / 4);

      lan.places[0].ranks.resize(6);
      made_up::instruments few(lan);
      few.jitter = jitter;
      CHECK(misplaced_pairs(discover(few.unplaced(), few), few.truth) == 0);
    }
  }
}

TEST_CASE("named places are kept, and only their latencies are measured") {
  made_up::instruments tools(mesh(2, 8, {}));
  const network found =
      discover(detail::assumed_network(locations_in(topology_of(tools.truth))), tools);
  CHECK(found.place_of(15) == "s1");
  CHECK(found.latency(0, 15) == 6ms);
  CHECK(tools.pings == 3);
}

TEST_CASE("readings survive their shorthand") {
  detail::numbers values(1000);
  CHECK(detail::shorthand_of(values).empty());
  values[0] = 127;
  values[1] = 128;
  values[500] = -1;
  values[999] = std::numeric_limits<std::int64_t>::min();
  const std::vector<std::byte> text = detail::shorthand_of(values);
  CHECK(text.size() < 32);
  detail::numbers sums(1000);
  detail::add_shorthand(text, sums);
  CHECK((sums == values));
  detail::add_shorthand(text, sums);
  CHECK(sums[1] == 256);
  CHECK(sums[500] == -2);

  detail::numbers few(2);
  detail::add_shorthand(text, few);
  CHECK((few == detail::numbers{127, 128}));
}

}  // namespace discovery_tests
