#include "algorithms.hpp"

#include <coppice/detail/base/quantities.hpp>
#include <coppice/planners/algorithm.hpp>

#include <algorithm>

namespace coppice::command {
namespace {

named_planner described(const algorithm& how) {
  named_planner result{how.name(), how.summary(), {}, how};
  for (const collective kind : all_collectives()) {
    if (how.plans(kind)) result.collectives.push_back(kind);
  }
  return result;
}

schedule built(const detail::candidate& entry, const network& net, const call& what,
               int kept = detail::builder::everyone) {
  return detail::build(*entry.how, topology_of(net), what, entry.segment, kept,
                       std::string(entry.family))
      .plan;
}

/// Judges by the less busy of two ranks, since one may be a root or a leader.
bool is_too_large(const detail::candidate& entry, const network& net, const call& what) {
  constexpr std::size_t most_steps = 2'000'000;  // some gigabytes, once they are simulated
  const auto suggests_so = [&](int rank) {
    return built(entry, net, what, rank).ranks.front().steps.size() * net.size() > most_steps;
  };
  return net.size() > 1 && suggests_so(net.size() - 1) && suggests_so(net.size() / 2 - 1);
}

/// The entry's own estimate is for the call's size class, which may be a fifth smaller.
default_choice estimated(const detail::candidate& entry, const network& net, const call& what) {
  const detail::topology& model = topology_of(net);
  const detail::traffic totals = traffic_of(*entry.how, model, what, entry.segment);
  prediction guess{.time = totals.estimate(entry.segment)};
  for (int id = 0; id < model.memory_of(0); ++id) {
    if (totals.bytes_on(id) == 0) continue;
    guess.loads.push_back({model.name_of(model.resources()[id]), totals.bytes_on(id),
                           totals.busy(id, entry.segment)});
  }
  const std::uint64_t segment = std::min(entry.segment, totals.longest_transfer());
  return {{what, std::string(entry.family), segment}, std::move(guess)};
}

alternative rejected(const detail::candidate& entry, const network& net, const call& what) {
  constexpr int most_ranks_simulated = 256;
  constexpr std::uint64_t most_messages_simulated = 200'000;
  if (net.size() <= most_ranks_simulated) {
    const schedule plan = built(entry, net, what);
    if (detail::count_segments(plan) <= most_messages_simulated) {
      return {plan.algorithm, entry.variant, plan.segment, simulate(plan, net).time};
    }
  }
  const default_choice guess = estimated(entry, net, what);
  return {guess.plan.algorithm, entry.variant, guess.plan.segment, guess.estimate.time, true};
}

}  // namespace

bool named_planner::plans(collective kind) const {
  return std::find(collectives.begin(), collectives.end(), kind) != collectives.end();
}

std::vector<collective> all_collectives() {
  std::vector<collective> kinds;
  for (int i = 0; i <= static_cast<int>(collective::exclusive_scan); ++i)
    kinds.push_back(static_cast<collective>(i));
  std::erase(kinds, collective::send_receive);
  return kinds;
}

collective collective_named(std::string name, std::string_view others) {
  const std::string as_given = detail::in_quotes(name);
  std::replace(name.begin(), name.end(), '-', '_');
  if (name == "multicast") return collective::broadcast;
  std::string known;
  for (const collective kind : all_collectives()) {
    if (name == name_of(kind)) return kind;
    known += detail::concat({name_of(kind), ", "});
  }
  detail::fail(errc::invalid_argument,
               {"unknown collective ", as_given, "; there are ", known, "multicast", others});
}

named_planner planner_named(std::string_view name, std::uint64_t segment) {
  return described(algorithm(name, segment));
}

std::vector<named_planner> all_planners(std::uint64_t segment) {
  std::vector<named_planner> all;
  for (const algorithm& how : algorithm::all(segment)) all.push_back(described(how));
  return all;
}

bool is_refusal(const error& why) {
  return why.code() == errc::unsupported || why.code() == errc::invalid_network;
}

schedule schedule_by(const named_planner& how, const network& net, const call& what) {
  detail::planned made;
  plan_with(how.planner, net, detail::normalized(what, net.size()), detail::builder::everyone,
            made);
  return detail::as_asked(std::move(made.plan), what);
}

default_choice choose_by_default(const network& net, const call& what, std::uint64_t segment,
                                 bool needs_steps) {
  constexpr int most_built_unasked = 16384;
  const call normal = detail::normalized(what, net.size());
  detail::chooser planner(net, {}, segment);
  if (what.kind == collective::alltoallv)  // which has only one plan
    return {detail::as_asked(planner.plan(normal, detail::builder::everyone).plan, what)};
  detail::contest field = planner.hold_contest(normal);
  const detail::candidate& winner = field.decide();
  default_choice choice =
      (!needs_steps && net.size() > most_built_unasked) || is_too_large(winner, net, normal)
          ? estimated(winner, net, normal)
          : default_choice{built(winner, net, normal)};
  choice.plan = detail::as_asked(std::move(choice.plan), what);
  choice.candidates.push_back({.algorithm = choice.plan.algorithm,
                               .variant = winner.variant,
                               .segment = choice.plan.segment,
                               .estimated = choice.plan.ranks.empty(),
                               .chosen = true});
  for (const detail::candidate& entry : field.entries()) {
    if (&entry != &winner) choice.candidates.push_back(rejected(entry, net, normal));
  }
  return choice;
}

}  // namespace coppice::command
