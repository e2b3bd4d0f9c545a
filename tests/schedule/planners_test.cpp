#include <coppice/planners/algorithm.hpp>
#include <coppice/schedule/simulate.hpp>
#include <coppice/schedule/verify.hpp>

#include <doctest/doctest.h>

#include "../support/random_network.hpp"

using namespace coppice;

namespace {

call random_call(support::dice& roll, collective kind, int ranks) {
  constexpr std::array<std::uint64_t, 6> counts{0, 1, 7, 300, 5000, 40001};
  constexpr std::array<std::uint64_t, 4> element_sizes{1, 4, 8, 12};
  const int order = roll.between(-1, 2);
  return {kind, counts.at(roll.between(0, 5)), element_sizes.at(roll.between(0, 3)),
          roll.between(0, ranks - 1), static_cast<operand_order>(std::max(order, 0))};
}

template <class Check>
void for_random_calls(int seeds, Check check) {
  for (int seed = 0; seed < seeds; ++seed) {
    support::dice roll(seed);
    const network net = support::random_network(roll, roll.between(1, 13));
    for (int kind = 0; kind < static_cast<int>(collective::send_receive); ++kind) {
      const call what = random_call(roll, static_cast<collective>(kind), net.size());
      INFO("seed ", seed, ": ", name_of(what.kind), " of ", what.count, " among ", net.size());
      check(roll, net, detail::normalized(what, net.size()));
    }
  }
}

}  // namespace

TEST_CASE("every candidate of the default planner verifies on random networks") {
  for_random_calls(60, [](support::dice&, const network& net, const call& what) {
    const detail::contest field = detail::chooser(net).hold_contest(what);
    for (const detail::candidate& entry : field.entries()) {
      INFO(entry.family, " ", entry.variant);
      const detail::planned made = detail::build(*entry.how, topology_of(net), what, entry.segment,
                                                 detail::builder::everyone, {});
      CHECK_NOTHROW(verify(made.plan));
    }
  });
}

TEST_CASE("every named algorithm verifies on random networks, or says that it cannot") {
  for_random_calls(16, [](support::dice& roll, const network& net, const call& what) {
    const std::uint64_t segment = roll.one_in(2) ? 0 : roll.between(1000, 9000);
    for (const algorithm& how : algorithm::all(segment)) {
      if (!how.plans(what.kind)) continue;
      INFO(how.name(), " in segments of ", segment);
      try {
        verify(make_schedule(how, net, what));
      } catch (const error& failure) {
        INFO(std::string(failure.what()));
        CHECK(failure.code() == errc::unsupported);
        const bool ordered = what.order != operand_order::any;
        CHECK((how.name() == "two-switch" ||
               (ordered && (how.name() == "packed" || how.name() == "ring"))));
      }
    }
  });
}
