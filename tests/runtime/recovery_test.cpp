// Agreement, shrinking and steps, among deaths, pauses and cuts in simulated time.
#include <doctest/doctest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <stdexcept>

#include "checked_job.hpp"

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;

namespace {

std::vector<int> job_ranks_of(const communicator& comm) {
  std::vector<int> ranks(comm.size());
  for (int rank = 0; rank < comm.size(); ++rank) ranks[rank] = comm.job_rank(rank);
  return ranks;
}

duration up_to(dice& roll, duration most) { return most * roll.between(0, 1000) / 1000; }

/// Mostly the lowest, since they lead. Fewer than half go silently, so the rest keep a quorum.
void kill_some(simulated_job& job, dice& roll, int ranks, duration within) {
  int silent = 0;
  std::vector<int> victims;
  for (int rank = 0; rank < ranks; ++rank) {
    if (roll.one_in(rank < 3 ? 2 : 6)) victims.push_back(rank);
  }
  for (const int victim : victims) {
    const bool silently = roll.one_in(3) && silent + 1 < ranks - std::ssize(victims);
    silent += silently ? 1 : 0;
    job.kill(victim, up_to(roll, within), silently);
  }
}

/// Each step adds the ranks' numbers, in place. A rank's history has what counted.
struct training {
  explicit training(simulated_job& whole) : job(whole) { job.postpones = true; }

  void operator()(communicator& comm) {
    const int me = comm.rank();
    try {
      while (std::ssize(histories[me]) < steps) {
        std::vector<int> sum(40, 1 << me);
        const auto step = [&] {
          if (uses_groups) comm.split(comm.rank() % 2, 0).barrier();
          comm.allreduce(sum, std::plus{});
          if (uses_groups && comm.rank() < 2 && comm.size() > 1) comm.group({0, 1}).barrier();
        };
        comm.run_step(how, step, sum);
        int members = 0;
        for (const int rank : job_ranks_of(comm)) members |= 1 << rank;
        CHECK(std::count(sum.begin(), sum.end(), members) == std::ssize(sum));
        histories[me].push_back(members);
        job.compute(rest);
      }
      finished.insert(me);
    } catch (const error& why) {
      causes[me] = why.what();
    }
  }

  /// Nobody has counted a step in another way than anyone else.
  void check_one_history() const {
    std::vector<int> longest;
    for (const auto& [rank, history] : histories) {
      if (history.size() > longest.size() && !job.died(rank)) longest = history;
    }
    for (const auto& [rank, history] : histories) {
      if (!job.died(rank)) CHECK(std::equal(history.begin(), history.end(), longest.begin()));
    }
  }

  simulated_job& job;
  int steps = 5;
  bool uses_groups = false;
  duration rest{0};
  recovery_options how{};
  std::map<int, std::vector<int>> histories{};
  std::map<int, std::string> causes{};
  std::set<int> finished{};
};

}  // namespace

TEST_CASE("survivors agree on who is left and on their flags, whoever dies and whenever") {
  for_each_seed(200, [](dice& roll) {
    const int ranks = roll.between(2, 8);
    simulated_job job(flat_network(ranks), roll, {{.timeout = 4s}});
    kill_some(job, roll, ranks, 40ms);
    std::map<int, std::pair<std::uint32_t, std::vector<int>>> outcomes;
    REQUIRE(job.run([&](communicator& comm) {
      job.compute(up_to(roll, 5ms));
      const std::uint32_t flags = comm.agree(~(1U << comm.rank()));
      communicator rest = comm.shrink();
      outcomes[comm.rank()] = {flags, job_ranks_of(rest)};
      job.serve(rest, 30s);  // one that closes is no survivor
    }));
    std::erase_if(outcomes, [&](const auto& each) { return job.died(each.first); });
    for (const auto& [rank, outcome] : outcomes) {
      CHECK(outcome == outcomes.begin()->second);
      CHECK((outcome.first >> rank & 1U) == 0);
      CHECK(std::count(outcome.second.begin(), outcome.second.end(), rank) == 1);
    }
  });
}

