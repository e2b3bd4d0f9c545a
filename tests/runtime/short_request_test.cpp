// Requests that repeat, and so begin on the short path, in simulated time.
#include <coppice/builtin_operator.hpp>

#include <doctest/doctest.h>

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "checked_job.hpp"

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;

namespace short_request_test {

/// Afterwards the short path knows the call, and the ranks have polled just now.
void rehearse(communicator& comm) {
  for (int round = 0; round < 3; ++round) {
    int sum = 1;
    comm.iallreduce(sum, std::plus{}).wait();
  }
}

void finish_somehow(simulated_job& job, communicator& comm, request& pending, std::uint64_t how) {
  if (how == 0) job.compute(2ms);
  if (how == 1) pending.then([](std::error_code code) { CHECK_FALSE(code); });
  if (how == 2) CHECK(pending.wait_for(1h));
  if (how == 3) CHECK(wait_any({&pending, 1}) == 0);
  if (how == 4) CHECK_FALSE(pending.withdraw());
  while (how == 5 && !pending.test()) job.compute(100us);
  pending.wait();
  CHECK_FALSE(comm.failure());
}

TEST_CASE("a repeated request is right, whatever its rank does next") {
  for (const int ranks : {2, 3, 4}) {
    dice roll(ranks);
    simulated_job job(flat_network(ranks), roll);
    job.longest_delay = 200us;
    REQUIRE(job.run([&](communicator& comm) {
      int again = 0;
      prepared_call prepared = comm.prepare_allreduce(again, std::plus{});
      for (int round = 0; round < 200; ++round) {
        int sum = again = round + comm.rank();
        int passed = -1;
        request pending = round % 3 == 0 ? prepared.start() : comm.iallreduce(sum, std::plus{});
        if (round % 5 == 0) {
          request sending = comm.isend(round, (comm.rank() + 1) % ranks);
          comm.receive(passed, (comm.rank() + ranks - 1) % ranks);
          CHECK(passed == round);
        }
        finish_somehow(job, comm, pending, detail::mix(round, comm.rank()) % 12);
        CHECK((round % 3 == 0 ? again : sum) == ranks * round + ranks * (ranks - 1) / 2);
      }
    }));
  }
}

TEST_CASE("repeated messages of a host arrive whole, wherever the short path leaves them") {
  const network host({.places = {{.name = "site", .hosts = {"host"}, .slots = {3}}}});
  for (const std::size_t bytes : {3'000, 20'001, 65'536}) {
    dice roll(static_cast<int>(bytes));
    simulated_job job(host, roll);
    job.longest_delay = 2us;
    REQUIRE(job.run([&](communicator& comm) {
      std::vector<char> expected(bytes);
      for (int round = 0; round < 120; ++round) {
        for (std::size_t i = 0; i < bytes; ++i) expected[i] = static_cast<char>(i / 7 + round);
        std::vector<char> data = comm.rank() == 0 ? expected : std::vector<char>(bytes);
        job.compute(detail::mix(round, comm.rank()) % 4 * 1us);
        if (round < 60) {
          round % 2 == 0 ? comm.broadcast(data, 0) : comm.ibroadcast(data, 0).wait();
        } else {
          if (comm.rank() > 0) comm.receive(data, comm.rank() - 1);
          if (comm.rank() < 2) comm.send(data, comm.rank() + 1);
        }
        CHECK(data == expected);
        if (round % 30 < 15) comm.barrier();  // or else the root runs out of credit
      }
    }));
  }
}

TEST_CASE("a repeated request fails as any other does") {
  enum class trouble { cancel, deadline, mismatch, death, destruction };
  using enum trouble;
  for (const auto& [kind, code] : {std::pair{cancel, errc::cancelled},
                                   {deadline, errc::timed_out},
                                   {mismatch, errc::mismatch},
                                   {death, errc::peer_failed},
                                   {destruction, errc::cancelled}}) {
    const trouble what = kind;
    dice roll(1);
    simulated_job job(flat_network(2), roll);
    job.longest_delay = 200us;
    if (what == death) job.kill(1, 500ms, false);
    std::error_code seen;
    REQUIRE(job.run([&](communicator& given) {
      std::optional<communicator> comm(std::move(given));
      rehearse(*comm);
      int sum = 1;
      if (comm->rank() == 1) {
        std::error_code ignored;
        job.compute(1s);
        return comm->allreduce(sum, std::multiplies{}, ignored);
      }
      const options how{.deadline = job.now() + (what == deadline ? 100ms : 1h)};
      request pending = comm->iallreduce(sum, std::plus{}, how);
      if (what == cancel) pending.cancel();
      if (what == destruction) comm.reset();
      pending.wait(seen);
    }));
    CHECK(seen == code);
  }
}

TEST_CASE("an undefined operator does not pass for that of a repeated call") {
  dice roll(1);
  simulated_job job(flat_network(2), roll);
  REQUIRE(job.run([&](communicator& comm) {
    builtin_operator nameless(element_type::int64, reduction_kind::sum);
    nameless.reduction.id = {};
    alignas(8) std::array<std::byte, 8> data{};
    for (int round = 0; round < 3; ++round) comm.allreduce(data, nameless);
    std::error_code code;
    comm.allreduce(data, builtin_operator(element_type::float64, reduction_kind::bit_and), code);
    CHECK(code == errc::invalid_argument);
  }));
}

TEST_CASE("a repeated send shows a failure that came while its rank computed") {
  for (int seed = 0; seed < 8; ++seed) {
    dice roll(seed);
    simulated_job job(flat_network(2), roll);
    REQUIRE(job.run([&](communicator& comm) {
      int value = 1;
      for (int round = 0; round < 3; ++round)
        comm.rank() == 0 ? comm.isend(value, 1).wait() : comm.receive(value, 0);
      if (comm.rank() == 1) return job.compute(100ms), comm.revoke(), job.serve(comm, 2s);
      job.compute(1s);
      CHECK(code_of([&] { comm.isend(value, 1).wait(); }) == errc::cancelled);
    }));
  }
}

}  // namespace short_request_test
