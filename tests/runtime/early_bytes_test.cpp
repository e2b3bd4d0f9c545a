// What becomes of bytes that are ready before their receiver on the same host is.
#include <coppice/detail/model/assumed.hpp>

#include <doctest/doctest.h>

#include <vector>

#include "simulated_job.hpp"

namespace early_bytes_test {

using namespace coppice;
using namespace std::chrono_literals;
using support::dice;
using support::simulated_job;
using ints = std::vector<int>;

struct counter final : detail::traffic_observer {
  void received(int /*peer*/, std::size_t bytes) override { total += bytes; }
  std::size_t total = 0;
};

/// What rank 0 reads of an alltoall while it is still in the gather before, for which one is late.
std::size_t bytes_read_early(duration lateness) {
  dice roll(1);
  simulated_job job(detail::assumed_network({{"h", "m"}, {"h", "m"}, {"h", "m"}}), roll);
  job.longest_delay = 10us;
  job.postpones = true;
  counter early;
  REQUIRE(job.run([&](communicator& comm) {
    const ints mine(60'000, comm.rank());
    ints all(60'000);
    ints ranks(3);
    comm.alltoall(mine, all);
    job.serve(comm, 100ms);
    if (comm.rank() == 2) job.compute(lateness);
    if (comm.rank() == 0) backend_of(comm).observe(&early);
    comm.gather(ints{comm.rank()}, ranks, 0);
    backend_of(comm).observe(nullptr);
    comm.alltoall(mine, all);
    CHECK(all.back() == 2);
  }));
  return early.total;
}

TEST_CASE("bytes for the next collective may stay in their pipe, but not for long") {
  CHECK(bytes_read_early(5ms) < 1000);
  CHECK(bytes_read_early(50ms) > 80'000);
}

TEST_CASE("within a host, a long message waits for its receive rather than be copied aside") {
  dice roll(1);
  simulated_job job(detail::assumed_network({{"h", "m"}, {"h", "m"}}), roll);
  REQUIRE(job.run([&](communicator& comm) {
    ints data(100'000, comm.rank() == 0 ? 7 : 0);
    comm.barrier();
    if (comm.rank() == 0) return comm.send(data, 1);
    counter early;
    backend_of(comm).observe(&early);
    job.serve(comm, 100ms);
    backend_of(comm).observe(nullptr);
    CHECK(early.total < 1000);
    comm.receive(data, 0);
    CHECK(data == ints(100'000, 7));
  }));
}

TEST_CASE(
    "within a host, an exchange that fits the credit does not wait for a rank that computes") {
  dice roll(1);
  simulated_job job(detail::assumed_network({{"h", "m"}, {"h", "m"}}), roll);
  bool has_finished = false;
  REQUIRE(job.run([&](communicator& comm) {
    const ints mine(20'000, comm.rank());
    ints all(40'000);
    comm.barrier();
    job.serve(comm, 100ms);
    if (comm.rank() == 0) {
      comm.allgather(mine, all);
      has_finished = true;
    } else {
      request started = comm.iallgather(mine, all);
      job.compute(1s);
      CHECK(has_finished);
      started.wait();
    }
    CHECK(all.back() == 1);
  }));
}

}  // namespace early_bytes_test
