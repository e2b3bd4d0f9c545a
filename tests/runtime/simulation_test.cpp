// The real communicator among faults, in simulated time.
#include <doctest/doctest.h>

#include <algorithm>
#include <set>

#include "checked_job.hpp"

using namespace coppice;
using namespace std::chrono_literals;
using namespace support;

namespace {

network routed_network(dice& roll, int ranks) {
  for (;;) {
    network net = random_network(roll, ranks);
    bool routed = true;
    for (int pair = 0; pair < ranks * ranks; ++pair)
      routed &= net.reaches(pair / ranks, pair % ranks);
    if (routed) return net;
  }
}

std::vector<int> random_group(dice& roll, int ranks) {
  std::vector<int> members;
  for (int rank = 0; rank < ranks; ++rank) {
    if (roll.one_in(2) || rank + 2 - std::ssize(members) >= ranks) {
      members.insert(members.begin() + roll.between(0, static_cast<int>(members.size())), rank);
    }
  }
  return members;
}

enum class mishap { none, death, freeze, disagreement, deadline, cancel, drop, pause, cut };

/// Two groups make two calls each, in any order. Something befalls the first group's rank 0.
class troubled_job {
 public:
  explicit troubled_job(dice& roll)
      : roll_(roll),
        ranks_(roll.between(2, 6)),
        job_(routed_network(roll, ranks_), roll, settings(roll)),
        groups_{random_group(roll, ranks_), random_group(roll, ranks_)},
        what_(static_cast<mishap>(roll.between(0, 8))),
        scripts_(ranks_) {}

  void run() {
    for (std::uint32_t key = 0; key < 4; ++key) add_call(key, groups_.at(key % 2));
    for (int rank = 0; rank < ranks_; ++rank) {
      for (scripted_job::act& next : scripts_[rank]) job_.add(rank, std::move(next));
    }
    const bool frozen = what_ == mishap::freeze;
    if (is_fatal())
      job_.kill(victim(), std::chrono::microseconds(roll_.between(0, 20'000)), frozen);
    const duration healed = std::chrono::seconds(is_passing() ? roll_.between(1, 55) : 0);
    const duration begins = std::chrono::microseconds(roll_.between(0, 20'000));
    if (what_ == mishap::pause) job_.suspend(victim(), begins, healed);
    if (what_ == mishap::cut) job_.cut({groups_[0].begin(), groups_[0].end() - 1}, begins, healed);
    REQUIRE(job_.run());
    CHECK(owed_ == 0);
    for (int rank = 0; rank < ranks_; ++rank)
      CHECK(job_.ended_after(rank) < (frozen ? 130s : healed + 10s));
  }

 private:
  static detail::job_settings settings(dice& roll) {
    return {{.timeout = 60s, .pacing = false, .allowance_pool = roll.one_in(2) ? 0U : 1U << 20U},
            {.window_budget = roll.one_in(2) ? 1U : 1U << 20U}};
  }

  int victim() const { return groups_[0][0]; }
  bool is_fatal() const { return what_ == mishap::death || what_ == mishap::freeze; }

  bool is_passing() const { return what_ == mishap::pause || what_ == mishap::cut; }

  bool is_spared(const std::vector<int>& among) const {
    if (is_fatal()) return std::count(among.begin(), among.end(), victim()) == 0;
    return what_ == mishap::none || is_passing() || among != groups_[0];
  }

  void add_call(std::uint32_t key, const std::vector<int>& among) {
    call made = random_call(roll_, static_cast<int>(among.size()));
    made.count = std::min<std::uint64_t>(made.count, 3001);
    const call other{collective::allreduce, made.count + 1, sizeof(affine)};
    const bool steered = roll_.one_in(2);
    const mishap here = key == 0 ? what_ : mishap::none;
    for (int rank = 0; rank < std::ssize(among); ++rank) {
      const bool differs = rank == 0 && here == mishap::disagreement;
      scripted_job::act next = job_.collective_at(rank, differs ? other : made, false, among);
      if (rank == 0 && here == mishap::deadline)
        next.limit = std::chrono::microseconds(roll_.between(0, 9000));
      next.cancels = rank == 0 && here == mishap::cancel;
      next.drops_group = rank == 0 && here == mishap::drop;
      if (is_spared(among)) {
        ++owed_;
        next.then = [this, check = next.then] {
          --owed_;
          check();
        };
      }
      next.how.key = key;
      if (steered) next.how.steering = steering::cheapest<>{};
      next.overlaps_next = true;
      if (roll_.one_in(4)) next.pause = std::chrono::milliseconds(roll_.between(1, 20));
      std::vector<scripted_job::act>& script = scripts_[among[rank]];
      script.insert(script.begin() + roll_.between(0, static_cast<int>(script.size())), next);
    }
  }

  dice& roll_;
  int ranks_;
  checked_job job_;
  std::array<std::vector<int>, 2> groups_;
  mishap what_;
  std::vector<std::vector<scripted_job::act>> scripts_;
  int owed_ = 0;  // calls that must still end well
};

}  // namespace

TEST_CASE("whatever befalls one group, no call hangs or is wrong, and the others carry on") {
  for_each_seed(1000, [](dice& roll) { troubled_job(roll).run(); });
}

TEST_CASE("the error lists every rank that never makes the call") {
  for (const bool by_deadline : {false, true}) {
    dice roll(1);
    constexpr int ranks = 24;
    checked_job job(flat_network(ranks), roll, {{.timeout = by_deadline ? 60s : 4s}});
    const std::set absent{5, 11, 22};
    for (int rank = 0; rank < ranks; ++rank) {
      scripted_job::act next = job.collective_at(rank, {collective::barrier});
      if (absent.contains(rank)) next.pause = 30s;
      if (by_deadline) next.limit = 4s;
      job.add(rank, next);
    }
    REQUIRE(job.run());
    for (int rank = 0; rank < ranks; ++rank) {
      const std::string cause = job.cause_at(rank, errc::timed_out);
      const std::string listed = cause.substr(by_deadline ? cause.find("waited") : 0);
      INFO(cause);
      for (int other = 0; other < ranks; ++other) {
        CHECK(mentions(listed, "rank " + std::to_string(other) + " (") == absent.contains(other));
      }
      if (!absent.contains(rank)) CHECK(job.ended_after(rank) < 5s);
    }
  }
}

TEST_CASE("a rank that starts a call and stays away accuses nobody when it returns") {
  dice roll(1);
  checked_job job(flat_network(2), roll, {{.timeout = 2s}});
  scripted_job::act early = job.message_at(0, 1, 0, 1);
  early.overlaps_next = true;
  job.add(0, early);
  job.add(0, {.pause = 10s});
  scripted_job::act late = job.message_at(1, 1, 0, 1);
  late.pause = 11s;
  job.add(1, late);
  REQUIRE(job.run());
  job.check_no_failure();
  CHECK(job.completed == 2);
}
