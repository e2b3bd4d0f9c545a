// Gateways and limits: in the file, and in the model.
#include <coppice/detail/model/gateways.hpp>
#include <coppice/detail/model/reach.hpp>
#include <coppice/detail/model/restate.hpp>
#include <coppice/detail/packing/bound.hpp>
#include <coppice/detail/survey/rules.hpp>
#include <coppice/formats/network_file.hpp>
#include <coppice/formats/network_writer.hpp>

#include <doctest/doctest.h>

#include <string>

#include "refusal.hpp"

namespace gateway_model_tests {

using namespace coppice;
using namespace coppice::detail;
using doctest::Contains;

template <class Action>
doctest::String complaint_of(Action action) {
  return refusal(errc::invalid_network, action).c_str();
}

constexpr const char* four_sites = R"(
place = [
  {name = "a", ranks = "0-1", gateway = {inside = "10.0.0.1:7000", port = "80 Mbit/s"}},
  {name = "b", ranks = "2-3", gateway = {inside = "[fd00::1]:7001"}, limit = "30 Mbit/s"},
  {name = "far", ranks = 4, gateway = "far.example:7400"},
  {name = "near", ranks = 5, uplink = "1 Gbit/s", uplink_limit = "50 Mbit/s", gateway = {address = "near.example:443", inside = "head:7400", listen = ":7402"}},
]
link = [
  {from = "a", to = "b", latency = "1 ms", bandwidth = "1 Gbit/s"},
  {from = "a", to = "far", latency = "9 ms", bandwidth = "1 Gbit/s"},
  {from = "b", to = "far", latency = "2 ms", bandwidth = "1 Gbit/s"},
  {from = "a", to = "near", latency = "5 ms", bandwidth = "100 Mbit/s", limit = "60 Mbit/s"},
  {from = "b", to = "near", latency = "5 ms", bandwidth = "1 Gbit/s"},
  {from = "far", to = "near", latency = "20 ms", bandwidth = "1 Gbit/s"},
])";

TEST_CASE("an address splits into its host and port") {
  CHECK(split_address("head.example:443") == host_and_port{"head.example", 443});
  CHECK(split_address("[fe80::1%eth0]:65535") == host_and_port{"fe80::1%eth0", 65535});
  CHECK(split_address("[::1]") == host_and_port{"::1", 7400});
  CHECK(split_address("head") == host_and_port{"head", 7400});
  CHECK(split_address(":1") == host_and_port{"", 1});
  for (const char* bad : {"h:", "h:0", "h:65536", "h:-1", "h:4294967297", "::1", "fd00::1:7400",
                          "[::1", "[::1]7400", "tcp://h:1", "a b:1", "h:http"}) {
    CHECK_MESSAGE(!split_address(bad), bad);
  }
}

TEST_CASE("gateways and limits are read, and written back") {
  network_description read = parse_network(four_sites, "f");
  SUBCASE("as given") {}
  SUBCASE("written") { read = parse_network(write_network(read), "f"); }
  CHECK(only_dials_out(read.places[0]));
  CHECK_FALSE(addresses_of(read.places[0]).outside);
  CHECK(addresses_of(read.places[0]).listen == host_and_port{"", 7000});
  CHECK(read.places[0].gateway_port == rate{80'000'000});
  CHECK(addresses_of(read.places[1]).inside == host_and_port{"fd00::1", 7001});
  CHECK(read.places[1].uplink_limit == rate{30'000'000});
  CHECK(addresses_of(read.places[2]).inside == host_and_port{"far.example", 7400});
  CHECK(addresses_of(read.places[3]).outside == host_and_port{"near.example", 443});
  CHECK(addresses_of(read.places[3]).listen == host_and_port{"", 7402});
  CHECK(read.places[3].uplink_limit == rate{50'000'000});
  CHECK(read.links[3].limit == rate{60'000'000});
  CHECK(read.links[3].bandwidth == rate{100'000'000});
}

TEST_CASE("a mistake in a gateway or a limit has its line and cause") {
  const auto cause = [](const std::string& lines) {
    return complaint_of([&] { parse_network("[[place]]\n" + lines, "f"); });
  };
  const auto in_site = [&](const std::string& line) { return cause("name = 'a'\n" + line); };
  CHECK(in_site("gateway = {}") == Contains("line 3: gateway = {...} needs an address"));
  CHECK(in_site("gateway.adress = 'h:1'") == Contains("line 3: unknown key \"adress\""));
  CHECK(in_site("gateway.address = ':1'") == Contains("address = \":1\" must be like"));
  CHECK(in_site("gateway = {address = 'h', port = 7400}") == Contains("a TCP port goes in"));
  CHECK(in_site("limit = '0 Mbps'") == Contains("would let nothing pass"));
  CHECK(in_site("limit = '1 Mbps'\nuplink_limit = '2 Mbps'") == Contains("use one"));
  CHECK(cause("name = 'a/b'\ngateway.inside = 'h:1'") == Contains("belongs to a site"));
}

