// Links that go dark, and the ranks that carry them meanwhile.
#include <doctest/doctest.h>

#include <algorithm>
#include <list>
#include <string>
#include <utility>
#include <vector>

#include "tcp_job.hpp"

namespace detour_test {

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;
namespace conformance = detail::conformance;

/// A port at which no dial is answered, until it is opened as a way to another.
class dark_port {
 public:
  dark_port(io::event_loop& loop, io::endpoint behind)
      : with_(loop),
        behind_(std::move(behind)),
        watch_(loop, [this](auto) { pass_on(); }),
        workers_(loop, 1) {
    set_deaf(socket_.get(), true);
    watch_.set(socket_.get(), EPOLLIN);
  }

  io::endpoint where() const { return io::endpoint_of(socket_.get()); }
  void open() { set_deaf(socket_.get(), false); }

 private:
  void pass_on() {
    using detail::gateways::splice;
    io::error_code result;
    detail::owned_descriptor onward(::socket(AF_INET, SOCK_STREAM, 0));
    REQUIRE(::connect(onward.get(), behind_.data(), behind_.size()) == 0);
    ::fcntl(onward.get(), F_SETFL, O_NONBLOCK);
    const auto side = [&](detail::owned_descriptor end) {
      return splice::side{std::make_unique<io::connection>(with_, std::move(end)),
                          0,
                          std::make_shared<detail::gateways::throttle::meter>(),
                          {}};
    };
    splices_.emplace_back(
        std::array{side(io::accept(socket_.get(), result)), side(std::move(onward))}, nullptr,
        workers_, [] {});
  }

  io::context with_;
  io::endpoint behind_;
  detail::owned_descriptor socket_ = listen_on_loopback();
  io::watch watch_;
  io::worker_pool workers_;
  std::list<detail::gateways::splice> splices_;
};

/// Some pairs of its ranks are told of dark ports in place of each other's.
struct job_with_cuts {
  job_with_cuts(int size, const std::vector<std::pair<int, int>>& cuts, std::string key = {})
      : maker{std::move(key)}, ranks{tested, size} {
    for (int rank = 0; rank < size; ++rank) {
      std::vector<std::string> addresses;
      for (int peer = 0; peer < size; ++peer) {
        tcp::peer_address told = tcp::peer_address::from(ranks[peer].tested().address());
        if (std::ranges::count(cuts, std::pair<int, int>(std::minmax(rank, peer))) > 0) {
          io::event_loop& loop = *std::next(maker.loops.begin(), rank);
          told.listener = ports.emplace_back(loop, told.listener).where();
        }
        addresses.push_back(told.encoded());
      }
      ranks[rank].tested().start(rank, addresses, ranks[rank]);
    }
    awake = ranks.everyone;
  }

  /// Its ranks were not started by the conformance job, so they are polled here.
  template <class Done>
  void run_until(Done done) {
    for (const auto deadline = detail::clock::now() + 30s; !done();) {
      REQUIRE(detail::clock::now() < deadline);
      bool moved = false;
      for (const int rank : awake) moved |= ranks[rank].poll();
      if (!moved) std::this_thread::sleep_for(1ms);
    }
  }

  void connect() {
    ranks.open(0, 1);
    ranks.open(1, 0);
    run_until([&] { return ranks.is_open(0, 1); });
  }

  void exchange(std::size_t bytes) {
    for (const int from : {0, 1}) ranks.write(from, 1 - from, {32, bytes});
    for (const int from : {0, 1}) {
      run_until(
          [&] { return ranks[1 - from].to(from).arrived == ranks[from].to(1 - from).written; });
      run_until([&] { return !ranks.is_writing(from, 1 - from); });
    }
    CHECK(!ranks[0].to(1).lost);
  }

  int relay_of(int rank) {
    return dynamic_cast<tcp::tcp_transport&>(ranks[rank].tested()).links().at(0).detour;
  }

