// A call as its sites see it: flows of bytes between them, and what the network says of the links.
#pragma once

#include <coppice/detail/base/blocks.hpp>
#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/model/assumed.hpp>
#include <coppice/network/network.hpp>
#include <coppice/planners/detail/teams.hpp>
#include <coppice/steering/policy.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Names a site in any group and any network, whether or not that has it inside a wider place.
inline std::uint64_t site_key(std::string_view name) {
  std::uint64_t key = 1;
  for (const char c : name) key = mix(key, c == '/' ? '.' : static_cast<unsigned char>(c));
  return key;
}

struct site_call {
  static constexpr int most_sites = 32;
  static constexpr std::uint64_t longest_chunk = 131072;
  static constexpr std::uint64_t longest_flow = std::uint64_t{1} << 46U;

  struct flow : steering::demand {
    std::uint64_t bytes = 0;

    bool is_sum() const { return source == steering::all_sites; }
    bool starts_at(int site) const { return is_sum() || source == site; }
    bool ends_at(int site) const {
      return sink == site || (sink == steering::all_sites && site != source);
    }
  };

  /// A rate without a limit is one that the network does not know.
  struct site {
    int leader = 0;
    std::uint64_t key = 0;
    rate uplink{};
    rate downlink{};
    std::uint32_t ranks = 1;
  };

  struct link {
    rate speed{};
    duration latency{0};
  };

  std::vector<site> sites{};
  std::vector<link> links{};  // by sender, and then by receiver
  std::vector<flow> flows{};  // none is empty
  int dealer = 0;
  std::uint64_t grain = 1;  // of which a chunk is a multiple
  bool sustained = false;

  int size() const { return static_cast<int>(sites.size()); }
};

/// By place that has hosts: the place that counts as its site here. That is a top-level one, unless
/// its parts lie far apart themselves, as those of a continent do.
inline std::vector<int> homes_of(const topology& net) {
  constexpr duration far = std::chrono::milliseconds(1);
  const std::size_t places = net.places().size();
  std::vector<int> first(places, -1);  // of the ranks in it
  std::vector<bool> is_wide(places);
  std::vector<bool> has_own_hosts(places);
  for (const topology::host& host : net.hosts()) {
    if (has_own_hosts[host.place]) continue;
    has_own_hosts[host.place] = true;
    int id = host.place;
    for (; first[id] < 0 && id != place_graph::world; id = net.places()[id].parent)
      first[id] = host.ranks.front();
    if (id != place_graph::world &&
        net.route_between(first[id], host.ranks.front()).latency() >= far)
      is_wide[id] = true;
  }
  std::vector<int> homes(places);
  for (std::size_t place = 0; place < places; ++place) {
    for (int id = static_cast<int>(place); id != place_graph::world; id = net.places()[id].parent) {
      if (!is_wide[id] || has_own_hosts[id]) homes[place] = id;
    }
  }
  return homes;
}

/// The ranks of each site, with its leader first. Sites are in the order of their first hosts'
/// ranks, which does not depend on what they are called.
inline std::vector<team> site_teams(const topology& net, const call& what) {
  const std::vector<int> homes = homes_of(net);
  std::vector<team> teams;
  int last = -1;
  for (const team& host : host_teams(net)) {
    const int home = homes[net.place_of(host.front())];
    if (std::exchange(last, home) != home) teams.emplace_back();
    teams.back().insert(teams.back().end(), host.begin(), host.end());
  }
  std::sort(teams.begin(), teams.end());
  if (has_root(what.kind)) put_first(teams, net, what.root);
  return teams;
}

/// The least rate that the network gives for a route between sites, beside those of ports.
inline rate rate_between(const topology& net, int from, int to) {
  rate least{};
  for (const int id : net.route_between(from, to).between->resources) {
    const resource& item = net.resources()[id];
    const bool guessed = item.kind == resource_kind::gateway || item.capacity == assumed_rate;
    if (item.stated || !guessed) least = std::min(least, item.capacity);
  }
  return least;
}

inline std::vector<site_call::flow> flows_of(const call& what, const std::vector<team>& teams,
                                             int root) {
  using enum collective;
  constexpr int all = steering::all_sites;
  const collective kind = even_twin(what.kind);
  const block_layout blocks(what);
  std::vector<site_call::flow> flows;
  if (kind == broadcast) flows.push_back({{root, all}, what.bytes()});
  if (kind == reduce) flows.push_back({{all, root}, what.bytes()});
  if (kind == allreduce) flows.push_back({{all, all}, what.bytes()});
  for (int site = 0; has_blocks(kind) && site < std::ssize(teams); ++site) {
    std::uint64_t bytes = 0;
    for (const int rank : teams[site]) bytes += blocks.size(rank);
    if (kind == allgather) flows.push_back({{site, all}, bytes});
    if (kind == reduce_scatter) flows.push_back({{all, site}, bytes});
    if (kind == scatter) flows.push_back({{root, site}, bytes});
    if (kind == gather) flows.push_back({{site, root}, bytes});
    for (int to = 0; kind == alltoall && to < std::ssize(teams); ++to)
      flows.push_back({{site, to}, bytes * teams[to].size()});
  }
  std::erase_if(flows, [](const site_call::flow& one) {
    return one.bytes == 0 || (one.source == one.sink && !one.is_sum());
  });
  return flows;
}

/// Nothing if the call cannot be steered on this network, however long it is.
inline std::optional<site_call> among_sites(const topology& net, const call& what,
                                            const std::vector<team>& teams) {
  const int count = static_cast<int>(teams.size());
  if (count < 2 || count > site_call::most_sites || net.has_limits() ||
      what.order != operand_order::any || what.element_size > site_call::longest_chunk / 2 ||
      what.kind == collective::alltoallv || what.kind == collective::barrier ||
      whole_bytes(what, net.size()) >= site_call::longest_flow / net.size()) {
    return std::nullopt;
  }
  site_call made{.grain = reduces(what.kind) ? what.element_size : 1, .sustained = what.sustained};
  const std::vector<int> homes = homes_of(net);
  for (const team& members : teams) {
    const int leader = members.front();
    const place& home = net.places()[homes[net.place_of(leader)]];
    if (has_root(what.kind) && leader == what.root) made.dealer = made.size();
    made.sites.push_back({leader, site_key(home.name), home.uplink, home.downlink,
                          static_cast<std::uint32_t>(members.size())});
    for (const team& others : teams) {
      const route way = net.route_between(leader, others.front());
      if (!way.exists()) return std::nullopt;
      made.links.push_back({rate_between(net, leader, others.front()), way.latency()});
    }
  }
  made.flows = flows_of(what, teams, made.dealer);
  if (made.flows.empty()) return std::nullopt;
  return made;
}

}  // namespace coppice::detail
