// Which ranks a dark link may be led through, and in what order they are asked.
#pragma once

#include <coppice/network/network.hpp>

#include <algorithm>
#include <tuple>
#include <vector>

namespace coppice::detail::tcp {

/// No plan accounts for what a detour carries, so it keeps off routes with a limit.
inline bool may_carry_detour(const network& net, int a, int b) {
  const topology& model = topology_of(net);
  bool allowed = true;
  for (const route way : {model.route_between(a, b), model.route_between(b, a)}) {
    allowed &= way.exists();
    way.for_each_resource([&](int id) { allowed &= !model.resources()[id].limit.limited(); });
  }
  return allowed;
}

/// One of each site comes before a second of any, since a site tends to go dark as a whole. Pairs
/// start at different ranks of a site, which spreads the load.
inline std::vector<int> relays_between(const network& net, int from, int to) {
  const topology& model = topology_of(net);
  const bool apart = model.site_of(from) != model.site_of(to);
  std::vector<std::vector<int>> sites(model.places().size());
  for (int rank = 0; rank < net.size(); ++rank) {
    const int host = model.host_of(rank);
    if (host != model.host_of(from) && host != model.host_of(to) &&
        may_carry_detour(net, from, rank))
      sites[model.site_of(rank)].push_back(rank);
  }
  std::vector<std::tuple<int, bool, duration, int>> ranked;
  for (int site = 0; site < std::ssize(sites); ++site) {
    const int count = static_cast<int>(sites[site].size());
    const bool at_an_end = apart && (site == model.site_of(from) || site == model.site_of(to));
    for (int turn = 0; turn < count; ++turn) {
      const int rank = sites[site][(from + to + turn) % count];
      const duration onward = may_carry_detour(net, rank, to) ? net.latency(rank, to) : forever;
      ranked.emplace_back(turn, at_an_end, add(net.latency(from, rank), onward), rank);
    }
  }
  std::sort(ranked.begin(), ranked.end());
  std::vector<int> order(ranked.size());
  std::transform(ranked.begin(), ranked.end(), order.begin(),
                 [](const auto& one) { return std::get<3>(one); });
  return order;
}

}  // namespace coppice::detail::tcp
