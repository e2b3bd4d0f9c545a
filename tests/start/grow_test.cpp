// grow(), with threads for ranks. tests/test_grow.py has the deaths and the gateways.
#include "meetings.hpp"

#include <coppice/connect.hpp>
#include <coppice/survey.hpp>

#include <doctest/doctest.h>

#include <chrono>
#include <functional>
#include <future>
#include <latch>
#include <string>
#include <thread>
#include <vector>

namespace grow_test {
namespace {

using coppice::communicator;
using coppice::connect_options;
using coppice::errc;
using start_test::map_store;
using part = std::function<void(communicator&)>;
using ranks = std::vector<int>;

/// There is a joiner for each of `places`.
void run(int size, connect_options how, const part& member,
         const std::vector<std::string>& places = {}, const part& joiner = {}) {
  map_store table;
  how.store = &table;
  std::vector<std::future<void>> all;
  const auto start = [&](const connect_options& mine, const part& work) {
    all.push_back(std::async(std::launch::async, [mine, &work] {
      communicator comm = coppice::connect(mine);
      work(comm);
    }));
  };
  for (int rank = 0; rank < size; ++rank) start(start_test::as(rank, size, how), member);
  for (const std::string& place : places) {
    start({.join = true,
           .store = &table,
           .place = place,
           .timeout = std::chrono::seconds(60),
           .interface = "lo"},
          joiner);
  }
  for (std::future<void>& one : all) one.get();
}

communicator grown_to(communicator& comm, int size) {
  communicator grown = comm.grow();
  while (grown.size() < size) grown = grown.grow();
  return grown;
}

/// As each rank knows its own.
ranks job_ranks_in(communicator& comm) {
  ranks all(comm.size());
  comm.allgather(comm.job_rank(comm.rank()), all);
  return all;
}

coppice::network_description two_sites(coppice::rate between) {
  return {.places = {{.name = "a", .ranks = {0}}, {.name = "b", .ranks = {1, 2, 3}}},
          .links = {{.from = "a",
                     .to = "b",
                     .latency = std::chrono::milliseconds(2),
                     .bandwidth = between,
                     .assumed = true}}};
}

TEST_CASE("with nobody waiting, grow gives the same members, and either communicator may close") {
  run(3, {}, [](communicator& comm) {
    communicator second = comm.grow();
    communicator third = second.grow();
    CHECK(second.rank() == comm.rank());
    CHECK(job_ranks_in(comm) == ranks{0, 1, 2});
    comm.close();
    comm.close();
    third.close();
    CHECK_THROWS_WITH(comm.barrier(), "the communicator is closed");
    for (int turn = 0; turn < 100; ++turn) second = second.grow();
    CHECK(job_ranks_in(second) == ranks{0, 1, 2});
    second.close();
    CHECK_THROWS_WITH(static_cast<void>(second.grow()), "grow: the communicator is closed");
  });
}

TEST_CASE("rank 0 alone finds out that a joiner waits, without the others") {
  run(
      2, {},
      [](communicator& comm) {
        if (comm.rank() == 0) {
          while (!comm.has_joiners()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
        }
        comm.barrier();
        CHECK(comm.has_joiners() == (comm.rank() == 0));
        communicator grown = grown_to(comm, 3);
        CHECK(!grown.has_joiners());
      },
      {""}, [](communicator& comm) { CHECK(comm.rank() == 2); });
}

TEST_CASE("joiners come last, and the old communicator and its requests go on") {
  const part check = [](communicator& comm) {
    CHECK(job_ranks_in(comm) == ranks{0, 1, 2, 3});
    CHECK(comm.job_size() == 4);
  };
  run(
      2, {.progress_thread = true},
      [&](communicator& comm) {
        int heard = -1;
        coppice::request pending = comm.ireceive(heard, 1 - comm.rank());
        communicator grown = grown_to(comm, 4);
        CHECK(grown.rank() == comm.rank());
        check(grown);
        comm.send(comm.rank(), 1 - comm.rank());
        pending.wait();
        CHECK(heard == 1 - comm.rank());
        CHECK(job_ranks_in(comm) == ranks{0, 1});
      },
      {"", ""},
      [&](communicator& comm) {
        communicator grown = comm.size() < 4 ? grown_to(comm, 4) : std::move(comm);
        check(grown);
      });
}

TEST_CASE("one member may close the old job while another keeps it") {
  const part check = [](communicator& comm) { CHECK(job_ranks_in(comm) == ranks{0, 1, 2}); };
  run(
      2, {},
      [&](communicator& comm) {
        communicator grown = grown_to(comm, 3);
        comm.use_progress_thread();  // as a replication does for a while
        comm.use_progress_thread(false);
        if (comm.rank() == 0) comm.close();
        check(grown);
      },
      {""}, check);
}

TEST_CASE("one member may close the new job while another waits in the old") {
  run(
      2, {},
      [](communicator& comm) {
        communicator grown = grown_to(comm, 3);
        CHECK(job_ranks_in(grown) == ranks{0, 1, 2});
        if (comm.rank() == 0) grown.close();
        CHECK(job_ranks_in(comm) == ranks{0, 1});
      },
      {""}, [](communicator& comm) { CHECK(job_ranks_in(comm) == ranks{0, 1, 2}); });
}

TEST_CASE("closing one of a group's two communicators waits for its requests, and no others") {
  run(2, {}, [](communicator& comm) {
    const int other = 1 - comm.rank();
    int early = -1;
    int late = -1;
    bool has_ended = false;
    if (comm.rank() == 0)
      comm.ireceive(early, other, {.key = 1}).then([&](std::error_code /*code*/) {
        has_ended = true;
      });
    communicator more = comm.grow();
    comm = comm.grow();
    coppice::request pending = more.ireceive(late, other);
    more.barrier();
    if (comm.rank() == 1) {
      more.receive(early, other, {.key = 2});
      more.send(7, other, {.key = 1});
    } else {
      more.send(other, other, {.key = 2});
    }
    comm.close();
    CHECK(has_ended == (other == 1));
    CHECK(early == (other == 1 ? 7 : 1));
    more.send(more.rank(), other);
    pending.wait();
    CHECK(late == other);
  });
}

TEST_CASE("destroying one of a group's two communicators cancels its requests") {
  std::latch grown(2);
  run(2, {}, [&](communicator& comm) {
    int never = 0;
    std::error_code outcome;
    {
      communicator more = comm.grow();
      more.ireceive(never, 1 - comm.rank()).then([&](std::error_code code) { outcome = code; });
      grown.arrive_and_wait();
    }
    CHECK(outcome == errc::cancelled);
  });
}

TEST_CASE("a group grows, and ranks that a file lists by number keep their places") {
  const part check = [](communicator& comm) {
    CHECK(job_ranks_in(comm) == ranks{2, 0, 3});
    const coppice::network net = network_of(comm);
    CHECK(net.place_of(0) + net.place_of(1) + net.place_of(2) == "baa");
  };
  run(
      3, {.network = two_sites({})},
      [&](communicator& comm) {
        if (comm.rank() != 1) {
          communicator some = comm.group({2, 0});
          communicator grown = grown_to(some, 3);
          check(grown);
        }
        comm.barrier();
      },
      {"a"}, check);
}

TEST_CASE("the network that the members were given passes to the job that has grown") {
  constexpr coppice::rate given{123'000'000};
  const part check = [&](communicator& comm) {
    CHECK(network_of(comm).place_of(2) == "a");
    CHECK(network_of(comm).bandwidth(2, 1) == given);
  };
  run(
      2, {},
      [&](communicator& comm) {
        use_network(comm, two_sites(given));
        communicator grown = grown_to(comm, 3);
        CHECK(network_of(grown).bandwidth(0, 1) == given);
        CHECK(job_ranks_in(grown) == ranks{0, 1, 2});
      },
      {""}, [](communicator& comm) { CHECK(job_ranks_in(comm) == ranks{0, 1, 2}); });
  run(
      2, {.network = two_sites({})},
      [&](communicator& comm) {
        use_network(comm, two_sites(given));
        communicator grown = grown_to(comm, 3);
        check(grown);
      },
      {"a"}, check);
}

TEST_CASE("the rates that calls have shown pass to the job that has grown") {
  constexpr coppice::rate guess{1'000'000};
  const part check = [&](communicator& comm) { CHECK(network_of(comm).bandwidth(0, 1) != guess); };
  run(
      2, {.network = two_sites(guess)},
      [&](communicator& comm) {
        std::vector<char> data(400'000);
        while (network_of(comm).bandwidth(0, 1) == guess) comm.broadcast(data, 0);
        communicator grown = grown_to(comm, 3);
        check(grown);
      },
      {"b"}, check);
}

TEST_CASE("a joiner needs a place to meet, and no rank") {
  const auto code_of = [](const connect_options& how) {
    std::error_code code;
    coppice::detail::without_throwing(code, [&] { coppice::connect(how); });
    return code;
  };
  map_store table;
  CHECK(code_of({.rank = 0, .size = 1, .join = true}) == errc::invalid_argument);
  CHECK(code_of({.join = true, .allgather = [](auto /*mine*/, auto /*all*/) {}}) ==
        errc::invalid_argument);
  CHECK(code_of({.join = true, .store = &table, .timeout = std::chrono::milliseconds(10)}) ==
        errc::timed_out);
}

}  // namespace
}  // namespace grow_test
