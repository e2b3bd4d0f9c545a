// Shared memory and TCP against the laws of a transport, and what is special to each.
#include <coppice/detail/link/transport.hpp>
#include <coppice/detail/shm/transport.hpp>
#include <coppice/network/network.hpp>
#include <coppice/runtime/conformance.hpp>

#include <doctest/doctest.h>

#include <filesystem>
#include <iterator>

#include "../transports/readable.hpp"

namespace transports_test {

using namespace coppice;
using namespace std::chrono_literals;
namespace tcp = detail::tcp;
namespace conformance = detail::conformance;

/// Each rank is a site.
network sites_apart(int size, duration latency) {
  network_description sites;
  for (int rank = 0; rank < size; ++rank) {
    sites.places.push_back({.name = "s" + std::to_string(rank), .ranks = {rank}});
    for (int other = 0; other < rank; ++other) {
      sites.links.push_back(
          {.from = sites.places[other].name, .to = sites.places[rank].name, .latency = latency});
    }
  }
  return network(sites);
}

/// TCP sleeps in its reactor, so here it has no descriptor.
class tcp_alone final : public transport, detail::engine_events {
 public:
  explicit tcp_alone(network net, const char* key = "") : net_(std::move(net)) {
    loop_->secure({key});
  }

  void use_network(const network& net) { pipes_->use_network(net); }

  std::string address() override { return std::to_string(door_->where().port()); }

  void start(int rank, std::span<const std::string> addresses, transport_events& events) override {
    tcp::roster job;
    for (const std::string& port : addresses) {
      const auto number = static_cast<std::uint16_t>(port.empty() ? 0 : std::stoi(port));
      job.members.push_back({.listener = {loopback_, number}});
    }
    events_ = &events;
    pipes_ = std::make_unique<tcp::transport>(std::move(loop_), rank, job, std::move(door_), net_,
                                              false);
    pipes_->attach(*this);
  }

  void open(int peer) override { pipes_->open(peer); }
  bool write(int peer, std::span<const detail::const_bytes> pieces) override {
    return pipes_->write(peer, pieces);
  }
  bool poll() override { return pipes_ && pipes_->poll(); }
  int descriptor() override { return -1; }
  bool arm() override { return true; }
  duration longest_sleep() override { return 100us; }
  void close() override { pipes_.reset(); }
  bool let_go(int peer) override { return pipes_->let_go(peer); }
  std::string describe() override { return "tcp"; }

 private:
  void writable(int peer) override { events_->writable(peer); }
  std::span<std::byte> room(int peer) override { return events_->room(peer); }
  void filled(int peer, std::size_t bytes) override { events_->filled(peer, bytes); }
  void received(int peer, detail::const_bytes bytes) override { events_->received(peer, bytes); }
  void lost(int peer, std::string_view how) override { events_->lost(peer, how); }
  void broken(std::string_view cause) override { events_->broken(cause); }
  void notified(std::string_view /*message*/) override {}
  void parted(int /*peer*/) override {}