TEST_CASE("a step counts at all survivors or at none, under random kills") {
  for_each_seed(150, [](dice& roll) {
    const int ranks = roll.between(2, 7);
    simulated_job job(flat_network(ranks), roll, {{.timeout = 4s}});
    kill_some(job, roll, ranks, 100ms);
    training run(job);
    run.uses_groups = roll.one_in(2);
    REQUIRE(job.run(std::ref(run)));
    run.check_one_history();
    for (int rank = 0; rank < ranks; ++rank) {
      INFO(run.causes[rank]);
      CHECK((job.died(rank) || run.finished.contains(rank)));
    }
  });
}

TEST_CASE("a cut or a pause of any length leaves one history, and a short one harms nobody") {
  for_each_seed(150, [](dice& roll) {
    const int ranks = roll.between(2, 7);
    simulated_job job(flat_network(ranks), roll, {{.timeout = 4s}});
    std::set<int> side{roll.between(0, ranks - 1)};
    const bool is_short = roll.one_in(3);
    const duration lasting = is_short ? up_to(roll, 2800ms) : 3s + up_to(roll, 15s);
    if (roll.one_in(2)) {
      job.suspend(*side.begin(), up_to(roll, 60ms), lasting);
    } else {
      while (roll.one_in(2)) side.insert(roll.between(0, ranks - 1));
      job.cut(side, up_to(roll, 60ms), lasting);
    }
    training run(job);
    run.steps = 12;
    run.rest = roll.one_in(2) ? 0s : 1s;
    REQUIRE(job.run(std::ref(run)));
    run.check_one_history();
    for (int rank = 0; rank < ranks; ++rank) {
      INFO("rank ", rank, " after ", lasting.count(), " ns: ", run.causes[rank]);
      // A cut that heals just as both sides give up may cost either.
      const bool in_majority = !side.contains(rank) && 2 * std::ssize(side) < ranks;
      if (is_short || (in_majority && lasting > 7s)) CHECK(run.finished.contains(rank));
    }
  });
}

TEST_CASE(
    "after a cut, the larger side goes on, or the one with the lowest rank, or both if asked") {
  const auto those_who_go_on = [](int ranks, const std::set<int>& side, quorum rule,
                                  int dead = -1) {
    dice roll(1);
    simulated_job job(flat_network(ranks), roll, {{.timeout = 2s}});
    if (dead >= 0) job.kill(dead, 1ms, false);
    job.cut(side, 500ms, 1h);
    training run(job);
    run.rest = 400ms;
    run.how.quorum = rule;
    REQUIRE(job.run(std::ref(run)));
    for (const auto& [rank, cause] : run.causes) {
      CHECK((rank == dead || mentions(cause, "no majority")));
      CHECK(job.ended_after(rank) < 10s);
    }
    return run.finished;
  };
  CHECK(those_who_go_on(3, {0}, quorum::majority) == std::set{1, 2});
  CHECK(those_who_go_on(4, {0, 3}, quorum::majority) == std::set{0, 3});
  CHECK(those_who_go_on(5, {1, 4}, quorum::majority, 0) == std::set{1, 4});
  CHECK(those_who_go_on(12, {11}, quorum::majority).size() == 11);
  CHECK(those_who_go_on(3, {0}, quorum::none) == std::set{0, 1, 2});
}

TEST_CASE("a rank that its accuser cannot reach hears from others, and does not go on alone") {
  dice roll(1);
  simulated_job job(flat_network(3), roll, {{.timeout = 2s}});
  job.cut({2}, 0s, 1h, {1});
  REQUIRE(job.run([&](communicator& comm) {
    int value = 0;
    CHECK(code_of([&] { comm.receive(value, (comm.rank() + 2) % 3); }) == errc::timed_out);
    CHECK(comm.loss_of(2));
    if (comm.rank() == 2) {
      CHECK(code_of([&] { comm.shrink({.quorum = quorum::none}); }) == errc::timed_out);
    } else {
      CHECK(comm.shrink().size() == 2);
    }
  }));
}

