#include <coppice/detail/gateway/rendezvous_store.hpp>
#include <coppice/formats/network_file.hpp>
#include <coppice/gateway/gateway.hpp>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <poll.h>

#include <deque>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "../transports/tcp_job.hpp"

namespace coppice::detail::gateways {
namespace {

constexpr const char* gateway_test_key = "a key for one test";
constexpr const char* second_test_key = "another key for one test";

/// An embedded gateway at site "a", on a thread, and a loop for those who talk to it.
struct served_site {
  ~served_site() {
    service.stop();
    thread.join();
  }

  /// Bound but not listening, it keeps a port for the gateway.
  std::uint16_t reserve_port() const {
    const io::endpoint any(support::loopback, 0);
    io::set_option(holder.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    REQUIRE(::bind(holder.get(), any.data(), any.size()) == 0);
    return io::endpoint_of(holder.get()).port();
  }

  io::connection& dial() {
    return calls.emplace_back(context, io::endpoint(support::loopback, service.port()));
  }

  template <class Condition>
  void run_until(Condition done) {
    for (const instant deadline = clock::now() + seconds(60); !done();) {
      REQUIRE(clock::now() < deadline);
      loop.wait(clock::now() + milliseconds(5));
    }
  }

  /// The reply; its body is "closed" for a connection that ends without one.
  message ask(const message& question) {
    std::optional<message> reply;
    io::connection& call = dial();
    call.on_message = [&](io::message& heard) { reply = reply.value_or(unwrap(heard)); };
    call.on_end = [&](const error_code&) { reply = reply.value_or(message{.body = "closed"}); };
    say(call, question);
    run_until([&] { return reply.has_value(); });
    call.on_message = nullptr;
    call.on_end = nullptr;
    return reply.value_or(message{});
  }

  /// For those who dial from now on.
  void use_key(const char* key) { context = io::context(loop, {key}); }

  static identity rank(int number, const char* job = "job") {
    return {job, number, {.place = "a"}, seconds(60)};
  }

  io::event_loop loop;
  io::context context{loop, {gateway_test_key}};
  owned_descriptor holder = io::new_socket({support::loopback, 0});
  network_description net = parse_network(
      concat({"version = 1\nplace = [{ name = 'a', gateway = '127.0.0.1:", reserve_port(),
              "' }, { name = 'b', gateway = { inside = '127.0.0.1:1' } }]"}),
      "sites");
  coppice::gateway service{net, "a", {.key = gateway_test_key}};
  std::thread thread{[this] { service.run(); }};
  std::deque<io::connection> calls;
};

struct meeting_rank {
  meeting_rank(served_site& site, int rank)
      : link(site.context, site.net, served_site::rank(rank)) {
    link.on_post = [this](message& post) { table.hear(post); };
  }

