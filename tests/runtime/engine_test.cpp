#include <coppice/planners/pipelined.hpp>
#include <coppice/segmenters/fixed.hpp>
#include <coppice/trees/chain.hpp>

#include <doctest/doctest.h>

#include "checked_job.hpp"

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;

namespace {

const any_planner in_a_chain = pipelined<trees::chain, segmenters::fixed>{.segmenter = {1200}};

}  // namespace

TEST_CASE("random collectives on random networks are right, whatever the delays and the credit") {
  for_each_seed(150, [](dice& roll) {
    const network net = support::random_network(roll, roll.between(1, 9));
    checked_job job(net, roll,
                    {{.pacing = roll.one_in(2), .allowance_pool = roll.one_in(2) ? 0U : 1U << 22U},
                     {.window_budget = roll.one_in(2) ? 1U : 1U << 20U}});
    constexpr int calls = 6;
    for (int i = 0; i < calls; ++i) {
      const call what = random_call(roll, net.size());
      const bool may_alias = what.kind == collective::allreduce || what.kind == collective::reduce;
      const bool chained = what.kind != collective::alltoall && roll.one_in(5);
      for (int rank = 0; rank < net.size(); ++rank) {
        scripted_job::act next = job.collective_at(rank, what, may_alias && roll.one_in(2));
        if (roll.one_in(3)) next.pause = std::chrono::milliseconds(roll.between(1, 2000));
        if (chained) next.how.planner = in_a_chain;
        job.add(rank, std::move(next));
      }
    }
    REQUIRE(job.run());
    job.check_no_failure();
    CHECK(job.completed == calls * net.size());
  });
}

TEST_CASE("a root may run far ahead of a rank that is busy") {
  support::dice roll(1);
  checked_job job(flat_network(2), roll, {{.allowance_pool = 0}});
  job.add(1, {.pause = 10s});
  for (int i = 0; i < 3000; ++i) job.everywhere({collective::broadcast, 1, sizeof(affine)});
  REQUIRE(job.run());
  job.check_no_failure();
  CHECK(job.completed == 6000);
}

TEST_CASE("a message that nobody waits for yet does not hold up one that somebody does") {
  for (const std::uint64_t second : {1, 100'000}) {
    support::dice roll(second);
    checked_job job(flat_network(2), roll);
    scripted_job::act large = job.message_at(0, 0, 1, 100'000, 1);
    large.overlaps_next = true;
    large.then = nullptr;
    job.add(0, large);
    scripted_job::act later = job.message_at(0, 0, 1, second, 2);
    job.add(0, later);
    job.add(1, job.message_at(1, 0, 1, second, 2));
    job.add(1, job.message_at(1, 0, 1, 100'000, 1));
    REQUIRE(job.run());
    job.check_no_failure();
    CHECK(job.completed == 3);
  }
}

TEST_CASE("every survivor names a rank that dies or freezes") {
  for_each_seed(60, [](dice& roll) {
    const network net = support::random_network(roll, roll.between(2, 9));
    checked_job job(net, roll, {{.timeout = 4s}});
    for (int i = 0; i < 4; ++i) job.everywhere(random_call(roll, net.size()));
    for (int i = 0; i < 200; ++i) job.everywhere({collective::barrier});
    const int victim = roll.between(0, net.size() - 1);
    const bool silently = roll.one_in(2);
    job.kill(victim, std::chrono::milliseconds(roll.between(0, 40)), silently);
    REQUIRE(job.run());
    for (int rank = 0; rank < net.size(); ++rank) {
      if (rank == victim) continue;
      const std::string cause = job.cause_at(rank, silently ? errc::timed_out : errc::peer_failed);
      CHECK(mentions(cause, "rank " + std::to_string(victim) + " (host h"));
      CHECK(job.ended_after(rank) < (silently ? 6s : 2s));
    }
  });
}

TEST_CASE("a healthy transfer may outlast the timeout, however many ranks wait behind it") {
  support::dice roll(1);
  constexpr int ranks = 40;
  checked_job job(flat_network(ranks), roll, {{.timeout = 1s}});
  job.longest_delay = 20ms;
  for (int i = 0; i < 600; ++i) {
    for (const int rank : {0, 1}) job.add(rank, job.message_at(rank, i % 2, 1 - i % 2, 1));
  }
  for (int from = 1; from + 1 < ranks; ++from) {
    for (const int rank : {from, from + 1}) job.add(rank, job.message_at(rank, from, from + 1, 1));
  }
  REQUIRE(job.run());
  job.check_no_failure();
  CHECK(job.ended_after(ranks - 1) > 5s);
}

TEST_CASE("calls that wait for each other are an error, not a hang") {
  support::dice roll(1);
  checked_job job(flat_network(3), roll, {{.timeout = 2s}});
  for (int rank = 0; rank < 3; ++rank) job.add(rank, job.message_at(rank, (rank + 1) % 3, rank, 1));
  REQUIRE(job.run());
  for (int rank = 0; rank < 3; ++rank) {
    CHECK(mentions(job.cause_at(rank, errc::mismatch), "wait for each other"));
    CHECK(job.ended_after(rank) < 6s);
  }
}

TEST_CASE("ranks that disagree get an error that shows both calls") {
  const call usual{collective::allreduce, 100, sizeof(affine)};
  const auto disagree = [&](const call& others, const call& odd, const char* one,
                            const char* other) {
    support::dice roll(7);
    checked_job job(flat_network(4), roll);
    for (int rank = 0; rank < 4; ++rank) {
      scripted_job::act first = job.collective_at(rank, rank == 2 ? odd : others);
      first.then = nullptr;
      job.add(rank, first);
    }
    job.everywhere({collective::barrier});
    REQUIRE(job.run());
    for (int rank = 0; rank < 4; ++rank) {
      const std::string cause = job.cause_at(rank, errc::mismatch);
      INFO(cause);
      CHECK((mentions(cause, one) && mentions(cause, other)));
    }
  };
  disagree(usual, {collective::allreduce, 101, sizeof(affine)}, "100 elements", "101 elements");
  disagree(usual, {collective::allgather, 100, sizeof(affine)}, "allreduce of", "allgather of");
  disagree({collective::broadcast, 9, sizeof(affine), 0},
           {collective::broadcast, 9, sizeof(affine), 1}, "root 0", "root 1");
}

TEST_CASE("two roots are found out when they close") {
  support::dice roll(1);
  checked_job job(flat_network(2), roll);
  for (const int rank : {0, 1})
    job.add(rank, job.collective_at(rank, {collective::broadcast, 1, sizeof(affine), rank}));
  REQUIRE(job.run());
  for (const int rank : {0, 1}) job.cause_at(rank, errc::mismatch);
}

TEST_CASE("a rank that leaves early is named") {
  support::dice roll(1);
  checked_job job(flat_network(3), roll);
  job.everywhere({collective::barrier});
  for (const int rank : {0, 2}) job.add(rank, job.collective_at(rank, {collective::barrier}));
  REQUIRE(job.run());
  for (const int rank : {0, 2}) CHECK(mentions(job.cause_at(rank, errc::peer_failed), "rank 1 "));
}
