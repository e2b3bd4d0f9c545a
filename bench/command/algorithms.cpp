#include "algorithms.hpp"

#include <coppice/core/quantities.hpp>
#include <coppice/planners/algorithm.hpp>
#include <coppice/schedule/simulate.hpp>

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

schedule built(const detail::candidate& entry, const network& net, const call& what) {
  return detail::build(*entry.how, topology_of(net), what, entry.segment, detail::builder::everyone,
                       std::string(entry.family))
      .plan;
}

alternative rejected(const detail::candidate& entry, const network& net, const call& what) {
  constexpr int most_ranks_simulated = 256;
  constexpr std::uint64_t most_messages_simulated = 200'000;
  alternative result{std::string(entry.family), entry.variant};
  if (net.size() <= most_ranks_simulated) {
    const schedule plan = built(entry, net, what);
    if (detail::count_segments(plan) <= most_messages_simulated) {
      result.segment = plan.segment;
      result.time = simulate(plan, net).time;
      return result;
    }
  }
  // The entry's own estimate is for the call's size class, which may be a fifth smaller.
  const detail::traffic totals = traffic_of(*entry.how, topology_of(net), what, entry.segment);
  result.segment = std::min(entry.segment, totals.longest_transfer());
  result.time = totals.estimate(entry.segment);
  result.estimated = true;
  return result;
}

}  // namespace

bool named_planner::plans(collective kind) const {
  return std::find(collectives.begin(), collectives.end(), kind) != collectives.end();
}

std::vector<collective> all_collectives() {
  std::vector<collective> kinds(static_cast<std::size_t>(collective::send_receive));
  for (std::size_t i = 0; i < kinds.size(); ++i) kinds[i] = static_cast<collective>(i);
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
  return std::move(made.plan);
}

default_choice choose_by_default(const network& net, const call& what, std::uint64_t segment) {
  const call normal = detail::normalized(what, net.size());
  detail::chooser planner(net, {}, segment);
  const detail::contest field = planner.hold_contest(normal);
  const detail::candidate& winner = field.winner();
  default_choice choice{built(winner, net, normal), {}};
  choice.candidates.push_back({.algorithm = choice.plan.algorithm,
                               .variant = winner.variant,
                               .segment = choice.plan.segment,
                               .chosen = true});
  for (const detail::candidate& entry : field.entries()) {
    if (&entry != &winner) choice.candidates.push_back(rejected(entry, net, normal));
  }
  return choice;
}

}  // namespace coppice::command