  client link;
  rendezvous_store table{link};
};

TEST_CASE("a gateway puts a call through only between members of one job") {
  served_site site;
  const auto attach = [&](const char* job, std::uint64_t id, const char* place = "a") {
    return site.ask({.what = verb::attach, .job = job, .from = {place, id}, .to = {"a"}});
  };
  const auto call = [&](const char* job, std::uint64_t from, member_address to) {
    return site.ask({.what = verb::call, .job = job, .from = {"a", from}, .to = std::move(to)})
        .body;
  };
  REQUIRE(attach("one", 1).what == verb::welcome);
  REQUIRE(attach("other", 2).what == verb::welcome);
  CHECK(attach("other", 1).body == "knows another rank by that number");
  CHECK(attach("one", 3, "b").body.ends_with("does not serve \"b\""));
  CHECK(call("one", 1, {"a", 2}).ends_with("does not know that rank"));
  CHECK(call("other", 1, {"a", 2}).ends_with("does not know the caller"));
  CHECK(
      call("one", 1, {"127.0.0.1:22", 2}).ends_with("has no way to \"127.0.0.1:22\" in its file"));
  CHECK(site.ask({.what = verb::answer, .number = 5}).body == "closed");
  CHECK(site.ask({.what = verb::hello, .gateway = "x", .to = {"a"}}).what == verb::refusal);
  CHECK(site.ask({.what = verb::hello, .gateway = "b", .to = {"x"}}).body == "is that of \"a\"");
  CHECK(site.ask({.what = verb::attach, .body = std::string(9000, 'x')}).what == verb::refusal);
  const auto report = nlohmann::json::parse(site.service.status());
  CHECK(report["ranks"].size() == 2);
  CHECK(report["chains"] == 0);
}

TEST_CASE("a post stays inside its job") {
  served_site site;
  client sender(site.context, site.net, served_site::rank(1));
  client colleague(site.context, site.net, served_site::rank(0));
  client outsider(site.context, site.net, served_site::rank(0, "another job"));
  int delivered = 0;
  colleague.on_post = [&](message&) { ++delivered; };
  outsider.on_post = [](message&) { FAIL_CHECK("it crossed into another job"); };
  sender.post(subject::entries,
              std::vector<member_address>{{"a", outsider.id()}, {"a", colleague.id()}}, "");
  sender.post(subject::entries, std::vector<member_address>{{"a", first_rank}}, "");
  site.run_until([&] { return delivered == 2; });
  outsider.ask_for_confirmation();
  site.run_until([&] { return outsider.is_confirmed(); });
}

TEST_CASE("a team cannot reach another's job, though it knows its name and its ranks' numbers") {
  served_site site;
  site.service.reload(site.net, {{"ours", gateway_test_key}, {"theirs", second_test_key}});
  client ours(site.context, site.net, served_site::rank(0));
  ours.on_post = [](message&) { FAIL_CHECK("it crossed into another team"); };
  REQUIRE(site.ask({.what = verb::hello, .gateway = "b", .to = {"a"}}).what == verb::welcome);

  site.use_key(second_test_key);
  client theirs(site.context, site.net, served_site::rank(1));
  theirs.post(subject::knock, std::vector<member_address>{ours.address()}, "");
  theirs.post(subject::knock, std::vector<member_address>{{"a", first_rank}}, "");
  theirs.ask_for_confirmation();
  site.run_until([&] { return theirs.is_confirmed(); });
  message call{.what = verb::call, .job = "job", .from = theirs.address(), .to = ours.address()};
  CHECK(site.ask(call).body.ends_with("does not know that rank"));
  call.gateway = "b";
  CHECK(site.ask(call).body.ends_with("does not know that rank"));
  // In one team, each of these would take the place of a connection.
  CHECK(site.ask({.what = verb::hello, .gateway = "b", .to = {"a"}}).what == verb::welcome);
  CHECK(site.ask({.what = verb::attach, .job = "job", .from = ours.address(), .to = {"a"}}).what ==
        verb::welcome);
  ours.ask_for_confirmation();
  site.run_until([&] { return ours.is_confirmed(); });

  const auto report = nlohmann::json::parse(site.service.status("ours"));
  REQUIRE(report["ranks"].size() == 1);
  CHECK(report["ranks"][0]["state"] == "attached");
  CHECK(report.dump().find("theirs") == std::string::npos);
  CHECK(nlohmann::json::parse(site.service.status())["ranks"].size() == 3);
  CHECK(nlohmann::json::parse(site.service.status("nobody"))["ranks"].empty());
}

TEST_CASE("a key that was removed serves only the ranks that came with it") {
  served_site site;
  const auto attach = [&](std::uint64_t id) {
    return site.ask({.what = verb::attach, .job = "job", .from = {"a", id}, .to = {"a"}});
  };
  const auto removed_keys = [&] {
    return nlohmann::json::parse(site.service.status())["teams"][0]["removed_keys"].get<int>();
  };
  REQUIRE(attach(1).what == verb::welcome);
  site.service.reload(site.net, {{default_team, second_test_key}});
  site.service.reload(site.net);
  const std::string refused = "no longer takes this key (COPPICE_KEY)";
  CHECK(attach(2).body == refused);
  CHECK(site.ask({.what = verb::hello, .from = {"a", 1}, .to = {"a"}}).body == refused);
  CHECK(site.ask({.what = verb::call, .job = "job", .gateway = "b", .from = {"a", 1}}).body ==
        refused);
  CHECK(attach(1).what == verb::welcome);
  CHECK(removed_keys() == 1);
  say(site.calls.back(), {.what = verb::leave});
  site.run_until([&] { return removed_keys() == 0; });
  CHECK(attach(1).body == "closed");
  site.use_key(second_test_key);
  CHECK(attach(2).what == verb::welcome);
}

TEST_CASE("a key that moves to another team takes no rank of the first with it") {
  served_site site;
  REQUIRE(site.ask({.what = verb::attach, .from = {"a", 1}, .to = {"a"}}).what == verb::welcome);
  CHECK_THROWS_WITH_AS(
      site.service.reload(site.net, {{"x", gateway_test_key}, {"y", gateway_test_key}}),
      "teams \"x\" and \"y\" have the same key", error);
  CHECK(nlohmann::json::parse(site.service.status())["ranks"].size() == 1);
  site.service.reload(site.net, {{default_team, second_test_key}, {"x", gateway_test_key}});
  CHECK(nlohmann::json::parse(site.service.status())["ranks"].empty());
  REQUIRE(site.ask({.what = verb::attach, .from = {"a", 1}, .to = {"a"}}).what == verb::welcome);
  CHECK(nlohmann::json::parse(site.service.status("x"))["ranks"].size() == 1);
}

TEST_CASE("a team's name stays text in a label") {
  served_site site;
  site.service.reload(site.net, {{"a\"} 1\n\\\xff", gateway_test_key}});
  CHECK(site.service.metrics().find("\ncoppice_gateway_keys{place=\"a\",team="
                                    "\"a\\\"} 1\\n\\\\\xEF\xBF\xBD\"} 1\n") != std::string::npos);
}

TEST_CASE("a gateway survives messages in any order") {
  served_site site;
  std::mt19937 dice(1);
  const auto some_place = [&] { return std::array{"a", "a", "b", "a/x", ""}[dice() % 5]; };
  const auto some_message = [&](verb what) {
    return message{what,
                   dice() % 4 == 0,
                   static_cast<std::uint8_t>(dice() % 2),
                   dice() % 5,
                   "job",
                   dice() % 2 == 0 ? "" : some_place(),
                   {some_place(), dice() % 3},
                   {some_place(), dice() % 3},
                   std::vector<std::uint64_t>(dice() % 3, dice() % 3)};
  };
  for (int round = 0; round < 200; ++round) {
    constexpr std::array greetings{verb::attach, verb::lifeline, verb::hello, verb::call};
    message greeting = some_message(greetings[round % 4]);
    greeting.to.place = "a";
    io::connection& fresh = site.dial();
    bool settled = false;
    fresh.on_open = [&] { settled = true; };
    say(fresh, greeting);
    for (int i = 0; i < 4; ++i) say(fresh, some_message(static_cast<verb>(dice() % 12)));
    site.run_until([&] { return settled; });
    if (site.calls.size() > 16) site.calls.pop_front();
  }
  CHECK(site.ask({.what = verb::attach, .from = {"a", 9}, .to = {"a"}}).what == verb::welcome);
}

TEST_CASE("a meeting takes nothing from an earlier one of the same name") {
  served_site site;
  const auto meet = [&](meeting_rank& host, meeting_rank& guest, const std::string& word) {
    guest.table.set("join", word);
    site.run_until([&] { return guest.table.get("answer") || host.table.get("join"); });
    CHECK(host.table.get("join") == word);
    host.table.set("answer", word);
    site.run_until([&] { return guest.table.get("answer").has_value(); });
    CHECK(guest.table.get("answer") == word);
  };
  meeting_rank first_host(site, 0);
  meeting_rank first_guest(site, 1);
  meet(first_host, first_guest, "first");
  meeting_rank second_host(site, 0);
  first_guest.table.set("late", "knock");
  first_guest.link.ask_for_confirmation();
  site.run_until([&] { return first_guest.link.is_confirmed(); });
  meeting_rank second_guest(site, 1);
  meet(second_host, second_guest, "second");
}

TEST_CASE("a gateway can run in another event loop") {
  served_site site;
  site.service.stop();
  bool ready = false;
  io::connection& call = site.dial();
  call.on_message = [&](io::message& heard) { ready = unwrap(heard).what == verb::welcome; };
  say(call, {.what = verb::attach, .from = {"a", 1}, .to = {"a"}});
  while (!ready) {
    if (site.service.poll() || site.loop.poll()) continue;
    std::array both{pollfd{site.service.descriptor(), POLLIN, 0},
                    pollfd{site.loop.descriptor(), POLLIN, 0}};
    REQUIRE(::poll(both.data(), both.size(), 60'000) > 0);
  }
  CHECK_THROWS_WITH_AS(coppice::gateway(site.net, "a", {}),
                       doctest::Contains("cannot listen on 127.0.0.1"), error);
}

TEST_CASE("limits hold over any second, and chains take turns") {
  place_graph places(parse_network(R"(version = 1
      place = [{ name = "a", uplink_limit = "24 Mbit/s" }, { name = "b" }, { name = "c" }]
      link = [{ from = "a", to = "b", limit = "4 Mbit/s" }, { from = "a", to = "c" }])",
                                   "limits"));
  io::event_loop loop;
  throttle limits(loop, places);
  struct turn {
    instant at;
    int chain;
    double bytes;
  };
  std::vector<turn> turns;
  std::vector<std::shared_ptr<throttle::meter>> meters;
  for (int chain = 0; chain < 5; ++chain) {
    const auto meter = meters.emplace_back(std::make_shared<throttle::meter>());
    limits.add_leg(*meter, places.find("a"), places.find(chain < 2 ? "b" : "c"));
    meter->resume = [&, chain] {
      for (const auto& own = meters[chain]; limits.admits(own);) {
        turns.push_back({clock::now(), chain, static_cast<double>(own->portion)});
        throttle::charge(*own, own->portion);
      }
    };
  }
  for (const auto& meter : meters) meter->resume();
  while (turns.back().at < turns.front().at + milliseconds(1500)) loop.wait(instant::max());

  std::array<double, 5> totals{};
  double busiest_link = 0;
  double busiest_uplink = 0;
  for (const turn& first : turns) {
    totals[first.chain] += first.bytes;
    double link = 0;
    double uplink = 0;
    for (const turn& one : turns) {
      if (one.at < first.at || one.at > first.at + seconds(1)) continue;
      uplink += one.bytes;
      if (one.chain < 2) link += one.bytes;
    }
    busiest_link = std::max(busiest_link, link);
    busiest_uplink = std::max(busiest_uplink, uplink);
  }
  CHECK(busiest_link < 0.5e6 * 1.05);
  CHECK(busiest_uplink < 3e6 * 1.05);
  CHECK(totals[0] == doctest::Approx(totals[1]).epsilon(0.3));
  CHECK(totals[2] == doctest::Approx(totals[4]).epsilon(0.3));
}

TEST_CASE("a chain that waits for a limit follows a new network") {
  const auto places_of = [](const char* list) {
    return place_graph(parse_network(concat({"version = 1\nplace = [", list, "]"}), "limits"));
  };
  place_graph places = places_of("{ name = 'a', uplink_limit = '8 kbit/s' }, { name = 'b' }");
  io::event_loop loop;
  throttle limits(loop, places);
  const auto meter = std::make_shared<throttle::meter>();
  bool resumed = false;
  meter->resume = [&] { resumed = true; };
  limits.add_leg(*meter, places.find("a"), places.find("b"));
  throttle::charge(*meter, 1 << 30);
  REQUIRE(!limits.admits(meter));

  places = places_of("{ name = 'b' }, { name = 'c' }, { name = 'a', uplink_limit = '8 Mbit/s' }");
  limits.read_limits();
  limits.renew(*meter);
  CHECK(meter->portion == 10'000);
  for (const instant end = clock::now() + seconds(60); !resumed && clock::now() < end;)
    loop.wait(end);
  CHECK(resumed);
  CHECK(limits.admits(meter));

  places = places_of("{ name = 'a', uplink_limit = '8 Mbit/s' }");
  limits.read_limits();
  limits.renew(*meter);
  CHECK(meter->budgets.empty());
}

TEST_CASE("TCP through a gateway conforms, with one connection or with several") {
  served_site site;
  support::tcp_maker maker{gateway_test_key};
  maker.gateway = [&](const io::context& with) {
    return std::make_unique<client>(with, site.net, served_site::rank(1));
  };
  CHECK_NOTHROW(maker.check_conformance());
  maker.latency = milliseconds(1);
  CHECK_NOTHROW(maker.check_conformance());
  CHECK(nlohmann::json::parse(site.service.status())["bytes_forwarded"] > 1 << 20);
}

TEST_CASE("a call that stalls beyond the gateway is kept, and made again beside it") {
  served_site site;
  support::tcp_maker maker{gateway_test_key};
  const std::string job(longest_name,
                        'j');  // so that the call is longer than a handshake's packets
  maker.gateway = [&](const io::context& with) {
    return std::make_unique<client>(with, site.net, served_site::rank(1, job.c_str()));
  };
  const conformance::subject tested{std::ref(maker), support::is_readable, seconds(25)};
  conformance::job ranks{tested, 2};
  for (const int rank : {0, 1}) ranks.start(rank);
  const auto callers = [&] {
    std::vector<int> sockets = support::tcp_sockets();
    std::erase_if(sockets,
                  [&](int one) { return io::endpoint_of(one).port() == site.service.port(); });
    return sockets;
  };
  ranks.open(0, 1);
  const std::vector<int> before = callers();
  ranks.run(ranks.everyone, [&] { return callers() != before; }, {"the callee was not rung"});
  for (const int socket : callers()) {
    if (std::ranges::count(before, socket) == 0) support::set_deaf_above(socket, longest_name);
  }
  ranks.connect(0, 1);
  CHECK(nlohmann::json::parse(site.service.status())["chains"] == 2);
}

}  // namespace
}  // namespace coppice::detail::gateways
