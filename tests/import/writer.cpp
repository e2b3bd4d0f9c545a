// Writing network files, and the keys that imports need.
#include <coppice/formats/network_file.hpp>
#include <coppice/formats/network_writer.hpp>
#include <coppice/network/network.hpp>

#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "../network/refusal.hpp"

namespace writer_tests {

using namespace coppice;
using namespace std::chrono_literals;

TEST_CASE("lists fold in their own order") {
  for (const char* text : {"n[08-11,9,99-100].x2,login,7", "n[0-10]", "n[009-010,0011]", "a,b,c1",
                           "10.0.0.[9-12]", "r1n[1-2],r2n[1-2]", "n[3,2,1]", "n1,n"}) {
    CHECK(detail::fold_hosts(detail::expand_hostlist(text)) == text);
  }
  CHECK(detail::fold_ranks({0, 1, 2, 9, 5, 6}) == "0-2,9,5-6");
}

TEST_CASE("a written network reads back the same") {
  network_description given{.routing = routing::direct, .default_place = "b"};
  const cost_tables tables{.send{{{0, 5us}}},
                           .receive{{{1, 1ns}}},
                           .gap{{{0, 50us}, {1 << 16, 1'000'100ns}, {70'000, 1h}}}};
  given.places = {{.name = "q\"\\ é#/[x]",
                   .hosts = detail::expand_hostlist("r[1-30]n[01-02],it's\"\\"),
                   .latency = 0ns,
                   .port = rate{},
                   .startup = 1'234'567ns,
                   .uplink = {1'234'567'891},
                   .downlink = {0},
                   .tables = tables,
                   .gateway = "head:7400",
                   .slots = std::vector(61, 2),
                   .assumed = true},
                  {.name = "b", .ranks = {3, 0, 1}}};
  given.links = {{"b", given.places[0].name, 3500us, {999}, tables, true}};

  const network_description read = parse_network(write_network(given), "f");
  CHECK(read.routing == routing::direct);
  CHECK(read.default_place == "b");
  REQUIRE(read.places.size() == 2);
  const auto all_of = [](const place& p) {
    return std::tie(p.name, p.ranks, p.hosts, p.latency, p.port, p.startup, p.uplink, p.downlink,
                    p.tables, p.gateway, p.slots, p.assumed);
  };
  CHECK((all_of(read.places[0]) == all_of(given.places[0])));
  CHECK((all_of(read.places[1]) == all_of(given.places[1])));
  REQUIRE(read.links.size() == 1);
  const network_link& link = read.links[0];
  CHECK(link.to == given.places[0].name);
  CHECK(link.latency == 3500us);
  CHECK(link.bandwidth == rate{999});
  CHECK(link.tables == tables);
  CHECK(link.assumed);
}

TEST_CASE("what no file can hold is not written") {
  const auto cause = [](const place& only) {
    return refusal(errc::invalid_network, [&] { write_network({.places = {only}}); });
  };
  CHECK(cause({.name = "a\nb"}) == "cannot write name = \"a b\": it has a control character");
  CHECK(cause({.name = "\xFF"}).ends_with("is not UTF-8"));
  CHECK(cause({.name = "a", .hosts = {"x,y"}}).starts_with("cannot write hosts = \"x,y\""));
  CHECK(cause({.name = "a", .latency = -1ns}) == "cannot write a time of -1 ns");
}

TEST_CASE("hosts match in any case, with or without a domain, and else by default") {
  const network_description file = parse_network(R"(
    default_place = "rest"
    place = [{name = "a", hosts = "N1,n2.a.example,n3.a.example"},
             {name = "b", hosts = "n3.b.example"}, {name = "rest"}])",
                                                 "f");
  const std::vector<location> job{{"n1.A.example"}, {"n2"}, {"n3"}, {"n3.B.example"}, {"n4"}};
  const network net(file, job);
  std::string places;
  for (int rank = 0; rank < net.size(); ++rank) places += net.place_of(rank) + " ";
  CHECK(places == "a a rest b rest ");
}

}  // namespace writer_tests