TEST_CASE("a gateway in plain text is checked only when it is used") {
  const place site = parse_network("[[place]]\nname = 'a'\ngateway = 'to do'", "f").places[0];
  CHECK(complaint_of([&] { addresses_of(site); }) == Contains(R"("to do" of the gateway of "a")"));
}

TEST_CASE("sites that only dial out relay through the nearest that can be dialled") {
  network_description file = parse_network(four_sites, "f");
  const auto relay = [&](const char* a, const char* b) {
    place_graph places(file);
    const int id = relay_between(places, places.find(a), places.find(b));
    return id < 0 ? "none" : places.nodes()[id].name;
  };
  CHECK(relay("a", "b") == "near");
  CHECK(relay("b", "a") == "near");
  CHECK(relay("a", "far") == "none");
  file.links[1].latency = std::chrono::milliseconds(8);
  CHECK(relay("a", "b") == "far");
  file.places[2].gateway = file.places[3].gateway = "";
  CHECK(complaint_of([&] { relay("a", "b"); }) ==
        Contains(R"(neither "a" nor "b" can be dialled)"));
}

std::string route_of(const network& net, int from, int to) {
  const topology& model = topology_of(net);
  std::string names;
  for (const int id : model.route_between(from, to).between->resources) {
    names += model.name_of(model.resources()[id]) + "; ";
  }
  return names;
}

TEST_CASE("routes pass gateways and relays, and limits cap them") {
  const network_description file = parse_network(four_sites, "f");
  const network net(file);
  CHECK(route_of(net, 0, 1).empty());
  CHECK(route_of(net, 0, 4) == "gateway of a; link a -> far; gateway of far; ");
  CHECK(route_of(net, 2, 0) ==
        "gateway of b; uplink of b; link b -> near; gateway of near; uplink of near; "
        "link near -> a; gateway of a; ");
  CHECK(net.latency(0, 2) == std::chrono::milliseconds(10));
  CHECK(net.bandwidth(0, 4) == rate{80'000'000});
  CHECK(net.bandwidth(0, 5) == rate{60'000'000});
  CHECK(net.bandwidth(0, 2) == rate{50'000'000});
  CHECK(net.bandwidth(2, 0) == rate{30'000'000});
  CHECK(network(restate(topology_of(net)), locations_in(topology_of(net))).bandwidth(0, 2) ==
        rate{50'000'000});

  const network wires(physical(file));
  CHECK(route_of(wires, 0, 2) == "link a -> b; ");
  CHECK(wires.bandwidth(0, 5) == rate{100'000'000});
}

TEST_CASE("a gateway's port bounds what enters and leaves together") {
  const network net(parse_network(R"(place = [
      {name = "a", ranks = "0-1", gateway = {address = "a:1", port = "80 Mbit/s"}},
      {name = "b", ranks = "2-3", gateway = "b:1"}])",
                                  "f"));
  const auto seconds_for = [&](collective kind) {
    return seconds(bound_of(topology_of(net), kind, 10'000'000, 0).time);
  };
  CHECK(seconds_for(collective::broadcast) == doctest::Approx(1));
  CHECK(seconds_for(collective::allreduce) == doctest::Approx(2));
}

TEST_CASE("sites that need a relay and have none are refused by name") {
  const network_description file = parse_network(R"(place = [
      {name = "a", ranks = 0, gateway.inside = "h:1"},
      {name = "b", ranks = 1, gateway.inside = "h:1"}])",
                                                 "f");
  CHECK_FALSE(network(file).reaches(0, 1));
  CHECK(complaint_of([&] { check_reach(file); }) == Contains(R"(neither "a" nor "b")"));
}

TEST_CASE("what is measured keeps the gateways and limits") {
  network_description file = parse_network(four_sites, "f");
  const network given(file);
  const network_description bare = physical(restate(topology_of(given)));
  const network kept(with_rules_of(topology_of(given), bare), locations_in(topology_of(given)));
  for (int pair = 0; pair < 36; ++pair) {
    CHECK(route_of(kept, pair / 6, pair % 6) == route_of(given, pair / 6, pair % 6));
    CHECK(kept.bandwidth(pair / 6, pair % 6) == given.bandwidth(pair / 6, pair % 6));
  }
  CHECK_NOTHROW(refuse_shared_limits(topology_of(given)));
  file.links[1].bandwidth = rate{0};
  file.links[0].limit = rate{1000};
  CHECK(refusal(errc::unsupported, [&] {
          refuse_shared_limits(topology_of(network(file)));
        }).starts_with("measuring would lose the limit of link a -> b"));
}

}  // namespace gateway_model_tests
