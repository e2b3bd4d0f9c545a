// What a link measures of itself, and when it blames a host.
#include <doctest/doctest.h>

#include <string>

#include "tcp_job.hpp"

namespace readings_test {

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;
using detail::instant;

/// A route of 8 Mbit/s, on which each write is acknowledged once it has arrived.
struct metered_route {
  void send(std::size_t writes, std::size_t bytes) {
    for (std::size_t i = 0; i < writes; ++i) meter.note_write(bytes, now, 1ms);
    now += 20ms;
    for (std::size_t i = 0; i < writes; ++i)
      meter.note_acknowledged(position += bytes, now += bytes * 1us);
  }

  tcp::delivery_meter meter;
  instant now{1h};
  std::uint64_t position = 0;
};

TEST_CASE("a link's rate counts neither pauses, small calls nor the rank's absence") {
  metered_route route;
  route.send(1, 100);
  CHECK(route.meter.delivered() == rate{0});
  for (int call = 0; call < 3; ++call) {
    route.send(10, 65536);
    route.now += 5s;
    for (int i = 0; i < 100; ++i) route.send(1, 48);
  }
  CHECK(route.meter.delivered() == rate{8'000'000});
  route.meter.note_write(300'000, route.now, 1ms);
  route.meter.note_acknowledged(route.position + 100'000, route.now + 1s);
  route.meter.note_absence();
  route.meter.note_acknowledged(route.position + 200'000, route.now + 9s);
  CHECK(route.meter.delivered() == rate{8'000'000});
}

TEST_CASE("a transport reads its open links") {
  tcp_maker maker;
  detail::conformance::subject tested{std::ref(maker), is_readable, 30s};
  detail::conformance::job ranks{tested, 3};
  for (const int rank : {0, 1, 2}) ranks.start(rank);
  ranks.connect(0, 2);
  const auto links = [&] { return dynamic_cast<tcp::tcp_transport&>(ranks[0].tested()).links(); };
  for (int i = 0; i < 20 && (i == 0 || links().at(0).delivered == rate{0}); ++i) {
    ranks.write(0, 2, {8'000'000});
    ranks.drain(0, 2);
  }
  REQUIRE(links().size() == 1);
  const link_reading read = links()[0];
  CHECK(read.peer == 2);
  CHECK(read.bytes_sent == ranks[0].to(2).written);
  CHECK(read.delivered > rate{0});
  CHECK(read.round_trip > 0s);
  CHECK(read.connections == 1);
  CHECK(read.congestion_control != "");
}

TEST_CASE("a host's setting is blamed only when it is the limit") {
  const tcp::host_settings host{4'194'304, "reno cubic", true, 64};
  tcp::symptoms seen{.looks = 100, .route_had_room = 90, .totals = {.packets = 9000, .busy = 2s}};
  const auto blames = [&](const char* setting) {
    return tcp::limiting_setting(seen, host).find(setting) != std::string::npos;
  };
  const auto is_healthy = [&] { return tcp::limiting_setting(seen, host).empty(); };
  SUBCASE("the send buffer, but not a slow writer") {
    seen.totals.send_buffer_limited = 1s;
    CHECK(is_healthy());
    seen.most_in_flight = 3'000'000;
    CHECK(blames("tcp_wmem, which allows a send buffer of 4194304"));
  }
  SUBCASE("the peer's window, but not a peer that computes") {
    seen.totals.receive_window_limited = 1900ms;
    CHECK(is_healthy());
    seen.peer_reading = 95;
    CHECK(blames("tcp_rmem"));
  }
  SUBCASE("loss without BBR, but not while the pool can grow") {
    seen.window_full = 90;
    seen.totals.resent = 90;
    CHECK(is_healthy());
    seen.pool_at_cap = 100;
    CHECK(blames("tcp_allowed_congestion_control, which is \"reno cubic\""));
  }
  SUBCASE("slow start, but not the first") {
    seen.slow_start = 80;
    CHECK(is_healthy());
    seen.restarts = 3;
    CHECK(blames("tcp_slow_start_after_idle"));
  }
  SUBCASE("descriptors, but not if more connections would not help") {
    seen.out_of_descriptors = 100;
    CHECK(is_healthy());
    seen.window_full = 90;
    CHECK(blames("RLIMIT_NOFILE, which is 64"));
  }
  seen.route_had_room = 20;  // a queue shows that the route is the limit
  CHECK(is_healthy());
}

}  // namespace readings_test
