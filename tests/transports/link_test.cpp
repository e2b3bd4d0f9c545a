// Links over TCP: the laws of a transport, and what they survive.
#include <coppice/detail/base/hash.hpp>

#include <doctest/doctest.h>

#include <sys/wait.h>

#include <algorithm>
#include <random>
#include <vector>

#include "tcp_job.hpp"

namespace link_test {

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;
using detail::clock;
using detail::const_bytes;
using detail::instant;
namespace conformance = detail::conformance;

constexpr duration far_apart = 1500us;  // four connections

/// Two ranks that have started. It makes its test run twice.
struct two_ranks {
  explicit two_ranks(duration latency = 10us) : maker{key(), latency} {
    for (const int rank : {0, 1}) ranks.start(rank);
    ranks[1].to(0).room_size = 700'000;
  }

  static std::string key() {
    std::string chosen;
    SUBCASE("plain") {}
    SUBCASE("encrypted") { chosen = "a key for one test"; }
    return chosen;
  }

  void send(std::size_t bytes, int from = 0) {
    ranks.write(from, 1 - from, {32, bytes});
    ranks.drain(from, 1 - from);
  }

  void send_until_there_are(std::size_t connections) {
    ranks.connect(0, 1);
    for (int i = 0; i < 1000 && tcp_sockets().size() < 2 * connections; ++i) send(100'000);
    for (int i = 0; i < 20; ++i) send(100'000);
  }

  void run_for(duration time) {
    const instant until = clock::now() + time;
    ranks.run(ranks.everyone, [&] { return clock::now() > until; }, {});
  }

  tcp_maker maker;
  conformance::subject tested{std::ref(maker), is_readable, 30s};
  conformance::job ranks{tested, 2};
};

TEST_CASE("TCP conforms, with one connection or with several") {
  tcp_maker maker{two_ranks::key()};
  CHECK_NOTHROW(maker.check_conformance());
  maker.latency = far_apart;
  CHECK_NOTHROW(maker.check_conformance());
}

TEST_CASE("ranks that dial each other at once keep one connection") {
  two_ranks job;
  job.ranks.open(1, 0);
  job.ranks.connect(0, 1);
  job.run_for(20ms);
  CHECK(tcp_sockets().size() == 2);
}

TEST_CASE("a link's connections follow the network") {
  two_ranks job;
  job.send_until_there_are(1);
  dynamic_cast<tcp::tcp_transport&>(job.ranks[0].tested()).use_network(sites_apart(2, far_apart));
  job.send_until_there_are(4);
  CHECK(tcp_sockets().size() >= 8);
}

TEST_CASE("a link loses nothing when its connections are reset") {
  for (const duration latency : {duration(10us), far_apart}) {
    two_ranks job(latency);
    job.ranks.connect(0, 1);
    std::mt19937 dice(1);
    for (int round = 0; round < 30; ++round) {
      for (const int from : {0, 1}) job.ranks.write(from, 1 - from, {32, 1 + dice() % 2'000'000});
      for (unsigned turn = dice() % 12; turn > 0; --turn)
        job.ranks.step(static_cast<int>(dice() % 2));
      for (const int socket : tcp_sockets()) {
        if (dice() % 3 == 0) reset_connection(socket);
      }
      for (const int from : {0, 1}) job.ranks.drain(from, 1 - from);
    }
    CHECK(job.ranks[1].to(0).arrived == job.ranks[0].to(1).written);
  }
}

TEST_CASE("connections that go dark hold up no other") {
  two_ranks job(far_apart);
  job.send_until_there_are(4);
  const std::vector<int> sockets = tcp_sockets();
  for (const int socket : {sockets[0], sockets[1]}) set_deaf(socket, true);
  for (const std::size_t size : {8, 3'000'000, 8, 3'000'000}) job.send(size);
  CHECK(job.ranks[1].to(0).arrived == job.ranks[0].to(1).written);
}

TEST_CASE("a silent peer is dialled afresh until it answers, and is not reported lost") {
  two_ranks job;
  job.ranks.connect(0, 1);
  for (const int socket : tcp_sockets()) set_deaf(socket, true);
  for (const int socket : tcp_sockets(TCP_LISTEN)) set_deaf(socket, true);
  job.ranks.write(0, 1, {100});
  job.ranks.run(job.ranks.everyone, [] { return !tcp_sockets(TCP_SYN_SENT).empty(); }, {"no dial"});
  CHECK(job.ranks[1].to(0).arrived == 0);
  for (const int socket : tcp_sockets(TCP_LISTEN)) set_deaf(socket, false);
  job.ranks.drain(0, 1);
  job.send(1'000'000, 1);
  CHECK(job.ranks[1].to(0).arrived == 100);
}

TEST_CASE("gateways that go on refusing are called less and less often") {
  const auto calls_within = [](duration time, bool forsaken) {
    tcp::remote peer{.forsaken = forsaken};
    int calls = 0;
    for (instant now(1h); now < instant(1h + time); ++calls) now += peer.pause_after_refusal(now);
    return calls;
  };
  CHECK(calls_within(1s, false) == 8);
  CHECK(calls_within(2h, false) - calls_within(1h, false) == 1800);
  CHECK(calls_within(2h, true) - calls_within(1h, true) == 120);
}

TEST_CASE("a closed peer's last bytes are delivered, and then it is reported lost") {
  two_ranks job(far_apart);
  job.send_until_there_are(4);
  job.ranks.write(0, 1, {5000});
  job.ranks.run({0}, [&] { return !job.ranks.is_writing(0, 1); }, {"the write never finished"});
  // Nor does a child that lives on hide that.
  const pid_t child = ::fork();
  if (child == 0) ::_exit(tcp_sockets().empty() && tcp_sockets(TCP_LISTEN).empty() ? 0 : 1);
  job.ranks.close(0);
  job.ranks.run({1}, [&] { return job.ranks[1].to(0).lost; }, {"the peer was not missed"});
  CHECK(job.ranks[1].to(0).arrived == job.ranks[0].to(1).written);
  int status = -1;
  ::waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("a call that is sent away among strangers is made again") {
  two_ranks job;
  const io::endpoint port = tcp::peer_address::from(job.ranks[1].tested().address()).listener;
  job.ranks[0].tested().open(1);  // and says nothing until it is polled
  std::vector<detail::owned_descriptor> crowd;
  for (int i = 0; i < 100; ++i) {
    const int stranger = crowd.emplace_back(::socket(AF_INET, SOCK_STREAM, 0)).get();
    REQUIRE(::connect(stranger, port.data(), port.size()) == 0);
  }
  job.ranks.run({1}, [&] { return is_readable(crowd[0].get()); }, {"nobody was sent away"});
  job.ranks.connect(0, 1);
  job.send(68);
  CHECK(job.ranks[1].to(0).arrived == 100);
}

TEST_CASE("what a link keeps is bounded, also over all links") {
  tcp::block_pool blocks;
  std::list<tcp::send_window> links;
  const std::vector<std::byte> data(8U << 20U);
  const const_bytes piece = data;
  for (int peer = 0; peer < 30; ++peer) {
    tcp::send_window& one = links.emplace_back(blocks);
    one.write({&piece, 1});
    while (!one.next(0, 100'000, 1, {}).empty()) {
    }
  }
  CHECK(links.front().end() == tcp::send_window::per_connection);
  CHECK(links.back().end() == tcp::send_window::assured);
  for (tcp::send_window& one : links) one.acknowledge(one.end(), one.end(), {});
  CHECK(blocks.bytes_in_use() <= tcp::block_pool::block_size);
}

TEST_CASE("a pool on a short path keeps no more than one connection does") {
  const auto kept_with = [](coppice::duration round_trip) {
    tcp::block_pool blocks;
    tcp::send_window window(blocks);
    const std::vector<std::byte> data(20U << 20U);
    const const_bytes piece = data;
    window.write({&piece, 1});
    const std::uint64_t first = window.next(0, 100'000, 4, {}).end;
    window.acknowledge(first, first, instant(round_trip));
    while (!window.next(0, 100'000, 4, instant(round_trip)).empty()) {
    }
    return window.end() - first;
  };
  CHECK(kept_with(30us) == tcp::send_window::per_connection);
  CHECK(kept_with(30ms) == 4 * tcp::send_window::per_connection);
}

TEST_CASE("a pool grows while that raises the rate, and only under a backlog") {
  const auto settled = [](std::uint64_t per_connection, int busy_percent, std::size_t allowed) {
    constexpr std::uint64_t route = 8000;
    tcp::pool_size size;
    tcp::pool_size::reading total{instant(1h)};
    for (int tick = 0; tick < 150; ++tick) {
      total.now += 10ms;
      total.has_backlog = tick % 10 < busy_percent / 10;
      total.sent += std::min(route, size.wanted() * per_connection);
      size.observe(total, 10ms, size.wanted(), allowed);
    }
    return size.wanted();
  };
  CHECK(settled(8000, 100, 32) == 1);
  CHECK(settled(1000, 100, 32) == 8);
  CHECK(settled(10, 100, 32) == 32);
  CHECK(settled(10, 100, 5) == 5);
  CHECK(settled(10, 30, 32) == 1);
}

TEST_CASE("behind gateways, a pool grows only while it falls short of a stated rate") {
  const auto most_wanted = [](std::uint64_t per_connection) {
    constexpr std::uint64_t route = 120'000;  // in each 10 ms
    tcp::pool_size size;
    tcp::pool_size::reading total{.now = instant(1h),
                                  .has_backlog = true,
                                  .is_relayed = true,
                                  .stated = rate{route * 800},
                                  .least_round_trip = 20ms};
    std::size_t most = 0;
    for (int tick = 0; tick < 1000; ++tick) {
      total.now += 10ms;
      total.sent += std::min(route, size.wanted() * per_connection);
      size.observe(total, 20ms, size.wanted(), 32);
      most = std::max(most, size.wanted());
    }
    return most;
  };
  CHECK(most_wanted(110'000) == 1);
  CHECK(most_wanted(15'000) == 8);
}

TEST_CASE("behind gateways, a pool that is far short of a stated rate grows without a trial") {
  tcp::pool_size size;
  size.start_with(4);
  tcp::pool_size::reading total{.now = instant(1h),
                                .has_backlog = true,
                                .is_relayed = true,
                                .stated = rate{96'000'000},
                                .least_round_trip = 48ms};
  for (int tick = 0; tick < 1000; ++tick) {
    total.now += 10ms;
    total.sent += 30'000;  // a quarter, so no trial would show a gain
    size.observe(total, 48ms, size.wanted(), 32);
    if (tick >= 200) REQUIRE(size.wanted() >= 13);
  }
}

TEST_CASE("behind gateways, a pool shrinks to what the stated rate needs") {
  const auto mean_wanted = [](std::uint64_t per_connection) {
    constexpr std::uint64_t route = 120'000;  // in each 10 ms
    tcp::pool_size size;
    size.start_with(8);
    tcp::pool_size::reading total{.now = instant(1h),
                                  .has_backlog = true,
                                  .is_relayed = true,
                                  .stated = rate{route * 800},
                                  .least_round_trip = 20ms};
    double sum = 0;
    for (int tick = 0; tick < 6000; ++tick) {
      total.now += 10ms;
      total.sent += std::min(route, size.wanted() * per_connection);
      size.observe(total, 20ms, size.wanted(), 32);
      sum += static_cast<double>(size.wanted());
    }
    return sum / 6000;
  };
  for (const int needed : {1, 2, 8})
    CHECK(mean_wanted(120'000 / needed) == doctest::Approx(needed).epsilon(0.03));
  CHECK(mean_wanted(24'000) == doctest::Approx(8).epsilon(0.03));  // four would give 80%
}

TEST_CASE("behind gateways, busy hosts do not make a pool grow") {
  tcp::pool_size size;
  tcp::pool_size::reading total{.now = instant(1h),
                                .has_backlog = true,
                                .is_relayed = true,
                                .stated = rate{96'000'000},
                                .least_round_trip = 20ms};
  std::size_t most = 0;
  for (int tick = 0; tick < 6000; ++tick) {
    total.now += 10ms;
    total.sent += 1200 * (45 + detail::mix(tick / 15, 0) % 50);  // in per cent of the stated rate
    size.observe(total, 20ms, size.wanted(), 32);
    most = std::max(most, size.wanted());
  }
  CHECK(most <= 2);
}

TEST_CASE("behind gateways on a short path, a rate that rises does not make a pool grow") {
  tcp::pool_size size;
  tcp::pool_size::reading total{
      .now = instant(1h), .has_backlog = true, .is_relayed = true, .least_round_trip = 300us};
  for (int tick = 0; tick < 100; ++tick) {
    total.now += 10ms;
    total.sent += 1000 * tick;
    size.observe(total, 300us, size.wanted(), 32);
    REQUIRE(size.wanted() == 1);
  }
}

TEST_CASE("a pool grows at once under loss, and shrinks while the route has a queue") {
  tcp::pool_size size;
  tcp::pool_size::reading total{.now = instant(1h), .has_backlog = true, .least_round_trip = 40ms};
  const auto run = [&](int ticks, std::uint64_t lost_in_hundred) {
    for (; ticks > 0; --ticks) {
      total.now += 20ms;
      total.sent += 145'000;
      total.packets += 100;
      total.resent += lost_in_hundred;
      size.observe(total, 40ms + total.queueing, size.wanted(), 32);
    }
    return size.wanted();
  };
  CHECK(run(6, 0) == 1);
  CHECK(run(6, 1) > 10);
  size.start_with(32);
  total.queueing = 20ms;
  total.has_backlog = false;
  CHECK(run(300, 1) == 3);
}

struct recorder final : transport_events {
  void writable(int /*peer*/) override {}
  std::span<std::byte> room(int /*peer*/) override { return {}; }
  void filled(int /*peer*/, std::size_t /*bytes*/) override {}
  void lost(int /*peer*/, std::string_view /*how*/) override {}
  void broken(std::string_view /*cause*/) override {}
  void received(int /*peer*/, const_bytes bytes) override { add(bytes, ""); }
  void previewed(int /*peer*/, const_bytes bytes) override { add(bytes, "?"); }

  void add(const_bytes bytes, const char* mark) {
    heard += std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()) + mark;
  }

  std::string heard;
};

TEST_CASE("acknowledgements show the standing queue on their way, whatever the peer's clock says") {
  recorder events;
  tcp::block_pool blocks;
  tcp::receive_window window(blocks, events, 1);
  instant now{1h};
  const auto hear = [&](duration delay) {
    now += 1ms;
    // The peer's microseconds wrap around during this test.
    window.note_timed(detail::timestamp_of(now - delay - instant{1h} + 22ms), now);
  };
  const auto queueing = [&] {
    return std::chrono::round<std::chrono::milliseconds>(window.take_queueing(now));
  };
  CHECK(queueing() == 0ms);
  hear(25ms);
  CHECK(queueing() == 0ms);
  for (const duration delay : {90ms, 45ms, 50ms}) hear(delay);
  CHECK(queueing() == 20ms);
  CHECK(queueing() == 20ms);
  hear(30ms);
  CHECK(queueing() == 5ms);
  now += 2s;
  CHECK(queueing() == 0ms);
}

TEST_CASE("a whole write that comes ahead of its turn is previewed, and still comes in order") {
  recorder events;
  tcp::block_pool blocks;
  tcp::receive_window window(blocks, events, 1);
  const auto take = [&](std::uint64_t offset, std::string_view text, bool begins, bool ends) {
    window.note_edges({offset, offset + text.size()}, begins, ends);
    window.receive(offset, std::as_bytes(std::span(text)));
  };
  take(6, "gh", false, true);
  take(8, "ij", true, false);
  take(2, "cd", true, false);
  CHECK(events.heard.empty());
  take(4, "ef", false, false);
  take(0, "ab", true, true);
  CHECK(events.heard == "cdefgh?abcdefghij");
}

}  // namespace link_test
