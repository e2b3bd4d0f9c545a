#include <coppice/detail/model/assumed.hpp>
#include <coppice/detail/mux/routes.hpp>

#include <doctest/doctest.h>

#include <string>
#include <vector>

namespace routes_test {

using namespace coppice;
using detail::transport_kind;

/// Ranks 0, 1 and 3 share a host, but 3 is in another site.
struct job {
  std::vector<location> ranks{{"h0", "m0", "a"},
                              {"h0", "m0", "a/rack"},
                              {"h1", "m1", "a"},
                              {"h0", "m0", "b"},
                              {"h2", "m2", "b"}};
  std::vector<detail::capabilities> offers{ranks.size(), {.shm_address = "somewhere"}};
  network net = detail::assumed_network(ranks);
  detail::router router{net, ranks, offers};

  std::string from(int rank) const {
    std::string names;
    for (int peer = 0; peer < net.size(); ++peer) {
      const transport_kind kind = router.between(rank, peer).kind;
      CHECK(kind == router.between(peer, rank).kind);
      names += peer == rank ? "- " : std::string(name_of(kind)) + " ";
    }
    return names;
  }

  bool loads_fabric(int rank) const {
    return router.sites_with_fabric()[topology_of(net).site_of(rank)];
  }
};

TEST_CASE_FIXTURE(job, "auto takes shared memory on a host, RDMA in a site, and otherwise TCP") {
  CHECK(from(0) == "- shm tcp tcp tcp ");
  for (detail::capabilities& each : offers) each.fabric = transport_kind::ofi;
  CHECK(from(0) == "- shm ofi tcp tcp ");
  CHECK(from(3) == "tcp tcp tcp - ofi ");
  offers[2].fabric = transport_kind::ucx;
  offers[1].user = 7;
  CHECK(from(0) == "- tcp tcp tcp tcp ");
}

TEST_CASE_FIXTURE(job, "a fabric is loaded only where two hosts of a site have RDMA") {
  for (const int rank : {0, 1, 4}) offers[rank].has_rdma = true;
  CHECK_FALSE(loads_fabric(0));
  CHECK_FALSE(loads_fabric(4));
  offers[2].has_rdma = true;
  CHECK(loads_fabric(0));
  CHECK_FALSE(loads_fabric(4));
}

TEST_CASE_FIXTURE(job, "each site may force its own transport, which then serves a host too") {
  for (const int rank : {0, 1, 2}) offers[rank].wish = offers[rank].fabric = transport_kind::ucx;
  for (const int rank : {3, 4}) offers[rank].wish = transport_kind::tcp;
  CHECK_NOTHROW(router.check_wishes());
  CHECK(loads_fabric(0));
  CHECK(from(0) == "- ucx ucx tcp tcp ");
  offers[2].obstacle = "no cable";
  CHECK_THROWS_WITH(router.check_wishes(),
                    "COPPICE_TRANSPORT=ucx: rank 2 (host h1) cannot use it: no cable");
}

TEST_CASE_FIXTURE(job, "shared memory cannot be forced on a site of two hosts") {
  for (detail::capabilities& each : offers) each.wish = transport_kind::shm;
  CHECK_THROWS_WITH(
      router.check_wishes(),
      "COPPICE_TRANSPORT=shm: rank 2 (host h1) is in the site of rank 0, but has another host");
}

}  // namespace routes_test