  tcp_maker maker;
  conformance::subject tested{std::ref(maker), is_readable, 30s};
  conformance::job ranks;
  std::list<dark_port> ports;
  std::vector<int> awake;
};

TEST_CASE("a dark link goes through a third rank, and returns with nothing lost") {
  job_with_cuts job(3, {{0, 1}}, "a key for one test");
  job.connect();
  job.exchange(2'000'000);
  CHECK(job.relay_of(0) == 2);
  for (dark_port& port : job.ports) port.open();
  job.run_until([&] {
    job.exchange(300'000);
    return job.relay_of(0) == -1 && job.relay_of(1) == -1;
  });
  job.awake = {0, 1};
  job.exchange(2'000'000);
}

TEST_CASE("a relay that computes or dies is replaced, and the peer is not reported lost") {
  job_with_cuts job(5, {{0, 1}});
  job.connect();
  job.exchange(100);
  std::erase(job.awake, job.relay_of(0));
  job.exchange(2'000'000);
  const int second = job.relay_of(0);
  std::erase(job.awake, second);
  job.ranks.close(second);
  job.exchange(2'000'000);
}

TEST_CASE("a forsaken peer gets no detour, but is dialled until it answers") {
  job_with_cuts job(3, {{0, 1}});
  job.ranks.open(0, 1);
  job.ranks[0].tested().forsake(1, false);
  const auto until = detail::clock::now() + 2 * tcp::detour_search::benefit_of_doubt;
  job.run_until([&] { return detail::clock::now() > until; });
  CHECK(!job.ranks.is_open(0, 1));
  for (dark_port& port : job.ports) port.open();
  job.run_until([&] { return job.ranks.is_open(0, 1); });
}

TEST_CASE("a detour takes as many relays as the only path has") {
  job_with_cuts job(4, {{0, 1}, {0, 3}, {1, 2}});
  job.connect();
  job.exchange(500'000);
  CHECK(job.relay_of(0) == 2);
  CHECK(job.relay_of(1) == 3);
}

TEST_CASE("relays are in third sites first, the nearest first, and behind no limit") {
  network_description sites;
  for (int site = 0; site < 5; ++site)
    sites.places.push_back({.name = std::string(1, "abcde"[site]), .ranks = {site, site + 5}});
  sites.links = {{.from = "a", .to = "b", .latency = 1ms}};
  for (const char* end : {"a", "b"}) {
    sites.links.push_back({.from = end, .to = "c", .latency = 9ms});
    sites.links.push_back({.from = end, .to = "d", .latency = 5ms});
    sites.links.push_back({.from = end, .to = "e", .latency = 2ms, .limit = rate{1'000'000}});
  }
  CHECK(tcp::relays_between(network(sites), 0, 1) == std::vector{8, 7, 5, 6, 3, 2});
  sites.routing = routing::direct;
  CHECK(!tcp::may_carry_detour(network(sites), 2, 3));
}

TEST_CASE("a request for a detour names only ranks of the job, and no loop") {
  const auto is_taken = [](const tcp::detour_request& request) {
    return !tcp::detour_request::from(request.encoded(), 9).path.empty();
  };
  CHECK(is_taken({8, {0, 1, 2, 3, 4}}));
  CHECK(!is_taken({8, {0, 1, 2, 3, 4, 5}}));
  CHECK(!is_taken({9, {0}}));
  CHECK(!is_taken({8, {-1}}));
  CHECK(!is_taken({8, {0, 8}}));
}

/// No relay is ever reached, as when the rank itself is cut off.
struct nobody final : tcp::switchboard {
  void aim(io::dialler& dialler, int /*rank*/, const tcp::detour_request& /*request*/) override {
    dialler.connect = [] { return nullptr; };
    ++asked;
  }
  reply take_reply(int /*rank*/, io::connection& /*fresh*/, const io::message& /*said*/) override {
    return reply::refused;
  }
  bool has_stalled(const io::dialler& /*dialler*/) override { return false; }
  bool gets_through(int /*rank*/, const io::dialler& /*dialler*/) override { return false; }
  std::vector<int> relays_to(int /*target*/) override { return {1, 2, 3, 4, 5}; }

  int asked = 0;
};

TEST_CASE("a rank with a thousand dark links asks few relays at once") {
  io::event_loop loop;
  nobody ranks;
  std::list<tcp::detour_search> searches;
  for (int target = 6; target < 1006; ++target)
    searches.emplace_back(loop, ranks, tcp::detour_request{target, {0}}, 0s).is_needed = [] {
      return true;
    };
  for (const auto until = detail::clock::now() + 400ms; detail::clock::now() < until;)
    loop.wait(until);
  CHECK(ranks.asked == 32);
  searches.clear();
  CHECK(ranks.attempts == 0);
}

}  // namespace detour_test
