#include <coppice/planners/pipelined.hpp>
#include <coppice/segmenters/fixed.hpp>
#include <coppice/trees/chain.hpp>

#include <doctest/doctest.h>

#include <cstdlib>
#include <deque>

#include "../support/expected.hpp"
#include "memory_job.hpp"

using namespace coppice;
using namespace std::chrono_literals;
using support::affine;
using support::memory_job;

namespace {

/// A job whose calls check their own results.
class checked_job : public memory_job {
 public:
  checked_job(const network& net, support::dice& roll,
              const detail::session_settings& settings = {})
      : memory_job(net, roll, settings), ranks_(net.size()) {}

  int completed = 0;

  act collective_at(int rank, const call& what, bool in_place = false) {
    const detail::buffer_shape shape = detail::shape_of(what, rank, ranks_);
    std::vector<affine>& in =
        buffers_.emplace_back(support::inputs(rank, shape.input * what.count, salt_));
    std::vector<affine>& out =
        in_place && shape.output > 0 ? in : buffers_.emplace_back(shape.output * what.count);
    if (what.kind == collective::broadcast && rank == what.root)
      out = support::inputs(rank, what.count, salt_);
    const detail::reducer reduction = what.order == operand_order::any
                                          ? detail::reducer_of<affine>(add_)
                                          : detail::reducer_of<affine>(compose_);
    return {.calls = {{what.kind, sizeof(affine), std::as_bytes(std::span(in)),
                       std::as_writable_bytes(std::span(out)), what.root,
                       detail::reduces(what.kind) ? reduction : detail::reducer{}}},
            .how = {.reproducible = what.order == operand_order::serial},
            .then = [this, what, rank, &in, &out, salt = salt_] {
              ++completed;
              INFO(name_of(what.kind), " of ", what.count, " at rank ", rank);
              if (what.kind != collective::barrier)
                CHECK(out == support::expected_output(what, rank, ranks_, salt));
              in = {};  // so that a sanitizer sees any later use
              out = {};
            }};
  }

  act message_at(int rank, int from, int to, std::uint64_t count, std::uint32_t key = 0) {
    std::vector<affine>& data = buffers_.emplace_back(support::inputs(rank, count, key));
    const auto raw = std::as_writable_bytes(std::span(data));
    detail::invocation made{collective::send_receive, sizeof(affine), {}, raw, from};
    if (rank == from)
      made = {.kind = made.kind,
              .element_size = sizeof(affine),
              .input = raw,
              .root = to,
              .sends = true};
    return {.calls = {made}, .how = {.key = key}, .then = [this, &data, from, count, key] {
              ++completed;
              CHECK(data == support::inputs(from, count, key));
            }};
  }

  void everywhere(const call& what, const any_planner& planner = {}) {
    for (int rank = 0; rank < ranks_; ++rank) {
      act next = collective_at(rank, what);
      next.how.planner = planner;
      add(rank, std::move(next));
    }
    ++salt_;
  }

  void check_no_failure() const {
    for (int rank = 0; rank < ranks_; ++rank) {
      CHECK(failure(rank).value_or(detail::fault{}).cause == "");
    }
  }

  /// The cause that a rank failed with, which must be of that code.
  std::string cause_at(int rank, errc code) const {
    const detail::fault what =
        failure(rank).value_or(detail::fault{errc::closed, -1, "no failure"});
    INFO("rank ", rank, ": ", what.cause);
    CHECK(what.code == code);
    return what.cause;
  }

 private:
  int ranks_;
  std::uint64_t salt_ = 0;
  std::deque<std::vector<affine>> buffers_;
  commutative<support::add_members> add_{{}};
  support::compose compose_;
};

network flat_network(int ranks) {
  network_description one_site{.places = {{.name = "site"}}};
  for (int rank = 0; rank < ranks; ++rank) one_site.places[0].ranks.push_back(rank);
  return network(one_site);
}

call random_call(support::dice& roll, int ranks) {
  constexpr std::array<std::uint64_t, 6> counts{0, 1, 5, 700, 3001, 20000};
  const auto kind = static_cast<collective>(roll.between(0, 8));
  const std::uint64_t count = counts.at(roll.between(0, detail::has_blocks(kind) ? 4 : 5));
  const auto order = static_cast<operand_order>(std::max(0, roll.between(-2, 2)));
  return {kind, count, sizeof(affine), roll.between(0, ranks - 1), order};
}

bool mentions(const std::string& text, const std::string& words) {
  return text.find(words) != std::string::npos;
}

/// COPPICE_TEST_SEEDS hunts for longer.
int seeds(int usual) {
  const char* asked = std::getenv("COPPICE_TEST_SEEDS");
  return asked ? static_cast<int>(std::strtol(asked, nullptr, 10)) : usual;
}

const any_planner in_a_chain = pipelined<trees::chain, segmenters::fixed>{.segmenter = {1200}};

}  // namespace

TEST_CASE("random collectives on random networks are right, whatever the delays and the credit") {
  for (int seed = 0; seed < seeds(150); ++seed) {
    INFO("seed ", seed);
    support::dice roll(seed);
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
        memory_job::act next = job.collective_at(rank, what, may_alias && roll.one_in(2));
        if (roll.one_in(3)) next.pause = std::chrono::milliseconds(roll.between(1, 2000));
        if (chained) next.how.planner = in_a_chain;
        job.add(rank, std::move(next));
      }
    }
    REQUIRE(job.run());
    job.check_no_failure();
    CHECK(job.completed == calls * net.size());
  }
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
    memory_job::act large = job.message_at(0, 0, 1, 100'000, 1);
    large.overlaps_next = true;
    large.then = nullptr;
    job.add(0, large);
    memory_job::act later = job.message_at(0, 0, 1, second, 2);
    job.add(0, later);
    job.add(1, job.message_at(1, 0, 1, second, 2));
    job.add(1, job.message_at(1, 0, 1, 100'000, 1));
    REQUIRE(job.run());
    job.check_no_failure();
    CHECK(job.completed == 3);
  }
}

TEST_CASE("every survivor names a rank that dies or freezes") {
  for (int seed = 0; seed < seeds(60); ++seed) {
    INFO("seed ", seed);
    support::dice roll(seed);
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
  }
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
      memory_job::act first = job.collective_at(rank, rank == 2 ? odd : others);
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
