// How messages meet their receives, in simulated time.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <numeric>

#include "checked_job.hpp"

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;

namespace {

using ints = std::vector<int>;

const options any_tag{.key = any_key};

void run_ranks(int ranks, const std::function<void(communicator&, simulated_job&)>& each,
               const detail::engine_settings& settings = {4s}) {
  dice roll(1);
  simulated_job job(flat_network(ranks), roll, {settings});
  REQUIRE(job.run([&](communicator& comm) { each(comm, job); }));
}

/// The ranks send each other random messages, which rank 0 of a group takes in random ways. Its
/// receives are then checked against a plain model of the rule.
class random_traffic {
 public:
  random_traffic(dice& roll, int ranks) : roll_(roll), sent_(ranks) {
    constexpr std::array<std::size_t, 7> counts{0, 1, 1, 1, 700, 5000, most};
    for (std::vector<message>& from : sent_) {
      from.resize(roll.between(0, 8));
      for (message& each : from) {
        each.key = roll.between(0, 2);
        each.data.assign(counts.at(roll.between(0, 6)), ++total_);
      }
    }
  }

  void run(communicator& comm, simulated_job& job) {
    std::vector<request> sends;
    bool blocks = comm.rank() > 0 && roll_.one_in(2);
    for (const message& each : sent_[comm.rank()]) {
      dawdle(job);
      blocks &= each.data.size() <= 1;  // a long one may use up the credit
      if (blocks) {
        comm.send(each.data, 0, {.key = each.key});
      } else {
        sends.push_back(comm.isend(each.data, 0, {.key = each.key}));
      }
    }
    if (comm.rank() == 0) take_all(comm, job);
    wait_all(sends);
    comm.barrier();
  }

 private:
  static constexpr std::size_t most = 90'000;

  struct message {
    std::uint32_t key = 0;
    ints data;
    bool taken = false;
  };

  struct posted {
    int rank = any_rank;
    std::uint32_t key = any_key;
    ints room = ints(most, -1);
    request running{};
  };

  void dawdle(simulated_job& job) {
    if (roll_.one_in(3)) job.compute(std::chrono::microseconds(roll_.between(1, 5000)));
  }

  message* oldest(int rank, std::uint32_t key) {
    for (message& each : sent_.at(rank)) {
      if (!each.taken && (key == any_key || key == each.key)) return &each;
    }
    return nullptr;
  }

  void take_all(communicator& comm, simulated_job& job) {
    while (total_ > 0) {
      const int rank = roll_.between(0, comm.size() - 1);
      const std::uint32_t key = roll_.between(0, 2);
      if (const message* const next = oldest(rank, key); next && roll_.one_in(2)) {
        take_exactly(comm, rank, *next);
      } else {
        post_some(comm, job);
      }
    }
    CHECK_FALSE(comm.try_probe(any_rank, any_tag));
  }

  void take_exactly(communicator& comm, int rank, const message& next) {
    const received expected{rank, next.data.size(), next.key};
    if (roll_.one_in(2)) CHECK(comm.probe<int>(rank, {.key = next.key}) == expected);
    ints room(next.data.size());
    roll_.one_in(2) ? comm.receive(room, rank, {.key = next.key})
                    : comm.ireceive(room, rank, {.key = next.key}).wait();
    check(expected, next.key, room);
  }

  /// They end at one instant or are withdrawn from the newest on, so none can pass an older one.
  void post_some(communicator& comm, simulated_job& job) {
    std::deque<posted> batch(roll_.between(1, 4));
    for (posted& each : batch) {
      if (roll_.one_in(2)) each.rank = roll_.between(0, comm.size() - 1);
      if (roll_.one_in(2)) each.key = roll_.between(0, 2);
      each.running = comm.ireceive_some(each.room, each.rank, {.key = each.key});
      dawdle(job);
    }
    batch.back().running.wait_until(job.now() + std::chrono::microseconds(roll_.between(0, 9000)));
    for (auto each = batch.rbegin(); each != batch.rend(); ++each) {
      if (each->running.withdraw()) CHECK(each->room == ints(most, -1));
    }
    for (posted& each : batch) {
      each.running.wait();
      const received got = each.running.status();
      if (got.rank == any_rank) continue;
      CHECK((each.rank == any_rank || each.rank == got.rank));
      CHECK(each.room.at(std::min(got.count, most - 1)) == (got.count < most ? -1 : each.room[0]));
      each.room.resize(got.count);
      check(got, each.key, each.room);
    }
  }

  void check(const received& got, std::uint32_t asked, const ints& room) {
    --total_;
    message* const next = oldest(got.rank, asked);
    REQUIRE(next);
    next->taken = true;
    CHECK(got.key == next->key);
    CHECK(room == next->data);
  }

