// Times that can be worked out on paper: a byte takes 1 us on a port, and 10 us on the uplink.
#include <coppice/schedule/simulate.hpp>

#include <doctest/doctest.h>

#include "by_hand.hpp"

namespace simulate_test {

using namespace coppice;
using namespace by_hand;
using namespace std::chrono_literals;

constexpr call kilobyte{collective::broadcast, 1000};

network one_place(duration startup) {
  return network({{{"a", {0, 1, 2}, {}, 50us, rate{8'000'000}, startup}}});
}

schedule flat() {
  const std::vector leaf{receive(0, output(1000))};
  return schedule_of(kilobyte, {{send(1, output(1000)), send(2, output(1000))}, leaf, leaf});
}

schedule chain(std::uint64_t segment) {
  const byte_range all = output(1000);
  return schedule_of(kilobyte, {{send(1, all, segment)},
                                {receive(0, all, segment), send(2, all, segment)},
                                {receive(1, all, segment)}});
}

TEST_CASE("a relay waits for a whole segment, and no longer") {
  CHECK(simulate(chain(1000), one_place(0us)).time == 2 * (1000us + 50us));
  CHECK(simulate(chain(100), one_place(0us)).time == 1000us + 100us + 2 * 50us);
  CHECK(simulate(chain(1000), one_place(7us)).time == 2 * (7us + 1000us + 50us));
}

TEST_CASE("messages share a port") {
  CHECK(simulate(flat(), one_place(0us)).time == 2000us + 50us);
}

TEST_CASE("messages share an uplink, which the prediction shows") {
  network_description two_sites;
  two_sites.places = {{.name = "a", .ranks = {0}, .startup = 0us, .uplink = rate{800'000}},
                      {.name = "b", .ranks = {1, 2}, .port = rate{8'000'000}, .startup = 0us}};
  two_sites.links = {{"a", "b", 3ms}};
  const prediction twice = simulate(flat(), network(two_sites));
  CHECK(twice.time == 20ms + 3ms);
  const auto busiest = std::ranges::max(twice.loads, {}, &prediction::load::busy);
  CHECK(busiest.resource.c_str() == doctest::Contains("uplink"));
  CHECK(busiest.bytes == 2000);
  CHECK(busiest.busy == 20ms);

  const prediction once = simulate(chain(1000), network(two_sites));
  CHECK(once.time == 10ms + 3ms + 1ms);
  REQUIRE(once.critical_path.size() == 2);
  CHECK(once.critical_path[0].end == 13ms);
  CHECK(once.critical_path[1].to == 2);
}

}  // namespace simulate_test
