// Learning rates from a job's own transfers.
#include <coppice/detail/survey/learning.hpp>

#include <doctest/doctest.h>

#include "made_up.hpp"

#include <vector>

namespace learning_tests {

using namespace coppice;
using detail::passage;
using detail::rate_learner;
using made_up::mbit;
using made_up::mesh;

/// A second's worth of bytes that arrive at `speed`, from a sender that had them at `ready`.
passage passing(rate speed, rate ready, std::uint64_t queueing = 0) {
  const std::uint64_t kib = detail::ceil_div(speed.bits_per_second, 8192);
  const std::uint64_t readying = 1'000'000 * speed.bits_per_second / ready.bits_per_second;
  return {{kib, kib * readying, 0, readying}, {kib, kib * 1'000'000, kib * queueing, 1'000'000}};
}

/// Among three sites, of which the first sends to the second.
bool learn_first_link(rate_learner& learner, rate truth) {
  const rate paced = learner.current().bandwidth(0, 1);
  std::vector<passage> readings(9);
  readings[1] = passing(std::min(truth, paced), paced);
  return learner.learn(readings);
}

TEST_CASE("a cut link is lowered, and the link that it starves is not") {
  rate_learner learner{network(mesh(3, 1, mbit(100)))};
  std::vector<passage> readings(9);
  readings[1] = passing(mbit(10), mbit(100));
  readings[2] = passing(mbit(100), mbit(100));
  readings[5] = passing(mbit(10), mbit(10));
  CHECK(learner.learn(readings));
  CHECK(learner.current().bandwidth(0, 1) == mbit(10));
  CHECK(learner.current().bandwidth(1, 0) == mbit(100));
  CHECK(learner.current().bandwidth(0, 2) == mbit(100));
  CHECK(learner.current().bandwidth(1, 2) == mbit(100));
}

TEST_CASE("a link whose acknowledgements are held up is not blamed") {
  rate_learner learner{network(mesh(3, 1, mbit(100)))};
  std::vector<passage> readings(9);
  readings[1] = passing(mbit(10), mbit(100), 500'000);
  bool both_cut = false;
  SUBCASE("one way") {}
  SUBCASE("unless it has a queue too") { both_cut = true; }
  readings[3] = passing(mbit(10), mbit(100), both_cut ? 400'000 : 40'000);
  CHECK(learner.learn(readings));
  CHECK(learner.current().bandwidth(0, 1) == mbit(10));
  CHECK(learner.current().bandwidth(1, 0) == mbit(both_cut ? 10 : 100));
}

TEST_CASE("an uplink is blamed only if all that leaves is strained") {
  network_description given = mesh(3, 1, {});
  given.places[0].uplink = mbit(200);
  rate_learner learner{network(given)};
  std::vector<passage> readings(9);
  readings[1] = passing(mbit(10), mbit(100));
  SUBCASE("all") {
    readings[2] = readings[1];
    CHECK(learner.learn(readings));
    CHECK(topology_of(learner.current()).places()[1].uplink == mbit(20));
    CHECK(learner.current().bandwidth(0, 1) == mbit(20));
  }
  SUBCASE("one path") {
    readings[2] = passing(mbit(100), mbit(100));
    CHECK(learner.learn(readings));
    CHECK(learner.current().bandwidth(0, 1) == mbit(10));
    CHECK(learner.current().bandwidth(0, 2) == mbit(200));
  }
}

TEST_CASE("a small drop counts when it comes twice running") {
  rate_learner learner{network(mesh(3, 1, mbit(100)))};
  CHECK_FALSE(learn_first_link(learner, mbit(70)));
  for (int i = 0; i < 5; ++i) CHECK_FALSE(learn_first_link(learner, mbit(100)));
  CHECK_FALSE(learn_first_link(learner, mbit(70)));
  CHECK_FALSE(learn_first_link(learner, mbit(60)));
  CHECK(learn_first_link(learner, mbit(60)));
  CHECK(learner.current().bandwidth(0, 1) == mbit(60));
}

TEST_CASE("a lowered rate is tried higher ever more seldom, and recovers up to the given one") {
  rate_learner learner{network(mesh(3, 1, mbit(100)))};
  CHECK(learn_first_link(learner, mbit(10)));
  int changes = 0;
  for (int i = 0; i < 200; ++i) {
    changes += learn_first_link(learner, mbit(10)) ? 1 : 0;
    CHECK(learner.current().bandwidth(0, 1) <= mbit(13));
  }
  CHECK(changes == 6);
  for (int i = 0; i < 100; ++i) learn_first_link(learner, mbit(1000));
  CHECK(learner.current().bandwidth(0, 1) == mbit(100));
}

TEST_CASE("a guessed rate is corrected in either direction") {
  network_description given = mesh(3, 1, mbit(1000));
  for (network_link& link : given.links) link.assumed = true;
  rate_learner learner{network(given)};
  std::vector<passage> readings(9);
  readings[1] = passing(mbit(3000), mbit(10'000));
  readings[2] = passing(mbit(100), mbit(10'000));
  CHECK(learner.learn(readings));
  CHECK(learner.current().bandwidth(0, 1) == mbit(3000));
  CHECK(learner.current().bandwidth(0, 2) == mbit(100));
}

}  // namespace learning_tests