  dice& roll_;
  std::vector<std::vector<message>> sent_;
  int total_ = 0;
};

}  // namespace

TEST_CASE("messages never overtake, whatever their sizes and however they are received") {
  for_each_seed(100, [](dice& roll) {
    const int ranks = roll.between(1, 4);
    simulated_job job(
        flat_network(ranks), roll,
        {.engine = {.allowance_pool = roll.one_in(2) ? 0U : 1U << 22U}, .checked = roll.one_in(4)});
    random_traffic traffic(roll, ranks);
    ints members(ranks);
    std::iota(members.rbegin(), members.rend(), 0);
    const bool grouped = roll.one_in(2);
    REQUIRE(job.run([&](communicator& world) {
      if (grouped) {
        communicator group = world.group(members);
        traffic.run(group, job);
        group.close();
      } else {
        traffic.run(world, job);
      }
      world.close();
    }));
  });
}

TEST_CASE("a wait for any rank ends, whichever rank dies or freezes among the messages") {
  for_each_seed(40, [](dice& roll) {
    const int ranks = roll.between(2, 5);
    simulated_job job(flat_network(ranks), roll, {{.timeout = 4s}});
    const int victim = roll.between(0, ranks - 1);
    const bool silently = roll.one_in(2);
    job.kill(victim, std::chrono::milliseconds(roll.between(20, 60)), silently);
    REQUIRE(job.run([&](communicator& comm) {
      ints token(roll.one_in(2) ? 1 : 20'000);
      ints room(20'000);
      const int next = (comm.rank() + 1) % ranks;
      const std::error_code code = code_of([&] {
        if (comm.rank() == 0) comm.send(token, next);
        for (;;) {
          comm.receive_some(room, any_rank);
          comm.send(token, next);
        }
      });
      if (comm.rank() == victim) return;
      CHECK((code == errc::peer_failed || (silently && code == errc::timed_out)));
      CHECK(job.elapsed() < (silently ? 10s : 2s));
    }));
  });
}

TEST_CASE("a message that does not fit is a mismatch that overruns nothing") {
  for (const std::size_t count : {11, 100'000}) {
    for (const bool early : {false, true}) {
      run_ranks(2, [&](communicator& comm, simulated_job& job) {
        ints data(count, comm.rank());
        if ((comm.rank() == 0) == early) job.serve(comm, 1s);
        const std::error_code code = code_of([&] {
          if (comm.rank() == 0) comm.receive_some(std::span(data).first(10), any_rank);
          if (comm.rank() == 1) comm.send(data, 0);
          comm.barrier();
        });
        CHECK(code == errc::mismatch);
        CHECK(mentions(comm.failure().value_or(error(errc::closed, "")).what(), "has room for 40"));
        CHECK(data == ints(count, comm.rank()));
      });
    }
  }
}

TEST_CASE("a plain receive wants the exact size, be that none") {
  for (const auto& sizes : {std::array{1, 2}, {2, 1}, {0, 1}, {1, 0}}) {
    for (const bool blocks : {false, true}) {
      run_ranks(2, [&](communicator& comm, simulated_job& /*job*/) {
        ints data(sizes.at(comm.rank()));
        CHECK(code_of([&] {
                if (comm.rank() == 1) comm.send(data, 0);
                if (comm.rank() == 0)
                  blocks ? comm.receive(data, 1) : comm.ireceive(data, 1).wait();
                comm.barrier();
              }) == errc::mismatch);
      });
    }
  }
}

TEST_CASE("a receive that is withdrawn or late leaves its message to the next") {
  run_ranks(2, [](communicator& comm, simulated_job& job) {
    for (const std::size_t count : {1, 1, 1, 200'000}) {
      ints data(count, comm.rank());
      if (comm.rank() == 1) {
        comm.barrier();
        comm.send(data, 0);
        continue;
      }
      std::error_code heard;
      request first = comm.ireceive(data, 1);
      first.then([&](std::error_code code) { heard = code; });
      CHECK_FALSE(first.wait_until(job.now() + 10s));  // longer than a deadlock takes to be found
      CHECK(first.withdraw());
      first.wait();
      CHECK(heard == errc::cancelled);
      CHECK(code_of([&] { comm.receive(data, 1, {.deadline = job.now() + 1s}); }) ==
            errc::timed_out);
      CHECK(code_of([&] { comm.probe(any_rank, {.deadline = job.now() + 10s}); }) ==
            errc::timed_out);
      comm.barrier();
      comm.receive(data, 1);
      CHECK(data == ints(count, 1));
    }
    comm.close();
  });
}

TEST_CASE(
    "a blocking receive does not pass an older one, and no wildcard takes the library's own") {
  run_ranks(2, [](communicator& comm, simulated_job& /*job*/) {
    int own = comm.rank();
    const auto raw = std::as_writable_bytes(std::span(&own, 1));
    if (comm.rank() == 1) {
      const detail::invocation call{.kind = collective::send_receive, .input = raw, .sends = true};
      backend_of(comm).run({&call, 1}, {.key = detail::own_key});
      for (const int value : {10, 20}) comm.send(value, 0);
      return comm.close();
    }
    int first = 0;
    int second = 0;
    request older = comm.ireceive_some(first, any_rank, any_tag);
    comm.receive(second, 1);
    older.wait();
    const detail::invocation call{.kind = collective::send_receive, .output = raw, .root = 1};
    backend_of(comm).run({&call, 1}, {.key = detail::own_key});
    CHECK(ints{first, second, own} == ints{10, 20, 1});
    comm.close();
  });
}

TEST_CASE("wrong arguments of a message are refused, and the communicator goes on") {
  run_ranks(3, [](communicator& comm, simulated_job& /*job*/) {
    int out = comm.rank();
    int in = -1;
    const int next = (comm.rank() + 1) % 3;
    CHECK(code_of([&] { comm.receive(in, any_rank); }) == errc::invalid_argument);
    CHECK(code_of([&] { comm.receive(in, 0, any_tag); }) == errc::invalid_argument);
    CHECK(code_of([&] { comm.send(out, 0, any_tag); }) == errc::invalid_argument);
    CHECK(code_of([&] { comm.probe(3); }) == errc::invalid_argument);
    CHECK(code_of([&] { comm.send_receive(out, next, in, -2); }) == errc::invalid_argument);
    CHECK(code_of([&] { comm.send_receive(in, next, in, 0); }) == errc::invalid_argument);
    const ints large(300'000, out);
    ints room(300'001);
    const int before = (comm.rank() + 2) % 3;
    CHECK(comm.send_receive(large, next, room, any_rank, {.key = 5}) ==
          received{before, 300'000, 5});
    CHECK(room[299'999] == before);
    comm.close();
  });
}

TEST_CASE("a send that could not start keeps its place") {
  run_ranks(2, [](communicator& comm, simulated_job& job) {
    int value = 0;
    if (comm.rank() == 0) {
      CHECK(code_of([&] { comm.receive_some(value, any_rank); }) == errc::mismatch);
      return;
    }
    const detail::invocation wrong{
        .kind = collective::send_receive, .element_size = 0, .sends = true};
    CHECK(code_of([&] { backend_of(comm).run({&wrong, 1}, {}); }) == errc::invalid_argument);
    comm.send(value, 0);
    job.serve(comm, 1s);
  });
}

TEST_CASE("a receive from a rank that freezes names it, and one that was away accuses nobody") {
  run_ranks(2, [](communicator& comm, simulated_job& job) {
    int value = 0;
    if (comm.rank() == 1) {
      job.serve(comm, 21s);
      comm.send(value, 0);
      return job.compute(20s);
    }
    request first = comm.ireceive(value, 1);
    CHECK_FALSE(first.wait_until(job.now() + 1100ms));
    job.compute(19s);
    first.wait();
    CHECK(code_of([&] { comm.receive_some(value, 1); }) == errc::timed_out);
    CHECK(comm.loss_of(1));
    CHECK(job.elapsed() < 27s);
  });
}

TEST_CASE("wait_any gives each request once, in the order in which they end") {
  run_ranks(4, [](communicator& comm, simulated_job& job) {
    if (comm.rank() > 0) {
      job.serve(comm, 4s - comm.rank() * 1s);
      return comm.send(comm.rank(), 0);
    }
    ints values(4);
    std::vector<request> all(4);
    for (const int rank : {1, 2, 3}) all[rank] = comm.ireceive(values[rank], rank);
    CHECK_FALSE(wait_any_until(all, job.now() + 100ms));
    CHECK_FALSE(wait_all_until(all, job.now()));
    for (const int rank : {3, 2, 1}) {
      CHECK(wait_any(all) == rank);
      CHECK(all[rank].status() == received{rank, 1, 0});
    }
    CHECK(wait_any(all) == all.size());
    CHECK(values == ints{0, 1, 2, 3});
  });
}

TEST_CASE("a receive ends alone once those who could send have closed") {
  for (const int peer : {any_rank, 5}) {
    for (const bool met : {false, true}) {
      run_ranks(12, [&](communicator& world, simulated_job& job) {
        ints everyone(12);
        std::iota(everyone.begin(), everyone.end(), 0);
        communicator comm = world.group(everyone);
        if (met) comm.barrier();
        if (comm.rank() > 0) {
          comm.close();
          return job.serve(world, met ? 0s : 20s);
        }
        int never = 0;
        CHECK(code_of([&] { comm.receive_some(never, peer); }) == errc::peer_failed);
        CHECK_FALSE(comm.failure());
        CHECK(code_of([&] { comm.ireceive(never, 5).wait(); }) == errc::peer_failed);
        CHECK(comm.failure());
      });
    }
  }
}

TEST_CASE("a wait for any rank evicts no idle rank, and connects only neighbours") {
  constexpr int ranks = 10;
  run_ranks(ranks,
            [](communicator& comm, simulated_job& job) {
              int value = 0;
              if (comm.rank() == 0) {
                job.serve(comm, 200s);
                for (int rank = 1; rank < ranks; ++rank) CHECK(job.pipes_of(rank) <= 2);
                for (int rank = 1; rank < ranks; ++rank) comm.send(rank, rank);
              } else {
                if (comm.rank() == 1) job.compute(199s);
                comm.receive_some(value, any_rank);
              }
              CHECK(value == comm.rank());
              comm.barrier();
            },
            {60s});
}

TEST_CASE("a server with a far deadline outlasts its clients' silence, and others go on after it") {
  run_ranks(3, [](communicator& comm, simulated_job& job) {
    int value = comm.rank();
    if (comm.rank() > 0) {
      job.compute(comm.rank() * 60s);
      comm.send(value, 0);
      return comm.close();
    }
    const options patient{.deadline = job.now() + 24h * 365};
    request standing = comm.ireceive_some(value, any_rank, patient);
    CHECK(code_of([&] { comm.probe(any_rank); }) == errc::timed_out);
    standing.wait();
    CHECK(value == 1);
    CHECK(comm.receive_some(value, any_rank, patient).rank == 2);
    CHECK(code_of([&] { comm.receive_some(value, any_rank, patient); }) == errc::peer_failed);
    comm.close();
  });
}

TEST_CASE(
    "the callback of a receive may destroy the request that is being withdrawn or cancelled") {
  for (const bool cancels : {false, true}) {
    run_ranks(1, [&](communicator& comm, simulated_job& /*job*/) {
      int never = 0;
      auto standing = std::make_unique<request>(comm.ireceive_some(never, any_rank));
      standing->then([&](std::error_code /*code*/) { standing.reset(); });
      if (cancels) standing->cancel();
      if (!cancels) CHECK(standing->withdraw());
      CHECK_FALSE(standing);
      CHECK(comm.failure().has_value() == cancels);
    });
  }
}

TEST_CASE("a posted receive shares its id with no later operation, and with no message") {
  constexpr std::uint64_t later = (std::uint64_t{1} << 32U) + 1;
  CHECK(detail::local_id(0, 1) != detail::local_id(0, later));
  CHECK_FALSE(detail::is_message(detail::local_id(0, later).channel));
}

TEST_CASE("messages outlive a sender that has closed, and a shrink ends posted wildcards") {
  run_ranks(3, [](communicator& world, simulated_job& job) {
    int value = world.rank();
    request standing = world.ireceive_some(value, any_rank, any_tag);
    job.serve(world, 1s);
    communicator comm = world.shrink();
    CHECK(code_of([&] { standing.wait(); }) == errc::cancelled);
    CHECK_FALSE(standing.withdraw());
    if (comm.rank() > 0) {
      for (const std::uint32_t key : {2, 1}) comm.send(value, 0, {.key = key});
      return comm.close();
    }
    job.serve(comm, 20s);
    CHECK(comm.receive_some(value, 2, {.key = 1}) == received{2, 1, 1});
    CHECK(comm.receive_some(value, 1, any_tag) == received{1, 1, 2});
    CHECK(comm.receive_some(value, any_rank, {.key = 2}) == received{2, 1, 2});
    comm.ireceive(value, 1, {.key = 1}).wait();
    CHECK(value == 1);
    comm.close();
  });
}

TEST_CASE("ranks that all wait for any rank get an error, not a hang") {
  for (const int ranks : {1, 3}) {
    run_ranks(ranks, [](communicator& comm, simulated_job& /*job*/) {
      CHECK(code_of([&] { comm.probe(any_rank); }) == errc::mismatch);
    });
  }
}

TEST_CASE("messages that nothing receives, even empty ones, make their sender wait") {
  constexpr int count = 2000;
  int sent = 0;
  run_ranks(2,
            [&](communicator& comm, simulated_job& job) {
              std::span<int> none;
              if (comm.rank() == 1) {
                for (; sent < count; ++sent)
                  comm.send(none, 0, {.key = static_cast<std::uint32_t>(sent)});
                return;
              }
              job.serve(comm, 10s);
              CHECK(sent < count / 2);
              for (std::uint32_t key = 0; key < count; ++key)
                CHECK(comm.receive_some(none, any_rank, any_tag) == received{1, 0, key});
            },
            {.allowance_pool = 0});
}
