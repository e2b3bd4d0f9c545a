// Gateways and limits are decisions, which no measurement can find, so it carries them over.
#pragma once

#include <coppice/detail/model/topology.hpp>
#include <coppice/error.hpp>
#include <coppice/network/description.hpp>

#include <map>
#include <string>
#include <utility>

namespace coppice::detail {

/// Measuring gives each pair of places a link of its own, and those cannot share one limit.
inline void refuse_shared_limits(const topology& net) {
  const place_graph& graph = net.graph();
  for (const place_graph::node& parent : net.places()) {
    for (const int from : parent.children) {
      for (const int to : parent.children) {
        if (from == to || need_relay(net.places()[from], net.places()[to])) continue;
        const std::vector<int>& chain = net.crossing_between(from, to).links;
        for (const int id : chain) {
          if (chain.size() == 1 || !graph.links()[id].limit.limited()) continue;
          fail(errc::unsupported,
               {"measuring would lose the limit of ", net.name_of(net.resources()[id]),
                ", which \"", net.places()[from].name, "\" takes to \"", net.places()[to].name,
                "\"; give that pair a link, or limit an uplink"});
        }
      }
    }
  }
}

/// `found`, whose place i is the place i + 1 of `given`, with the gateways and limits of `given`.
/// Both directions of each of its links must be listed.
inline network_description with_rules_of(const topology& given, network_description found) {
  for (std::size_t id = 1; id < given.places().size(); ++id) {
    const place& before = given.places()[id];
    place& after = found.places[id - 1];
    after.gateway = before.gateway;
    after.gateway_inside = before.gateway_inside;
    after.gateway_listen = before.gateway_listen;
    after.gateway_port = before.gateway_port;
    after.uplink_limit = before.uplink_limit;
  }
  std::map<std::pair<int, int>, int> listed;
  for (const network_link& link : found.links) {
    listed.emplace(std::pair{given.graph().find(link.from), given.graph().find(link.to)},
                   listed.size());
  }
  for (const auto& link : given.graph().links()) {
    if (const auto same = listed.find({link.tail, link.head}); same != listed.end()) {
      found.links[same->second].limit = link.limit;
    } else if (given.has_limits()) {
      found.links.push_back(link);  // it was not measured, and routes must stay as they are
    }
  }
  return found;
}

}  // namespace coppice::detail
