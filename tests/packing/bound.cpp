#include <coppice/detail/packing/bound.hpp>
#include <coppice/network/network.hpp>

#include "../algorithms/support.hpp"

namespace {

using namespace coppice;
using namespace std::chrono_literals;
using enum collective;

constexpr rate megabytes(std::uint64_t per_second) { return {per_second * 8'000'000}; }

/// Places s0, s1 and so on, with ports that never bind.
network_description sites(int count, int ranks_each, const std::string& prefix = "s") {
  network_description result;
  for (int s = 0; s < count; ++s) {
    result.places.push_back({.name = prefix + std::to_string(s), .port = megabytes(1'000'000)});
    for (int i = 0; i < ranks_each; ++i) result.places.back().ranks.push_back(s * ranks_each + i);
  }
  return result;
}

/// Links of 1 MB/s and 10 ms.
network_description full_mesh(int count, int ranks_each) {
  network_description result = sites(count, ranks_each);
  for (int a = 0; a < count; ++a) {
    for (int b = 0; b < a; ++b) {
      result.links.push_back({result.places[a].name, result.places[b].name, 10ms, megabytes(1)});
    }
  }
  return result;
}

detail::time_bound bound(const network& net, collective kind, std::uint64_t bytes = 1'000'000,
                         int root = 0) {
  return detail::bound_of(topology_of(net), kind, bytes, root);
}

/// For a megabyte. The bound may be a little low, but never high.
void check_bound(const network& net, collective kind, double seconds, const std::string& limit) {
  const detail::time_bound found = bound(net, kind);
  INFO(name_of(kind), ": ", found.limit);
  CHECK(detail::seconds(found.time) <= seconds * (1 + 1e-9));
  CHECK(detail::seconds(found.time) >= seconds * 0.998);
  CHECK(found.limit.find(limit) != std::string::npos);
}

TEST_CASE("bounds on an even mesh") {
  const network net(full_mesh(4, 2));
  for (const collective kind : {broadcast, reduce}) check_bound(net, kind, 1.0 / 3, "and 2 more");
  for (const collective kind : {scatter, gather, allgather, reduce_scatter}) {
    check_bound(net, kind, 0.25, "link ");
  }
  check_bound(net, alltoall, 0.5, "link ");
  check_bound(net, allreduce, 0.5, "all capacity between sites");
  check_bound(net, barrier, 0.01, "latency from s0 to s1");
  CHECK(bound(net, broadcast, 8).time == 10ms);
  CHECK(bound(net, broadcast, 3).transfer == 1us);
  CHECK(bound(net, broadcast, 0).time == 0ns);
  CHECK(bound(net, send_receive).time == 0ns);
}

TEST_CASE("bounds let any site relay") {
  network_description line = full_mesh(3, 1);
  line.links[1] = {"s0", "s2", 50ms, megabytes(3)};
  const network net(line);
  CHECK(bound(net, broadcast).latency == 20ms);
  CHECK(bound(net, broadcast, 8, 1).latency == 10ms);
  check_bound(net, broadcast, 0.5, "-> s1 and 1 more");
}

TEST_CASE("bounds from uplinks and downlinks") {
  network_description uneven = sites(3, 1);
  uneven.places[0].uplink = megabytes(4);
  uneven.places[1].uplink = uneven.places[2].uplink = megabytes(1);
  check_bound(network(uneven), broadcast, 1.0 / 3, "uplink of s0 and 2 more");
  check_bound(network(uneven), reduce, 1, "uplink of s");
  check_bound(network(uneven), scatter, 1.0 / 6, "uplink of s0");
  uneven.places[2].downlink = megabytes(1);
  check_bound(network(uneven), broadcast, 1, "downlink of s2");
}

TEST_CASE("an allreduce is no faster than a reduce to any site") {
  // s0 and s1 have no link, so all that either holds must pass the downlink of s2.
  network_description star = sites(3, 1);
  star.routing = routing::direct;
  star.links = {{"s0", "s2"}, {"s1", "s2"}};
  star.places[2].downlink = megabytes(1);
  check_bound(network(star), allreduce, 2, "downlink of s2");
}

TEST_CASE("bounds from ports, with several ranks on a host") {
  network_description cluster = sites(1, 8);
  cluster.places[0].port = megabytes(1);
  cluster.places[0].latency = 50us;
  const network net(cluster, 2);
  for (const collective kind : {broadcast, reduce}) check_bound(net, kind, 1, "port ");
  for (const collective kind : {scatter, gather, allgather, reduce_scatter}) {
    check_bound(net, kind, 0.75, "port ");
  }
  check_bound(net, alltoall, 1.5, "port ");
  check_bound(net, allreduce, 1.5, "all ports");
  CHECK(bound(net, barrier).time == 50us);
  CHECK(bound(network(cluster, 8), allreduce).time == 0ns);
}

TEST_CASE("bounds on very many places") {
  network_description racks = sites(80, 1, "a/");
  for (int i = 40; i < 80; ++i) racks.places[i].name[0] = 'b';
  racks.links.push_back({"a", "b", 5ms, megabytes(2)});
  check_bound(network(racks), broadcast, 0.5, "link a -> b");
  CHECK(bound(network(racks), barrier).time == 5ms);
  racks.links.push_back({"a/1", "b/41", 1ms, megabytes(2)});
  CHECK(bound(network(racks), broadcast).time <= 250ms);
  CHECK(bound(network(racks), barrier).time <= 1ms);

  for (const int count : {70, 300}) {
    network_description many = sites(count, 1);
    many.places[7].downlink = megabytes(1);
    check_bound(network(many), broadcast, 1, "downlink of s7");
  }
}

TEST_CASE("a bound needs routes and a root") {
  network_description apart = sites(2, 1);
  apart.routing = routing::direct;
  algorithm_tests::check_fails(errc::invalid_network, "from s0 to s1",
                               [&] { bound(network(apart), broadcast); });
  algorithm_tests::check_fails(errc::invalid_argument, "root 2",
                               [&] { bound(network(apart), gather, 8, 2); });
}

}  // namespace
