// The default planner on many sites, on counts that change, and against its own candidates.
#include <coppice/detail/job/plan_cache.hpp>
#include <coppice/detail/model/assumed.hpp>
#include <coppice/detail/packing/bound.hpp>
#include <coppice/planners/algorithm.hpp>
#include <coppice/schedule/simulate.hpp>
#include <coppice/schedule/verify.hpp>

#include <doctest/doctest.h>

#include "../support/random_network.hpp"
#include "networks.hpp"

#include <numeric>
#include <optional>

namespace plans_test {

using namespace coppice;
using enum collective;
using detail::seconds;
namespace samples = network_samples;

schedule built(const detail::candidate& entry, const network& net, const call& what) {
  constexpr int everyone = detail::builder::everyone;
  return detail::build(*entry.how, topology_of(net), what, entry.segment, everyone, {}).plan;
}

double bound_for(const network& net, const call& what) {
  const std::uint64_t bytes = detail::whole_bytes(what, net.size());
  return seconds(detail::bound_of(topology_of(net), what.kind, bytes, what.root).time);
}

TEST_CASE("the choice is the best listed") {
  for (int seed = 0; seed < 16; ++seed) {
    support::dice roll(seed);
    network_description guessed = samples::sparse(roll.between(6, 14), 1 + seed % 3, seed);
    for (network_link& link : guessed.links) link.assumed = roll.one_in(3);
    const network net = seed % 2 == 0 ? network(guessed)
                                      : support::random_network(roll, 2 + seed / 2, seed % 3 == 0);
    for (const collective kind : {broadcast, reduce, allreduce, allgather, scatter, alltoall}) {
      const int bits = roll.between(3, detail::has_blocks(kind) ? 20 : 24);
      const call what{kind, std::uint64_t{1} << bits};
      detail::contest field = detail::chooser(net).hold_contest(what);
      const duration chosen = simulate(built(field.decide(), net, what), net).time;
      for (const detail::candidate& entry : field.entries()) {
        INFO("seed ", seed, ": ", name_of(kind), " by ", entry.family, " ", entry.variant);
        CHECK(chosen <= simulate(built(entry, net, what), net).time);
      }
    }
  }
}

void check_near_bound(const network_description& description, collective kind) {
  const network net(description);
  const std::uint64_t blocks = detail::has_blocks(kind) ? net.size() : 1;
  const call what{kind, (std::uint64_t{1} << 32) / blocks, 1, detail::has_root(kind) ? 7 : 0};
  INFO(name_of(kind), " among ", net.size());
  detail::contest field = detail::chooser(net).hold_contest(what);
  const detail::candidate& best = field.decide();
  const detail::traffic totals = traffic_of(*best.how, topology_of(net), what, best.segment);
  const double bound = bound_for(net, what);
  CHECK(seconds(totals.period(best.segment)) >= bound);
  CHECK(seconds(totals.estimate(best.segment)) < 1.3 * bound);
  const call small{kind, detail::has_blocks(kind) ? 1U : 3U, 4, what.root};
  CHECK_NOTHROW(verify(built(best, net, small)));
}

TEST_CASE("large calls among many sites are near the bound") {
  for (const collective kind : {broadcast, reduce, allreduce}) {
    check_near_bound(samples::cloud(81), kind);
    check_near_bound(samples::sparse(100, 3), kind);
    check_near_bound(samples::uplinks(90), kind);
  }
  check_near_bound(samples::sparse(300, 2), allreduce);
  check_near_bound(samples::full_mesh(81, 100, 100), broadcast);
  check_near_bound(samples::uplinks(81), allgather);
}

TEST_CASE("beyond the solver's reach, no published single tree does better") {
  constexpr int everyone = detail::builder::everyone;
  for (const network_description& described :
       {samples::sparse(100, 2), samples::uplinks(81), samples::slurm_tree(80, 8, 4)}) {
    const network net(described);
    detail::chooser planner(net);
    for (const call& what : {call{broadcast, 4096}, call{broadcast, 1U << 23U},
                             call{allreduce, 1U << 15U}, call{allreduce, 1U << 21U}}) {
      const duration chosen = simulate(planner.plan(what, everyone).plan, net).time;
      for (const char* name : {"flat", "chain", "binary", "binomial", "fnf", "magpie", "plogp",
                               "grow", "multiport-grow", "routed-binomial"}) {
        INFO(name_of(what.kind), " of ", what.bytes(), " among ", net.size(), " by ", name);
        const duration time = simulate(algorithm(name).plan(net, what, everyone).plan, net).time;
        CHECK(chosen <= time + time / 40);  // which the default gives up for wider segments
      }
    }
  }
}

TEST_CASE("the bound of an allreduce on a long ring counts all of its links") {
  samples::dice roll(1);
  samples::site_map ring(300, 100, roll);
  for (int site = 0; site < 300; ++site) ring.link(site, (site + 1) % 300, samples::megabits(8));
  const network net(ring.net);
  CHECK(bound_for(net, {broadcast, 1'000'000}) == doctest::Approx(0.5));
  CHECK(bound_for(net, {allreduce, 1'000'000}) == doctest::Approx(299.0 / 300));
}

TEST_CASE("two trees load no port and no place's border with more than one copy") {
  for (int seed = 0; seed < 30; ++seed) {
    support::dice roll(seed);
    const network net(
        samples::slurm_tree(roll.between(2, 70), roll.between(1, 6), roll.between(1, 4)),
        roll.between(1, 3));
    const detail::topology& model = topology_of(net);
    const call what{broadcast, 1000, 1, roll.between(0, net.size() - 1)};
    const detail::two_trees both(model, what.root);
    const detail::traffic totals = traffic_of(both.recipe_for(broadcast), model, what);
    std::uint64_t most = 0;
    for (int id = 0; id < model.memory_of(0); ++id) most = std::max(most, totals.bytes_on(id));
    CHECK(most == 1000);
    for (const collective kind : {broadcast, reduce, allreduce}) {
      const detail::candidate entry{"", "", detail::share(both.recipe_for(kind)), 400};
      CHECK_NOTHROW(verify(built(entry, net, {kind, 1000, 1, what.root})));
    }
  }
  for (const collective kind : {broadcast, allreduce}) {
    check_near_bound(samples::slurm_tree(2100), kind);
  }
}

TEST_CASE("counts that move a little share a class, and no plan depends on earlier calls") {
  const network net(samples::full_mesh(8, 50, 500));
  support::dice roll(1);
  std::vector<int> members(6);
  std::iota(members.begin(), members.end(), 0);
  detail::plan_cache used(1, net, {});
  for (const collective kind : {allgatherv, reduce_scatterv, scatterv, gatherv, broadcast}) {
    std::optional<detail::size_class> first;
    for (int step = 0; step < 3; ++step) {
      std::vector<std::uint64_t> counts;
      for (const int tenths : {7, 13, 10, 2, 15, 8, 11, 14}) {
        counts.push_back((1U << 22U) / 1000 * tenths * roll.between(98, 102));
      }
      const call what =
          kind == broadcast ? call{kind, counts[2]} : call{.kind = kind, .counts = counts};
      const std::span<const int> group(members.data(), kind == broadcast ? members.size() : 0);
      INFO(name_of(kind), " in step ", step);
      CHECK(used.find({what}, {}, group)->fingerprint ==
            detail::plan_cache(2, net, {}).find({what}, {}, group)->fingerprint);
      const detail::size_class now(topology_of(net), detail::normalized(what, net.size()));
      if (!first) first = now;
      CHECK(now == first);
    }
  }
}

/// The candidates that are packed for just these counts.
detail::contest exact_field(const network& net, const call& what) {
  detail::contest exact(topology_of(net), what, "packed", 0);
  detail::layering layers(net, what);
  detail::packed_shapes(net).enter_all(exact, layers, what);
  return exact;
}

TEST_CASE("a packing is refitted to counts that differ from those of their class") {
  const network net(samples::full_mesh(8, 50, 500));
  for (const collective kind : {allgatherv, reduce_scatterv, scatterv, gatherv}) {
    std::vector<std::uint64_t> counts{6, 16, 7, 14, 6, 15, 8, 8};
    for (std::uint64_t& count : counts) count <<= 22U;
    const call what = detail::normalized({.kind = kind, .counts = counts}, net.size());
    const detail::contest exact = exact_field(net, what);
    const detail::candidate chosen = detail::chooser(net).hold_contest(what).decide();
    const detail::traffic totals = traffic_of(*chosen.how, topology_of(net), what, chosen.segment);
    INFO(name_of(kind));
    CHECK(seconds(totals.period(chosen.segment)) < 1.1 * seconds(exact.favourite().period));
  }
}

TEST_CASE("a refitted packing takes no slow detours") {
  const network net(samples::full_mesh(20, 50, 500));
  samples::dice roll(40);
  std::vector<std::uint64_t> counts(net.size());
  for (std::uint64_t& count : counts) count = (1U << 20U) / 100 * roll.between(60, 140);
  const call asked{.kind = allgatherv, .counts = counts};
  const call what = detail::normalized(asked, net.size());
  const auto time_of = [&](const detail::candidate& entry) {
    return seconds(simulate(detail::as_asked(built(entry, net, what), asked), net).time);
  };
  CHECK(time_of(detail::chooser(net).hold_contest(what).decide()) <
        1.05 * time_of(exact_field(net, what).decide()));
}

TEST_CASE("counts that are uneven within their class get no plan that only suits even ones") {
  const network net(samples::cloud(20));
  std::vector<std::uint64_t> counts(net.size(), 14U << 20U);
  counts[3] = counts[11] = 24U << 20U;
  for (const collective kind : {allgatherv, reduce_scatterv}) {
    const call asked{.kind = kind, .counts = counts};
    const call what = detail::normalized(asked, net.size());
    const auto time_of = [&](const detail::candidate& entry) {
      return seconds(simulate(detail::as_asked(built(entry, net, what), asked), net).time);
    };
    INFO(name_of(kind));
    CHECK(time_of(detail::chooser(net).hold_contest(what).decide()) <
          1.05 * time_of(exact_field(net, what).decide()));
  }
}

TEST_CASE("the scratch that a fabric asks for is not used within one host") {
  constexpr std::uint64_t mebibyte = 1U << 20U;
  constexpr std::uint64_t asked = 64 * mebibyte;
  const auto scratch_of = [](const char* other_host, std::uint64_t budget) {
    const network net = detail::assumed_network({{"a", "a"}, {other_host, other_host}});
    detail::plan_cache plans(0, net, {.window_budget = budget});
    return plans.find({{allreduce, 1U << 30U}}, {}, {})->code.scratch_bytes;
  };
  CHECK(scratch_of("a", asked) == scratch_of("a", 0));
  CHECK(scratch_of("b", asked) / mebibyte == 64);
  CHECK(scratch_of("b", 0) / mebibyte == 2);
}

}  // namespace plans_test
