// Ranks whose calls do not match, in any way, never get a result as if they did.
#include <coppice/runtime/broadcast_stream.hpp>

#include <doctest/doctest.h>

#include <complex>
#include <functional>
#include <set>

#include "checked_job.hpp"

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;

namespace {

/// What each of the ranks ends with, its close included.
std::vector<std::error_code> endings(int ranks, const std::function<void(communicator&)>& program,
                                     bool checked = false) {
  dice roll(1);
  simulated_job job(flat_network(ranks), roll, {.engine = {.timeout = 4s}, .checked = checked});
  std::vector<std::error_code> codes(ranks);
  REQUIRE(job.run([&](communicator& comm) {
    codes[comm.rank()] = code_of([&] {
      program(comm);
      comm.close();
    });
  }));
  return codes;
}

std::vector<std::error_code> all(int ranks, std::error_code code) {
  return {static_cast<std::size_t>(ranks), code};
}

/// Rank 1 differs only in its second call, when the others take the short path.
template <class Usual, class Odd, class UsualOperator = std::plus<>,
          class OddOperator = std::plus<>>
std::vector<std::error_code> endings_of_reductions() {
  return endings(2, [](communicator& comm) {
    Usual usual{};
    Odd odd{};
    comm.allreduce(usual, UsualOperator{});
    comm.rank() == 1 ? comm.allreduce(odd, OddOperator{}) : comm.allreduce(usual, UsualOperator{});
  });
}

}  // namespace

TEST_CASE("the hash of two small numbers tells every pair from every other") {
  std::set<std::uint64_t> seen;
  for (int pair = 0; pair < 200 * 200; ++pair) seen.insert(detail::mix(pair / 200, pair % 200));
  CHECK(seen.size() == 200 * 200);
}

TEST_CASE("a gather to 0 does not take the data of a scatter from 1") {
  const auto program = [](communicator& comm) {
    std::vector<int> both(2);
    int mine = 0;
    comm.rank() == 0 ? comm.gather(mine, both, 0) : comm.scatter(both, mine, 1);
    comm.barrier();
  };
  CHECK(endings(2, program) == all(2, errc::mismatch));
}

TEST_CASE("multicasts with other keys and roots keep apart") {
  const auto program = [](communicator& comm) {
    const std::array both{0, 1};
    int a = comm.rank() == 0 ? 7 : 0;
    int b = comm.rank() == 1 ? 9 : 0;
    request first = comm.rank() == 0 ? comm.imulticast(a, 0, both, {.key = 1}) : request();
    comm.multicast(b, 1, both);
    comm.rank() == 0 ? first.wait() : comm.multicast(a, 0, both, {.key = 1});
    CHECK((a == 7 && b == 9));
  };
  CHECK(endings(2, program) == all(2, {}));
}

TEST_CASE("reductions must agree on the type of number and on a standard operator") {
  const auto mismatch = all(2, errc::mismatch);
  CHECK(endings_of_reductions<float, int>() == mismatch);
  CHECK(endings_of_reductions<unsigned, int>() == mismatch);
  CHECK(endings_of_reductions<std::complex<float>, double>() == mismatch);
  CHECK(endings_of_reductions<int, int, std::plus<>, maximum>() == mismatch);
  CHECK(endings_of_reductions<bool, bool, std::logical_and<>, std::logical_or<>>() == mismatch);
  CHECK(endings_of_reductions<located<int>, located<float>, minimum_with_location,
                              minimum_with_location>() == mismatch);
  CHECK(endings_of_reductions<long, long long, std::plus<>, std::plus<long long>>() == all(2, {}));
  const auto moves_bytes = [](communicator& comm) {
    float real = 0;
    int whole = 0;
    comm.rank() == 0 ? comm.broadcast(real, 0) : comm.broadcast(whole, 0);
  };
  CHECK(endings(2, moves_bytes) == all(2, {}));
}

