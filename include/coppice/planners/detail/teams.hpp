// Plans are made level by level: first among a few teams of ranks, then inside each.
#pragma once

#include <coppice/network/costs.hpp>
#include <coppice/planners/detail/earliest_first.hpp>
#include <coppice/planners/detail/rank_tree.hpp>
#include <coppice/trees/k_ary.hpp>
#include <coppice/trees/multilevel.hpp>

#include <algorithm>
#include <span>
#include <vector>

namespace coppice::detail {

/// Ranks of whole hosts, neighbours side by side. The first is where data enters.
using team = std::vector<int>;

/// One team per host, in depth-first order of the places.
inline std::vector<team> host_teams(const topology& net) {
  std::vector<std::vector<int>> hosts_in(net.places().size());
  for (int host = 0; host < std::ssize(net.hosts()); ++host) {
    hosts_in[net.hosts()[host].place].push_back(host);
  }
  std::vector<team> teams;
  for (std::vector<int> pending{place_graph::world}; !pending.empty();) {
    const int place = pending.back();
    pending.pop_back();
    for (const int host : hosts_in[place]) teams.push_back(net.hosts()[host].ranks);
    const std::vector<int>& inside = net.places()[place].children;
    pending.insert(pending.end(), inside.rbegin(), inside.rend());
  }
  return teams;
}

inline std::vector<team> rank_teams(const topology& net) {
  std::vector<team> teams;
  for (const team& host : host_teams(net)) {
    for (const int rank : host) teams.push_back({rank});
  }
  return teams;
}

/// Joins neighbouring teams into `count` of nearly equal length.
inline std::vector<team> merged(std::span<const team> teams, std::size_t count) {
  std::vector<team> fewer(std::min(count, teams.size()));
  for (std::size_t i = 0; i < teams.size(); ++i) {
    team& into = fewer[i * fewer.size() / teams.size()];
    into.insert(into.end(), teams[i].begin(), teams[i].end());
  }
  return fewer;
}

/// Teams that lie within one place of at most `depth` levels: one in each, and `spare` more among
/// them in proportion to their hosts.
inline std::vector<team> place_teams(const topology& net, int depth, std::size_t spare = 0) {
  const auto home = [&](const team& host) {
    int place = net.place_of(host.front());
    while (net.places()[place].depth > depth) place = net.places()[place].parent;
    return place;
  };
  const std::vector<team> hosts = host_teams(net);
  std::vector<team> teams;
  for (std::size_t begin = 0, end = 0; begin < hosts.size(); begin = end) {
    while (end < hosts.size() && home(hosts[end]) == home(hosts[begin])) ++end;
    const auto here = std::span(hosts).subspan(begin, end - begin);
    for (team& part : merged(here, 1 + spare * here.size() / hosts.size())) {
      teams.push_back(std::move(part));
    }
  }
  return teams;
}

/// The sites; or if there is only one, the outermost places that divide the job, if any do.
inline std::vector<team> outer_teams(const topology& net) {
  int shared = net.place_of(0);
  for (const topology::host& host : net.hosts()) {
    shared = net.graph().common_ancestor(shared, host.place);
  }
  return place_teams(net, net.places()[shared].depth + 1);
}

/// Makes `rank` the first of its team, with its host next, and returns that team's index.
inline int put_first(std::vector<team>& teams, const topology& net, int rank) {
  for (std::size_t index = 0;; ++index) {
    team& members = teams[index];
    auto at = std::find(members.begin(), members.end(), rank);
    if (at == members.end()) continue;
    for (; at != members.begin() && net.host_of(at[-1]) == net.host_of(rank); --at) {
      std::iter_swap(at - 1, at);
    }
    std::rotate(members.begin(), at, members.end());
    return static_cast<int>(index);
  }
}

enum class team_shape {
  quick,   // the least latency from its first rank, which also sends to other teams
  binary,  // likewise, but no port sends more than two copies inside
  chain,   // host after host, and the last sends to other teams: as good as one port, only later
};

struct team_tree {
  rank_tree inside;
  int exit = 0;  // the rank that sends to other teams
};

inline team_tree tree_of(const network& net, const costs& all, const team& members,
                         team_shape shape, std::uint64_t segment) {
  if (members.size() == 1) return {{members.front()}, members.front()};
  if (shape != team_shape::chain) {
    const costs among = all.among(members);
    const tree inside = shape == team_shape::quick
                            ? trees::multilevel<earliest_first>{}(among, 0, segment)
                            : trees::multilevel<trees::k_ary>{}(among, 0, segment);
    return {flatten(inside, members), members.front()};
  }
  const topology& model = topology_of(net);
  team_tree result{{members.front()}, members.front()};
  for (std::size_t i = 1, host_begins = 0; i < members.size(); ++i) {
    if (model.host_of(members[i]) == model.host_of(result.exit)) {
      result.inside.edges.push_back({members[host_begins + (i - host_begins - 1) / 2], members[i]});
    } else {
      result.inside.edges.push_back({std::exchange(result.exit, members[i]), members[i]});
      host_begins = i;
    }
  }
  return result;
}

inline std::vector<team_tree> trees_of(const network& net, const std::vector<team>& teams,
                                       team_shape shape, std::uint64_t segment) {
  const costs all(net);
  std::vector<team_tree> trees;
  trees.reserve(teams.size());
  for (const team& members : teams) trees.push_back(tree_of(net, all, members, shape, segment));
  return trees;
}

/// A tree over the teams, made into one over their ranks. Each rank serves other teams first.
inline rank_tree expand(const tree& among_teams, const std::vector<team_tree>& teams) {
  rank_tree whole{teams[among_teams.root()].inside.root};
  std::size_t ranks = 0;
  for (const team_tree& one : teams) ranks += one.inside.edges.size() + 1;
  whole.edges.reserve(ranks);
  for (const int node : among_teams.breadth_first()) {
    const auto& [inside, exit] = teams[node];
    const bool exit_first = exit == inside.root;
    if (!exit_first)
      whole.edges.insert(whole.edges.end(), inside.edges.begin(), inside.edges.end());
    for (const int child : among_teams.children(node)) {
      whole.edges.push_back({exit, teams[child].inside.root});
    }
    if (exit_first) whole.edges.insert(whole.edges.end(), inside.edges.begin(), inside.edges.end());
  }
  return whole;
}

}  // namespace coppice::detail