  network net_;
  boost::asio::ip::address loopback_ = boost::asio::ip::address_v4::loopback();
  std::unique_ptr<tcp::reactor> loop_ = std::make_unique<tcp::reactor>();
  std::shared_ptr<tcp::doorman> door_ =
      std::make_shared<tcp::doorman>(*loop_, tcp::listen_near(*loop_, loopback_, 0), 8);
  std::unique_ptr<tcp::transport> pipes_;
  transport_events* events_ = nullptr;
};

/// Makes its test run twice.
auto tcp_maker() {
  const char* key = "";
  SUBCASE("plain") {}
  SUBCASE("encrypted") { key = "secret"; }
  return [key](int size) { return std::make_unique<tcp_alone>(sites_apart(size, 10us), key); };
}

std::unique_ptr<transport> make_shm(int /*size*/) {
  return std::make_unique<detail::shm::shm_transport>();
}

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST_CASE("shared memory conforms, and closes its descriptors") {
  const std::ptrdiff_t before = open_descriptors();
  CHECK_NOTHROW(check_transport(make_shm, support::is_readable, {.largest = 1U << 20U}));
  CHECK(open_descriptors() == before);
}

TEST_CASE("TCP conforms") {
  CHECK_NOTHROW(check_transport(tcp_maker(), support::is_readable, {.largest = 1U << 20U}));
}

TEST_CASE("a TCP call that is sent away among strangers is made again") {
  const conformance::subject tested{tcp_maker(), support::is_readable, 30s};
  conformance::job ranks(tested, 2);
  const auto port = static_cast<std::uint16_t>(std::stoi(ranks[1].tested().address()));
  for (const int rank : {0, 1}) ranks.start(rank);
  ranks[0].tested().open(1);  // and says nothing until it is polled
  tcp::reactor loop;
  std::vector<tcp::socket> crowd;
  for (int i = 0; i < 100; ++i) {
    crowd.emplace_back(loop.get_executor())
        .connect({boost::asio::ip::address_v4::loopback(), port});
  }
  pollfd next_in_line{crowd[0].native_handle(), POLLIN, 0};
  ranks.run({1}, [&] { return ::poll(&next_in_line, 1, 0) > 0; }, {"nobody was sent away"});
  ranks.connect(0, 1);
  ranks.write(0, 1, {100});
  ranks.drain(0, 1);
  CHECK(ranks[1].to(0).arrived == 100);
}

TEST_CASE("a TCP pipe's lanes follow the network, and its bytes stay in order") {
  const conformance::subject tested{tcp_maker(), support::is_readable, 30s};
  conformance::job ranks(tested, 2);
  for (const int rank : {0, 1}) ranks.start(rank);
  ranks.connect(0, 1);
  ranks[1].to(0).room_size = 700'000;
  const auto descriptors_after_change_to = [&](duration latency) {
    dynamic_cast<tcp_alone&>(ranks[0].tested()).use_network(sites_apart(2, latency));
    for (int i = 0; i < 4; ++i) {
      ranks.write(0, 1, {32, 900'001});
      ranks.drain(0, 1);
    }
    ranks.settle(ranks.everyone);
    return open_descriptors();
  };
  const std::ptrdiff_t with_one_lane = descriptors_after_change_to(10us);
  // 10 Gbit/s for 2 ms is 2.5 MB, or two more lanes, each of which has two ends here.
  CHECK(descriptors_after_change_to(1ms) == with_one_lane + 4);
  CHECK(descriptors_after_change_to(10us) == with_one_lane + 4);
  CHECK(descriptors_after_change_to(2ms) == with_one_lane + 8);
}

TEST_CASE("shared memory delivers a closed peer's last bytes, and then reports it lost") {
  const conformance::subject tested{make_shm, support::is_readable, 30s};
  conformance::job ranks(tested, 2);
  for (const int rank : {0, 1}) ranks.start(rank);
  ranks.connect(0, 1);
  for (int i = 0; i < 40; ++i) ranks.write(0, 1, {100});
  ranks.close(0);
  ranks[1].tested().arm();
  ranks.run({1}, [&] { return ranks[1].to(0).lost; }, {"the peer was not missed"});
  CHECK(ranks[1].to(0).arrived == 4000);
}

TEST_CASE("shared memory refuses a caller that means an earlier owner of its socket's name") {
  const conformance::subject tested{make_shm, support::is_readable, 30s};
  conformance::job ranks(tested, 2);
  std::vector<std::string> stale{ranks[0].tested().address(), ranks[1].tested().address()};
  stale[1][0] ^= 1;
  ranks[0].tested().start(0, stale, ranks[0]);
  ranks[0].to(1).dead = true;
  ranks.start(1);
  ranks[0].tested().open(1);
  for (int turn = 0; turn < 100'000 && !ranks[0].to(1).lost; ++turn) {
    for (const int rank : {0, 1}) ranks[rank].poll();
  }
  CHECK(ranks[0].to(1).lost);
  CHECK_FALSE(ranks[1].to(0).open);
}

}  // namespace transports_test