TEST_CASE("a rank that comes too late to a shrink is left out") {
  dice roll(1);
  simulated_job job(flat_network(3), roll, {{.timeout = 2s}});
  REQUIRE(job.run([&](communicator& comm) {
    if (comm.rank() == 0) {
      job.compute(3s);
      CHECK(code_of([&] { comm.shrink(); }) == errc::timed_out);
      return;
    }
    communicator rest = comm.shrink();
    CHECK(job_ranks_of(rest) == std::vector{1, 2});
    job.serve(rest, 5s);
    rest.barrier();
  }));
}

TEST_CASE("agreement waits for a rank that answers, and meets one that shrinks") {
  dice roll(1);
  simulated_job job(flat_network(3), roll, {{.timeout = 2s}});
  REQUIRE(job.run([&](communicator& comm) {
    if (comm.rank() < 2) job.serve(comm, comm.rank() == 0 ? 9s : 20s);
    CHECK(comm.agree(comm.rank() == 1 ? 6 : 3) == 2);
    comm.barrier();
    job.serve(comm, 1s);
    if (comm.rank() > 0) CHECK(comm.agree(1) == 0);
    CHECK(comm.shrink().size() == 3);
  }));
}

TEST_CASE("a step that fails for another reason than a loss throws everywhere, and is undone") {
  for (const bool by_mismatch : {true, false}) {
    dice roll(1);
    simulated_job job(flat_network(4), roll);
    REQUIRE(job.run([&](communicator& comm) {
      const bool odd = comm.rank() == 2;
      std::vector<int> data(10, 1);
      const auto step = [&] {
        comm.allreduce(data, std::plus{});
        if (odd && !by_mismatch) throw std::domain_error("its own");
        comm.allreduce(std::span(data).first(odd ? 9 : 10), std::plus{});
      };
      if (odd && !by_mismatch) {
        CHECK_THROWS_AS(comm.run_step(step, data), std::domain_error);
      } else {
        CHECK(code_of([&] { comm.run_step(step, data); }) ==
              (by_mismatch ? errc::mismatch : errc::cancelled));
      }
      CHECK(data == std::vector(10, 1));
    }));
  }
}

TEST_CASE("a rank that returns after the others have finished without it does not go on alone") {
  for (const int sleeper : {0, 2}) {
    for (const bool cut_off : {false, true}) {
      dice roll(1);
      simulated_job job(flat_network(3), roll, {{.timeout = 2s}});
      job.loses_notices = true;
      if (cut_off) job.cut({sleeper}, 1s, 20s);
      training run(job);
      REQUIRE(job.run([&](communicator& comm) {
        comm.barrier();
        if (comm.rank() == sleeper) job.compute(30s);
        run(comm);
      }));
      CHECK(run.histories[sleeper].empty());
      CHECK(run.finished.size() == 2);
    }
  }
}

TEST_CASE(
    "an agreement outlasts many others, a close in a callback, and crossed ones are an error") {
  dice roll(1);
  simulated_job job(flat_network(3), roll, {{.timeout = 2s}});
  REQUIRE(job.run([&](communicator& comm) {
    if (comm.rank() != 1) {
      communicator pair = comm.group({0, 2});
      for (int round = 0; round < 300; ++round) pair.agree(1);
    }
    CHECK(comm.agree(5) == 5);

    communicator a = comm.split(0, 0);
    communicator b = comm.split(0, 0);
    CHECK(code_of([&] { (comm.rank() == 0 ? a : b).agree(1); }) == errc::mismatch);

    comm.ibarrier().then([&](std::error_code code) { comm.close(code); });
    CHECK(comm.agree(3) == 3);
  }));
}
