// Uneven collectives, scans, limits and large jobs, from the planners to the plan cache.
#include <coppice/detail/base/kernels.hpp>
#include <coppice/detail/job/plan_cache.hpp>
#include <coppice/detail/packing/bound.hpp>
#include <coppice/planners/algorithm.hpp>
#include <coppice/schedule/simulate.hpp>
#include <coppice/schedule/verify.hpp>

#include <doctest/doctest.h>

#include "../network/refusal.hpp"
#include "../support/random_network.hpp"

#include <cmath>
#include <numeric>

namespace uneven_test {

using namespace coppice;
using namespace std::chrono_literals;
using enum collective;
using counts = std::vector<std::uint64_t>;

constexpr std::array uneven_kinds{scatterv, gatherv, allgatherv, reduce_scatterv};

counts random_counts(support::dice& roll, int how_many) {
  const int most = std::array{0, 3, 500, 30'000}.at(roll.between(0, 3));
  counts all(how_many);
  for (std::uint64_t& count : all) count = roll.one_in(3) ? 0 : roll.between(0, most);
  if (roll.one_in(3)) all[roll.between(0, how_many - 1)] = 50'001;
  return all;
}

call random_call(support::dice& roll, collective kind, int ranks, counts& storage) {
  call what{kind, std::array<std::uint64_t, 4>{0, 1, 300, 9001}.at(roll.between(0, 3)),
            std::array<std::uint64_t, 4>{1, 8, 13, 1031}.at(roll.between(0, 3)),
            roll.between(0, ranks - 1),
            static_cast<operand_order>(std::max(roll.between(-1, 2), 0))};
  if (detail::is_uneven(kind)) {
    what.counts = storage = random_counts(roll, kind == alltoallv ? ranks * ranks : ranks);
    what.element_size = std::min<std::uint64_t>(what.element_size, 13);
  }
  return what;
}

network mesh(bool round_robin, rate limit = {}) {
  network_description sites;
  for (int site = 0; site < 4; ++site) {
    sites.places.push_back({.name = std::to_string(site), .latency = 100us});
    for (int other = 0; other < site; ++other) {
      sites.links.push_back({std::to_string(site), std::to_string(other), 10ms, rate{100'000'000}});
      sites.links.back().limit = limit;
    }
  }
  for (int rank = 0; rank < 16; ++rank) {
    sites.places[round_robin ? rank % 4 : rank / 4].ranks.push_back(rank);
  }
  return network(sites);
}

double seconds_for(const network& net, const call& what) {
  return detail::seconds(simulate(make_schedule(automatic{}, net, what), net).time);
}

TEST_CASE("every candidate for an uneven collective or a scan verifies on random networks") {
  for (int seed = 0; seed < 24; ++seed) {
    support::dice roll(seed);
    const network net = support::random_network(roll, roll.between(1, 13), seed % 3 == 0);
    for (const collective kind :
         {scatterv, gatherv, allgatherv, reduce_scatterv, inclusive_scan, exclusive_scan}) {
      counts storage;
      const call asked = random_call(roll, kind, net.size(), storage);
      const call what = detail::normalized(asked, net.size());
      detail::chooser planner(net);
      const detail::contest field = planner.hold_contest(what);
      for (const detail::candidate& entry : field.entries()) {
        INFO("seed ", seed, ": ", name_of(kind), " by ", entry.family, " ", entry.variant);
        const detail::planned made = detail::build(*entry.how, topology_of(net), what,
                                                   entry.segment, detail::builder::everyone, {});
        CHECK_NOTHROW(verify(detail::as_asked(made.plan, asked)));
      }
    }
  }
}

TEST_CASE("named algorithms take uneven counts too") {
  for (int seed = 0; seed < 4; ++seed) {
    support::dice roll(seed);
    const network net = support::random_network(roll, roll.between(2, 9));
    for (const collective kind : uneven_kinds) {
      const counts blocks = random_counts(roll, net.size());
      for (const algorithm& how : algorithm::all()) {
        if (!how.plans(kind) || how.name() == "two-switch") continue;
        INFO("seed ", seed, ": ", name_of(kind), " by ", how.name());
        CHECK_NOTHROW(verify(make_schedule(how, net, {.kind = kind, .root = 1, .counts = blocks})));
      }
    }
  }
}

TEST_CASE("the verifier tells one scan from the other, and one set of counts from another") {
  const network net = mesh(false);
  schedule plan = make_schedule(automatic{}, net, {inclusive_scan, 5});
  plan.what.kind = exclusive_scan;
  CHECK(refusal(errc::invalid_schedule, [&] { verify(plan); }).ends_with("no rank precedes it"));
  counts blocks(16, 2);
  plan = make_schedule(algorithm("direct"), net, {.kind = gatherv, .counts = blocks});
  plan.ranks[1].steps[0].source[0] = {byte_range::input, 0, 2};
  CHECK_NOTHROW(verify(plan));
  plan.ranks[1].steps[0].source = {{byte_range::input, 1, 1}, {byte_range::input, 0, 1}};
  CHECK(refusal(errc::invalid_schedule, [&] { verify(plan); }).ends_with("wrong offset"));
}

TEST_CASE("an alltoallv verifies, or names a pair with no route") {
  int refused = 0;
  for (int seed = 0; seed < 60; ++seed) {
    support::dice roll(seed);
    const network net = support::random_network(roll, roll.between(1, 9));
    counts storage;
    const call what = random_call(roll, alltoallv, net.size(), storage);
    bool routed = true;
    for (int pair = 0; pair < std::ssize(storage); ++pair) {
      routed &= storage[pair] == 0 || net.reaches(pair / net.size(), pair % net.size());
    }
    const std::string outcome =
        refusal(errc::invalid_network, [&] { verify(make_schedule(automatic{}, net, what)); });
    INFO("seed ", seed, ": ", outcome);
    CHECK((routed ? outcome == "no error" : outcome.find("has no route to") != std::string::npos));
    refused += routed ? 0 : 1;
  }
  CHECK(refused > 0);
}

TEST_CASE("a short scan crosses the wide area once, and a long one is pipelined") {
  for (const collective kind : {inclusive_scan, exclusive_scan}) {
    for (const operand_order order : {operand_order::any, operand_order::serial}) {
      CHECK(seconds_for(mesh(false), {kind, 1, 8, 0, order}) < 0.012);
      CHECK(seconds_for(mesh(true), {kind, 1, 8, 0, order}) < 0.012);
      CHECK(seconds_for(mesh(false), {kind, 12'500'000, 1, 0, order}) < 1.1);  // one link's second
    }
  }
}

TEST_CASE("packing follows the counts") {
  const network net = mesh(false);
  counts blocks(16);
  blocks[5] = 37'500'000;  // a second of three links
  CHECK(seconds_for(net, {.kind = allgatherv, .counts = blocks}) < 1.1);
  CHECK(seconds_for(net, {.kind = reduce_scatterv, .counts = blocks}) < 1.1);
  CHECK(seconds_for(net, {.kind = scatterv, .counts = blocks}) < 1.1);
  CHECK(seconds_for(net, {.kind = gatherv, .counts = blocks}) < 1.1);
}

/// Returns how many limited resources the plan uses.
int check_limits(const schedule& plan, const network& net) {
  const detail::topology& model = topology_of(net);
  counts paced(model.resources().size());
  for (int rank = 0; rank < net.size(); ++rank) {
    const detail::program code = detail::compile(plan.ranks[rank], plan.what, {rank, net.size()});
    for (const detail::program::link& link : code.links) {
      if (link.sends.empty()) continue;
      model.route_between(rank, link.peer).for_each_resource([&](int id) {
        if (!model.resources()[id].limit.limited()) return;
        REQUIRE(link.binding);
        paced[id] += link.pace.bits_per_second;
        REQUIRE(paced[id] <= model.resources()[id].limit.bits_per_second);
      });
    }
  }
  return static_cast<int>(paced.size() - std::count(paced.begin(), paced.end(), 0U));
}

TEST_CASE("every plan's connections together keep every limit, and none beats the bound") {
  int limited = 0;
  for (int seed = 0; seed < 6; ++seed) {
    support::dice roll(seed);
    const network net = support::random_network(roll, roll.between(4, 9), true);
    for (int number = 0; number <= static_cast<int>(exclusive_scan); ++number) {
      const auto kind = static_cast<collective>(number);
      counts storage;
      call what = random_call(roll, kind, net.size(), storage);
      what.order = operand_order::any;
      what.element_size = 8;
      for (const char* name : {"auto", "binomial", "chain", "ring", "plogp"}) {
        if (!algorithm(name).plans(kind)) continue;
        INFO("seed ", seed, ": ", name_of(kind), " by ", std::string(name));
        const schedule plan = make_schedule(algorithm(name), net, what);
        limited += check_limits(plan, net);
        if (algorithm(name).name() != "auto") continue;
        const std::uint64_t bytes = detail::whole_bytes(what, net.size());
        CHECK(simulate(plan, net).time >=
              detail::bound_of(topology_of(net), kind, bytes, what.root).time);
      }
    }
  }
  CHECK(limited > 100);
}

bool same_ranges(const std::vector<byte_range>& a, const std::vector<byte_range>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const auto& x, const auto& y) {
    return x.buffer == y.buffer && x.offset == y.offset && x.size == y.size;
  });
}

