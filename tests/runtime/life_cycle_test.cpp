// Requests, callbacks and closing, in simulated time.
#include <doctest/doctest.h>

#include <numeric>
#include <optional>

#include "checked_job.hpp"

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;

TEST_CASE("a callback may close or destroy its communicator, also while that is closing") {
  for (const int how : {0, 1, 2}) {
    dice roll(1);
    simulated_job job(flat_network(2), roll);
    int called = 0;
    REQUIRE(job.run([&](communicator& given) {
      std::optional<communicator> comm(std::move(given));
      if (comm->rank() == 1) return job.compute(1s), comm->barrier();
      request pending = comm->ibarrier();
      pending.then([&](std::error_code code) {
        CHECK_FALSE(code);
        ++called;
        how == 2 ? comm.reset() : comm->close(code);
      });
      how == 1 ? pending.wait() : comm->close();
    }));
    CHECK(called == 1);
  }
}

TEST_CASE("close waits for the calls that callbacks start, and later ones are refused") {
  dice roll(1);
  simulated_job job(flat_network(3), roll);
  REQUIRE(job.run([&](communicator& comm) {
    int rounds = 0;
    std::function<void(std::error_code)> next = [&](std::error_code code) {
      CHECK_FALSE(code);
      if (++rounds < 5) comm.ibarrier().then(next);
    };
    next({});
    comm.close();
    CHECK(rounds == 5);
    CHECK(code_of([&] { comm.ibarrier().wait(); }) == errc::closed);
  }));
}

TEST_CASE("a rank that only starts calls answers its peers") {
  dice roll(1);
  simulated_job job(flat_network(2), roll, {{.timeout = 1s}});
  REQUIRE(job.run([&](communicator& comm) {
    std::vector<int> sums(100, 1);
    std::vector<request> pending;
    for (int& sum : sums) {
      pending.push_back(comm.iallreduce(sum, std::plus{}));
      comm.rank() == 0 ? pending.back().wait() : job.compute(50ms);
    }
    for (request& each : pending) each.wait();
    CHECK(sums == std::vector(100, 2));
  }));
}

TEST_CASE("more pending messages than the credit covers arrive, in any order of their keys") {
  constexpr int count = 3000;
  for (const bool keyed : {false, true}) {
    dice roll(1);
    simulated_job job(flat_network(2), roll, {{.allowance_pool = 0}});
    REQUIRE(job.run([&](communicator& comm) {
      std::vector<int> expected(count);
      std::iota(expected.begin(), expected.end(), 0);
      std::vector<int> data = comm.rank() == 0 ? expected : std::vector(count, -1);
      std::vector<request> pending;
      for (int at = 0; at < count; ++at) {
        const int index = keyed && comm.rank() == 1 ? count - 1 - at : at;
        const options how{.key = keyed ? static_cast<std::uint32_t>(index) : 0};
        pending.push_back(comm.rank() == 0 ? comm.isend(data[index], 1, how)
                                           : comm.ireceive(data[index], 0, how));
        if (comm.rank() == 1 && at % 500 == 0) pending.back().wait();
      }
      for (request& each : pending) each.wait();
      CHECK(data == expected);
    }));
  }
}

TEST_CASE("a ring shift works in a job of any size, one included") {
  for (const int ranks : {1, 3}) {
    dice roll(1);
    simulated_job job(flat_network(ranks), roll);
    REQUIRE(job.run([&](communicator& comm) {
      const int before = (comm.rank() + ranks - 1) % ranks;
      for (const std::size_t count : {0, 1, 1, 1, 300'000}) {
        const std::vector<int> out(count, comm.rank() + 5);
        std::vector<int> in(count);
        const request sent = comm.isend(out, (comm.rank() + 1) % ranks);
        comm.receive(in, before);
        CHECK(in == std::vector(count, before + 5));
      }
      int number = 0;
      comm.send(7, comm.rank());
      comm.receive(number, comm.rank());
      CHECK(number == 7);
      comm.close();
    }));
  }
}

TEST_CASE("a receive from oneself that nothing will match is an error, not a hang") {
  dice roll(1);
  simulated_job job(flat_network(1), roll, {{.timeout = 2s}});
  REQUIRE(job.run([&](communicator& comm) {
    int number = 0;
    CHECK(code_of([&] { comm.receive(number, 0); }) == errc::mismatch);
  }));
}

TEST_CASE("a destructor also cancels the calls that callbacks start meanwhile") {
  dice roll(1);
  simulated_job job(flat_network(2), roll);
  std::error_code last;
  REQUIRE(job.run([&](communicator& world) {
    communicator comm = world.split(0, 0);
    if (comm.rank() == 1) return job.serve(world, 100s);
    request ended = comm.isend(std::span<const int>(), 0);
    ended.wait();
    ended.then([&](std::error_code /*code*/) {
      comm.ibarrier().then([&](std::error_code code) { last = code; });
    });
    backend_of(comm).release();
    CHECK(job.elapsed() < 2s);
  }));
  CHECK(last == errc::cancelled);
}