TEST_CASE("a call that one rank could not start keeps its place") {
  const std::array refusals{
      std::function([](communicator& comm, int& data) { comm.broadcast(data, -1); }),
      std::function([](communicator& comm, int& data) { comm.ibroadcast(data, -1).wait(); }),
      std::function([](communicator& comm, int& data) {
        comm.allreduce(std::as_writable_bytes(std::span(&data, 1)),
                       raw_operator{3, [](auto, auto, auto) {}});
      })};
  for (const bool checked : {false, true}) {
    for (const auto& refused : refusals) {
      for (const int victims : {1, 3}) {
        const auto program = [&](communicator& comm) {
          for (int step = 0; step < 3; ++step) {
            int sum = step;
            if (step == 1 && comm.rank() < victims) {
              CHECK(code_of([&] { refused(comm, sum); }) == errc::invalid_argument);
              continue;
            }
            comm.allreduce(sum, std::plus{});
            CHECK(sum == 3 * step);
          }
        };
        CHECK(endings(3, program, checked) ==
              all(3, victims == 3 ? std::error_code() : errc::mismatch));
      }
    }
  }
}

TEST_CASE("two roots in a group are found out by the group's close, or else by the job's") {
  for (const std::uint32_t key : {0U, 5U}) {
    for (const bool closes : {true, false}) {
      int noticed = 0;
      const auto codes = endings(2, [&](communicator& comm) {
        {
          communicator group = comm.split(0, 0);
          int data = 0;
          group.broadcast(data, comm.rank(), {.key = key});
          if (closes && code_of([&] { group.close(); }) == errc::mismatch) ++noticed;
        }
        comm.barrier();
      });
      CHECK((closes ? noticed : std::count(codes.begin(), codes.end(), errc::mismatch)) > 0);
    }
  }
}

TEST_CASE("a group that a member has dropped fails at the others, however long ago that was") {
  for (const int later_groups : {0, 2000}) {
    for (const int root : {0, 1}) {
      dice roll(1);
      simulated_job job(flat_network(2), roll, {{.timeout = 60s}});
      REQUIRE(job.run([&](communicator& comm) {
        if (comm.rank() == 1) {
          for (int made = 0; made <= later_groups; ++made) comm.group({0, 1});
          job.serve(comm, 10s);
          return comm.close();
        }
        job.compute(1s);
        std::vector<char> data(1 << 20);
        CHECK(code_of([&] { comm.group({0, 1}).broadcast(data, root); }) == errc::peer_failed);
        CHECK(job.elapsed() < 4s);
        CHECK_FALSE(comm.failure());
      }));
    }
  }
}

TEST_CASE("an empty message beside a pending one harms neither") {
  const auto program = [](communicator& comm) {
    std::vector<char> large(1 << 20);
    std::vector<char> none;
    int early = 7;
    if (comm.rank() == 2) comm.send(early, 0);
    comm.barrier();
    if (comm.rank() > 0) return comm.receive(comm.rank() == 1 ? large : none, 0);
    const request first = comm.isend(large, 1);
    const request second = comm.isend(none, 2);
    comm.receive(early, 2);
  };
  CHECK(endings(3, program) == all(3, {}));
}

TEST_CASE("a stream that its root could not begin keeps its place") {
  const auto program = [](communicator& comm) {
    int value = 0;
    if (comm.rank() == 1) return static_cast<void>(broadcast_reader(comm, 0).read(value));
    CHECK(code_of([&] { broadcast_writer(comm, {.depth = 0}).close(); }) == errc::invalid_argument);
    broadcast_writer(comm).close();
    comm.barrier();
  };
  CHECK(endings(2, program) == all(2, errc::mismatch));
}

TEST_CASE("data that nobody took in a dropped group is reported by the job's close") {
  const auto codes = endings(2, [](communicator& comm) {
    int data = 0;
    comm.split(0, 0).multicast(data, comm.rank(), std::array{0, 1});
    comm.barrier();
  });
  CHECK(std::count(codes.begin(), codes.end(), errc::mismatch) > 0);
}
