// One rank's part of a steered call.
#pragma once

#include <coppice/planners/planner.hpp>
#include <coppice/steering/detail/choice.hpp>
#include <coppice/steering/detail/site_steps.hpp>

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

struct steered_part {
  site_call among_sites;
  rank_schedule steps{};
  std::uint64_t fingerprint = 0;
  int site = -1;  // that the rank leads, if any
  std::vector<int> other_leaders{};
};

/// Nothing if the call cannot be steered, or if it would gain nothing and is not `forced`.
inline std::optional<steered_part> plan_steered(const network& net, const call& given, int rank,
                                                bool forced) {
  if (given.kind == collective::alltoallv ||
      (!forced && whole_bytes(given, net.size()) < least_steered)) {
    return std::nullopt;
  }
  const topology& model = topology_of(net);
  const call what = normalized(given, net.size());
  const std::vector<team> teams = site_teams(model, what);
  std::optional<site_call> call = among_sites(model, what, teams);
  if (!call || !(forced || is_worth_steering(model, what, *call, teams))) return std::nullopt;

  steered_part part{std::move(*call)};
  for (const std::uint64_t count : what.counts) part.fingerprint = mix(part.fingerprint, count);
  for (int site = 0; site < std::ssize(teams); ++site) {
    const team& members = teams[site];
    for (const int member : members) part.fingerprint = mix(mix(part.fingerprint, site), member);
    if (members.front() == rank) part.site = site;
    if (members.front() != rank) part.other_leaders.push_back(members.front());
    if (std::find(members.begin(), members.end(), rank) == members.end()) continue;
    const site_steps inside(net, part.among_sites, teams, site);
    part.steps =
        std::move(build(inside, model, what, site_steps::segment, rank, {}).plan.ranks.front());
  }
  if (part.site < 0) part.other_leaders.clear();
  return part;
}

}  // namespace coppice::detail