bool same_part(const rank_schedule& a, const rank_schedule& b) {
  const auto same_step = [](const step& x, const step& y) {
    return x.kind == y.kind && x.peer == y.peer && x.segment == y.segment && x.lead == y.lead &&
           same_ranges(x.source, y.source) && same_ranges(x.target, y.target);
  };
  const auto same_pace = [](const auto& x, const auto& y) { return x.limit == y.limit; };
  return a.scratch == b.scratch &&
         std::equal(a.steps.begin(), a.steps.end(), b.steps.begin(), b.steps.end(), same_step) &&
         std::equal(a.paces.begin(), a.paces.end(), b.paces.begin(), b.paces.end(), same_pace);
}

TEST_CASE("the plans of large jobs verify, keep limits, and are the same when built rank by rank") {
  for (int seed = 0; seed < 12; ++seed) {
    support::dice roll(seed);
    const network net = support::random_network(roll, roll.between(2, 30), seed % 3 == 0);
    const collective kind = std::array{allreduce, broadcast, reduce, allreduce}.at(seed % 4);
    const std::uint64_t count = std::array{1, 700, 50'001}.at(roll.between(0, 2));
    const call what =
        detail::normalized({kind, count, 12, roll.between(0, net.size() - 1)}, net.size());
    detail::contest field(topology_of(net), what, {}, 0);
    detail::layering layers(net, what, 0);
    detail::layered_shapes(field, layers, net, what).enter_all();
    detail::packed_shapes(net).enter_all(field, layers, what);
    for (const detail::candidate& entry : field.entries()) {
      INFO("seed ", seed, ": ", name_of(kind), " by ", entry.family, " ", entry.variant);
      const auto built = [&](int kept) {
        return detail::build(*entry.how, topology_of(net), what, entry.segment, kept, {});
      };
      const detail::planned all = built(detail::builder::everyone);
      CHECK_NOTHROW(verify(all.plan));
      check_limits(all.plan, net);
      detail::builder thorough(topology_of(net), what, entry.segment, 0);
      entry.how->lower(thorough);
      const detail::traffic sampled = traffic_of(*entry.how, topology_of(net), what, entry.segment);
      CHECK(sampled.period(entry.segment) == thorough.totals().period(entry.segment));
      for (int rank = seed % 3; rank < net.size(); rank += 3) {
        const detail::planned one = built(rank);
        CHECK(one.fingerprint == all.fingerprint);
        CHECK(same_part(one.plan.ranks.front(), all.plan.ranks[rank]));
      }
    }
  }
}

TEST_CASE("a limit is planned for as a rate is") {
  const double seconds = seconds_for(mesh(false, {10'000'000}), {broadcast, 3'750'000});
  CHECK(seconds >= 1);
  CHECK(seconds < 1.1);
}

TEST_CASE("a send is paced to a limit, and never takes the path that knows no pace") {
  const network racks({.places = {{.name = "a/x", .ranks = {0}, .uplink_limit = {5'000'000}},
                                  {.name = "a/y", .ranks = {1}}}});
  detail::plan_cache plans(0, racks, {});
  const auto sent = plans.find({.what = {send_receive, 8}, .sends = true}, {}, std::array{0, 1});
  CHECK(sent->code.links[0].binding);
  CHECK(sent->code.links[0].pace == rate{5'000'000});
  CHECK(sent->short_form.empty());
  CHECK_FALSE(plans.find({{send_receive, 8, 1, 1}}, {}, std::array{1, 0})->short_form.empty());
  CHECK(plans.find({{broadcast, 8}}, {}, std::array{0, 1})->code.links[0].binding);
}

TEST_CASE("counts and offsets past 2^32 plan and compile") {
  const network net = mesh(true);
  counts blocks(16, (std::uint64_t{1} << 31) + 1);
  blocks[3] = 0;
  blocks[7] = (std::uint64_t{1} << 33) + 5;
  const std::uint64_t total = std::accumulate(blocks.begin(), blocks.end(), std::uint64_t{0});
  for (const collective kind : uneven_kinds) {
    // Segments so long that the verifier gets through them.
    const automatic how{std::uint64_t{1} << 31};
    const schedule plan =
        make_schedule(how, net, {.kind = kind, .element_size = 3, .counts = blocks});
    CHECK_NOTHROW(verify(plan));
  }
  for (const collective kind : {broadcast, allreduce, alltoall, inclusive_scan}) {
    CHECK_NOTHROW(
        verify(make_schedule(automatic{std::uint64_t{1} << 31}, net, {kind, blocks[7], 3})));
  }
  detail::plan_cache plans(15, net, {});
  const auto plan =
      plans.find({{.kind = alltoallv, .element_size = 3, .counts = blocks}, false, blocks}, {}, {});
  const detail::task& own = plan->code.tasks.back();
  CHECK(own.length == 3 * blocks[15]);
  CHECK(plan->code.locate(own.target, 0).offset == 3 * (total - blocks[15]));
}

TEST_CASE("the cache tells counts apart, keeps its own copy of them, and forgets") {
  detail::plan_cache plans(1, mesh(false).among(std::array{9, 2, 4}), {});
  const auto find = [&](collective kind, const counts& sent, const counts& received = {}) {
    return plans.find({{.kind = kind, .counts = sent}, false, received}, {}, {});
  };
  const auto first = find(allgatherv, {1, 2, 3});
  CHECK(find(allgatherv, {3, 2, 1})->fingerprint != first->fingerprint);
  CHECK(find(allgatherv, {1, 2, 3}) == first);
  CHECK(first->what.counts.empty());
  const auto one = find(alltoallv, {1, 2, 3}, {4, 2, 0});
  const auto other = find(alltoallv, {1, 2, 3}, {0, 2, 4});
  CHECK(one != other);
  CHECK(one->fingerprint == other->fingerprint);
  for (std::uint64_t count = 0; count < 200; ++count) find(allgatherv, {count, 7, 0});
  CHECK(first.use_count() == 1);
}

TEST_CASE("an uneven call's arguments are checked") {
  std::array<std::byte, 64> memory{};
  std::plus<> plus;
  const auto cause = [&](collective kind, std::size_t in_at, std::size_t in, std::size_t out,
                         const counts& sent, const counts& received = {}) {
    const detail::invocation made{.kind = kind,
                                  .element_size = 2,
                                  .input = std::span(memory).subspan(in_at, in),
                                  .output = std::span(memory).first(out),
                                  .reduction = detail::reducer_of<std::int16_t>(plus),
                                  .counts = sent,
                                  .receive_counts = received};
    return refusal(errc::invalid_argument,
                   [&] { detail::argument_checker(made, 1, 3).check(false); });
  };
  CHECK(cause(allgatherv, 32, 4, 12, {1, 2, 3}) == "no error");
  CHECK(cause(allgatherv, 2, 4, 12, {1, 2, 3}) == "no error");
  CHECK(cause(allgatherv, 4, 4, 12, {1, 2, 3}).ends_with("the input and the output overlap"));
  CHECK(cause(gatherv, 32, 4, 0, {1, 2, 3}) == "no error");
  CHECK(cause(gatherv, 32, 4, 0, {1, 2}) == "gatherv at rank 1: there are 2 counts for 3 ranks");
  CHECK(cause(scatterv, 32, 0, 6, {1, 2, 3}).ends_with("3 elements, and needs 2"));
  CHECK(cause(scatterv, 32, 0, 5, {1, 2, 3}).ends_with("no multiple of the element size, 2"));
  CHECK(cause(reduce_scatterv, 32, 2, 4, {~std::uint64_t{0}, 2, 0}).ends_with("2^62 bytes"));
  CHECK(cause(alltoallv, 32, 12, 4, {1, 2, 3}, {0, 2, 0}) == "no error");
  CHECK(cause(alltoallv, 32, 12, 4, {1, 2, 3}, {1, 1, 0}).ends_with("and expects 1"));
  CHECK(cause(exclusive_scan, 0, 8, 8, {}) == "no error");
  CHECK(cause(inclusive_scan, 2, 8, 8, {}).ends_with("overlap"));
}

TEST_CASE("operators with locations break ties by location, whichever operand comes first") {
  const std::array<located<double>, 4> all{{{1, 7}, {1, 3}, {2, 0}, {std::nan(""), 1}}};
  std::array order{0, 1, 2, 3};
  do {
    located least = all.at(order[0]);
    located greatest = least;
    for (const int next : order) {
      least = minimum_with_location{}(least, all.at(next));
      greatest = maximum_with_location{}(greatest, all.at(next));
    }
    CHECK(least == located{1.0, 3});
    CHECK(greatest == located{2.0, 0});
  } while (std::next_permutation(order.begin(), order.end()));
  minimum_with_location op;
  const detail::reducer reduction = detail::reducer_of<located<double>>(op);
  CHECK(reduction.order == operand_order::any);
  CHECK(reduction.exact);
}

}  // namespace uneven_test
