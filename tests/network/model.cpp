// Units, P-LogP tables, inheritance, placement and routes.
#include <coppice/formats/network_file.hpp>
#include <coppice/network/network.hpp>
#include <coppice/network/plogp.hpp>
#include <coppice/units.hpp>

#include <doctest/doctest.h>

#include <limits>
#include <string>
#include <vector>

#include "refusal.hpp"

namespace {

using namespace coppice;
using namespace std::chrono_literals;
using names = std::vector<std::string>;

constexpr std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
constexpr rate mbit(std::uint64_t count) { return {count * 1'000'000}; }

network_description described(const std::string& text) { return parse_network(text, "f"); }

/// The resources that a message occupies between its two ports.
names crossed(const network& net, int from, int to) {
  const detail::topology& model = topology_of(net);
  names out;
  for (const int id : model.route_between(from, to).between->resources) {
    out.push_back(model.name_of(model.resources()[id]));
  }
  return out;
}

/// Sites a to d, with ranks 0 to 3.
network four_sites(const std::string& rest) {
  return network(described(
      "place = [{name='a', ranks=0}, {name='b', ranks=1}, {name='c', ranks=2}, {name='d', ranks=3}]"
      "\n" +
      rest));
}

TEST_CASE("transfer times round to the nearest nanosecond, and saturate") {
  CHECK(transfer_time(1'000'000, mbit(8)) == 1s);
  CHECK(transfer_time(74, mbit(400'000)) == 1ns);
  CHECK(transfer_time(75, mbit(400'000)) == 2ns);
  CHECK(transfer_time(50'000'000'000'000, mbit(400'000)) == 1000s);
  CHECK(transfer_time(most, rate{}) == 0s);
  CHECK(transfer_time(most, rate{1}) == forever);
  CHECK(transfer_time(0, rate{0}) == forever);
  CHECK(detail::add(forever, forever) == forever);
  CHECK(detail::times(most, forever) == forever);
  CHECK(detail::mul_div(most, most, most) == most);
  CHECK(detail::mul_div(most, 3, 2) == most);
  CHECK(detail::ceil_div(most, 2) == most / 2 + 1);
  CHECK(detail::bytes_in(100ms, mbit(1000)) == 12'500'000);
}

TEST_CASE("a cost table is level, then linear, then extended") {
  const cost_table table{{{100, 10us}, {200, 30us}, {400, 40us}}};
  CHECK(table(0) == 10us);
  CHECK(table(150) == 20us);
  CHECK(table(200) == 30us);
  CHECK(table(300) == 35us);
  CHECK(table(800) == 60us);
  CHECK(table(most) == forever);
  CHECK(cost_table{}(8) == 0s);
  CHECK(cost_table{{{8, 1us}}}(most) == 1us);
  CHECK(cost_table{{{0, 2us}, {10, 1us}}}(most) == 0s);
}

TEST_CASE("port, latency and startup are inherited, and limits are not") {
  const network net(described(R"(place = [
    {name='a/x/1', ranks='0-1'},
    {name='a', port='100 Mbit/s', latency='7 us', startup='3 us', uplink='1 Mbit/s'},
    {name='a/y', ranks='2-3', port='200 Mbit/s', latency='2 us'},
    {name='b', ranks='4-5'}])"));
  const detail::topology& model = topology_of(net);
  CHECK(net.bandwidth(0, 1) == mbit(100));
  CHECK(net.latency(0, 1) == 7us);
  CHECK(net.bandwidth(2, 3) == mbit(200));
  CHECK(net.latency(2, 3) == 2us);
  CHECK(net.bandwidth(2, 0) == mbit(100));
  CHECK(net.bandwidth(4, 5) == detail::default_port);
  CHECK(crossed(net, 0, 4) == names{"uplink of a"});

  const detail::overheads given = model.overheads_of(2, model.route_between(2, 4), 8);
  CHECK(given.send == 3us);
  CHECK(given.receive == 0us);  // a start-up is the whole cost of a message
  CHECK(given.framing == 0);
  CHECK(model.overheads_of(4, model.route_between(4, 2), 8).send == detail::default_send_overhead);
}

TEST_CASE("a rank's place is its own choice, else by rank, else by host") {
  const network_description places =
      described("place = [{name='a', ranks='0-1'}, {name='b', hosts='n[1-2]'}, {name='c'}]");
  const std::vector<location> job{
      {.host = "n1", .place = "c"}, {.host = "n1"}, {.host = "n1"}, {.host = "n2.example"}};
  const network net(places, job);
  CHECK(names{net.place_of(0), net.place_of(1), net.place_of(2), net.place_of(3)} ==
        names{"c", "a", "b", "b"});

  const auto cause = [&](const location& third) {
    return refusal(errc::invalid_network,
                   [&] { return network(places, std::vector{job[0], job[1], third}); });
  };
  CHECK(cause({.host = "n3"}) ==
        "f: no place lists rank 2 or its host \"n3\"; name its place in COPPICE_PLACE");
  CHECK(cause({.place = "d"}) == "f: rank 2 is in the unknown place \"d\"");
}

TEST_CASE("the inner of two places that list a rank has it") {
  for (const char* text : {"place = [{name='a', ranks='0-1'}, {name='a/x', ranks=1}]",
                           "place = [{name='a/x', ranks=1}, {name='a', ranks='0-1'}]"}) {
    const network net(described(text));
    CHECK(names{net.place_of(0), net.place_of(1)} == names{"a", "a/x"});
    CHECK(topology_of(net).site_of(1) == topology_of(net).place_of(0));
    CHECK(topology_of(net).path_of(1).size() == 3);
  }
}

TEST_CASE("ranks share a host only if its name and machine match") {
  const std::vector<location> job{{"n", "boot1"}, {"n", "boot1"}, {"n", "boot2"}};
  const network net(described("place = [{name='a', hosts='n', latency='9 us'}]"), job);
  CHECK(topology_of(net).hosts().size() == 2);
  CHECK(net.latency(0, 1) == 0us);
  CHECK(net.bandwidth(0, 1) > detail::default_port);
  CHECK(net.latency(0, 2) == 9us);
}

TEST_CASE("offline, a job fills the description") {
  const network_description places = described(
      "place = [{name='a', hosts='n[1-2]'}, {name='b', ranks='1,4'}, "
      "{name='c', ranks='2-3', hosts='m'}]");
  const auto hosts = [](const network& net) {
    names out;
    for (int rank = 0; rank < net.size(); ++rank) out.push_back(net.host_of(rank));
    return out;
  };
  CHECK(hosts(network(places)) == names{"n1", "b-0", "m", "m", "b-1", "n2"});
  CHECK(hosts(network(places, 2)) == names{"n1", "b-0", "m", "m", "b-0", "n1", "n2", "n2"});

  const auto cause = [](const char* text) {
    return refusal(errc::invalid_network, [&] { return network(described(text)); });
  };
  CHECK(cause("place = [{name='a', ranks='0,2'}]") == "f: no place lists rank 1");
  CHECK(cause("place = [{name='a'}]") == "f: no place has ranks or hosts");
  CHECK(refusal(errc::invalid_argument, [&] { return network(places, 0); }) ==
        "a host cannot have 0 ranks");
  CHECK(refusal(errc::invalid_argument, [&] { return network(places).latency(0, 6); }) ==
        "rank 6 is not among 6 ranks");
}

TEST_CASE("a message occupies the uplinks, links and downlinks on its way, in order") {
  const network net(described(R"(place = [
      {name='a', uplink='50 Mbit/s', downlink='1 Mbit/s', latency='30 us'},
      {name='a/1', ranks=0, uplink='60 Mbit/s', latency='1 us'},
      {name='a/2', ranks=1, downlink='70 Mbit/s', latency='1 us'},
      {name='b', downlink='40 Mbit/s'},
      {name='b/1', ranks=2, downlink='80 Mbit/s'}]
    link = [{from='a', to='b', latency='5 ms', bandwidth='90 Mbit/s'}])"));
  CHECK(crossed(net, 0, 2) ==
        names{"uplink of a/1", "uplink of a", "link a -> b", "downlink of b", "downlink of b/1"});
  CHECK(net.bandwidth(0, 2) == mbit(40));
  CHECK(net.latency(0, 2) == 5ms);  // a link's latency is end to end
  CHECK(crossed(net, 0, 1) == names{"uplink of a/1", "downlink of a/2"});
  CHECK(net.latency(0, 1) == 30us);
}

TEST_CASE("a link serves both directions, unless the reverse has its own entry") {
  const network net = four_sites(R"(link = [
    {from='a', to='b', bandwidth='1 Mbit/s'},
    {from='c', to='d', bandwidth='2 Mbit/s'}, {from='d', to='c', latency='1 ms'}])");
  CHECK(crossed(net, 1, 0) == names{"link b -> a"});
  CHECK(net.bandwidth(1, 0) == mbit(1));
  CHECK(net.bandwidth(2, 3) == mbit(2));
  CHECK(net.bandwidth(3, 2) == detail::default_port);
}

TEST_CASE("a pair uses the most specific link, though another way is quicker") {
  const network net(described(R"(
    place = [{name='a/1', ranks=0}, {name='a/2', ranks=1}, {name='b/1', ranks=2}, {name='b/2', ranks=3}]
    link = [{from='a', to='b', latency='1 ms'}, {from='a/1', to='b', latency='2 ms'},
            {from='a/1', to='b/1', latency='3 ms'}, {from='a/1', to='a/2', latency='4 ms'}])"));
  CHECK(net.latency(1, 3) == 1ms);
  CHECK(net.latency(0, 3) == 2ms);
  CHECK(net.latency(0, 2) == 3ms);
  CHECK(net.latency(2, 0) == 3ms);
  CHECK(net.latency(1, 0) == 4ms);
}

TEST_CASE("with no link of its own, a pair takes the path of least latency") {
  const auto path = [](const std::string& links) {
    return crossed(four_sites("link = [" + links + "]"), 0, 3);
  };
  const std::string via_b =
      "{from='a', to='b', latency='1 ms'}, {from='b', to='d', latency='3 ms'},";
  const std::string via_c =
      "{from='a', to='c', latency='2 ms'}, {from='c', to='d', latency='2 ms'},";
  const names through_b{"link a -> b", "link b -> d"};
  CHECK(four_sites("link = [" + via_b + "]").latency(0, 3) == 4ms);
  CHECK(path(via_b + "{from='b', to='c'}, {from='c', to='d', latency='2 ms'}").size() == 3);
  SUBCASE("ties go to fewer hops") {
    CHECK(path("{from='b', to='c'}, {from='c', to='d', latency='3 ms'}," + via_b) == through_b);
  }
  SUBCASE("and then to file order") {
    CHECK(path(via_b + via_c) == through_b);
    CHECK(path(via_c + via_b) == names{"link a -> c", "link c -> d"});
  }
}

TEST_CASE("sites that no links join meet in an unlimited core") {
  const network net = four_sites("link = [{from='a', to='b', bandwidth='1 Mbit/s'}]");
  CHECK(net.reaches(0, 2));
  CHECK(crossed(net, 0, 2).empty());
}

TEST_CASE("a rate of zero closes one direction") {
  const std::string one_way = "link = [{from='a', to='b', bandwidth='0 bit/s'}, {from='b', to='a'}";
  const network closed = four_sites(one_way + "]");
  CHECK_FALSE(closed.reaches(0, 1));
  CHECK(closed.latency(0, 1) == forever);
  CHECK(closed.bandwidth(0, 1) == rate{0});
  CHECK(closed.reaches(1, 0));
  CHECK(crossed(four_sites(one_way + ", {from='a', to='c'}, {from='c', to='b'}]"), 0, 1) ==
        names{"link a -> c", "link c -> b"});

  const network mute(
      described("place = [{name='a', ranks=0, uplink='0 bit/s'}, {name='b', ranks=1}]"));
  CHECK_FALSE(mute.reaches(0, 1));
  CHECK(mute.reaches(1, 0));
}

TEST_CASE("with direct routing, sites reach only those that they have a link to") {
  const network net(described(R"(routing = 'direct'
    place = [{name='a/1', ranks=0}, {name='a/2', ranks=1}, {name='b', ranks=2},
             {name='c', ranks=3}, {name='d', ranks=4}]
    link = [{from='a', to='b'}, {from='b', to='c'}])"));
  CHECK(net.reaches(0, 1));
  CHECK(net.reaches(0, 2));
  CHECK(net.reaches(3, 2));
  CHECK_FALSE(net.reaches(0, 3));
  CHECK_FALSE(net.reaches(0, 4));
}

TEST_CASE("latencies along a path saturate") {
  const network net = four_sites(R"(link = [{from='a', to='b', latency='1e9 s'},
    {from='b', to='c', latency='1e9 s'}, {from='c', to='d', latency='1e9 s'}])");
  CHECK(net.latency(0, 1) == 1'000'000'000s);
  CHECK(net.latency(0, 3) == forever);
}

TEST_CASE("measured tables set the gap, the rate and the overheads") {
  const network net = four_sites(R"([[link]]
    from = 'a'
    to = 'b'
    send_overhead = [[0, '5 us'], [1000, '7 us']]
    gap = [[0, '50 us'], [1000, '1050 us']])");
  const detail::topology& model = topology_of(net);
  const detail::route way = model.route_between(1, 0);
  CHECK(model.gap(way, 500) == 550us);
  CHECK(net.bandwidth(1, 0) == mbit(8));
  CHECK(model.overheads_of(1, way, 500).send == 6us);
  CHECK(model.overheads_of(1, way, 500).within_gap);
}

}  // namespace
