// Finds a place that a description cuts off, while its line is still known.
#pragma once

#include <coppice/detail/model/gateways.hpp>
#include <coppice/detail/model/place_graph.hpp>
#include <coppice/network/description.hpp>

#include <vector>

namespace coppice::detail {

[[gnu::cold]] inline bool can_send(place_graph& places, int from, int to) {
  const int from_site = places.site_of(from);
  const int to_site = places.site_of(to);
  if (from_site != to_site && need_relay(places.nodes()[from_site], places.nodes()[to_site])) {
    const int relay = find_relay(places, from_site, to_site);
    return relay >= 0 && can_send(places, from, relay) && can_send(places, relay, to);
  }
  const place_graph::way way = places.find_way(from, to);
  bool open = way.exists;
  for (; from != way.common; from = places.nodes()[from].parent) {
    open = open && places.nodes()[from].uplink != rate{0};
  }
  for (; to != way.common; to = places.nodes()[to].parent) {
    open = open && places.nodes()[to].downlink != rate{0};
  }
  return open;
}

[[gnu::cold]] inline bool has_cuts(const network_description& in) {
  bool found = false;
  for (const network_link& link : in.links) found = found || link.bandwidth == rate{0};
  for (const place& one : in.places) found = found || one.uplink == rate{0} || only_dials_out(one);
  return found;
}

/// Refuses places with members that can exchange nothing with the others, even through relays.
/// What is cut off one way only, or among very many places, is left to the planners.
[[gnu::cold]] inline void check_reach(const network_description& in) {
  constexpr int most_places = 1024;  // the search tries all pairs
  const bool direct = in.routing == routing::direct;
  if (!direct && !has_cuts(in)) return;
  place_graph places(in);
  const int count = static_cast<int>(places.nodes().size());
  if (count > most_places) return;

  const place* first = nullptr;
  std::vector<int> reached(count, 0);
  std::vector<int> open;
  for (const place& one : in.places) {
    if (one.ranks.empty() && one.hosts.empty()) continue;
    const int id = places.find(one.name);
    if (!first) {
      first = &one;
      reached[id] = 1;
      open.push_back(id);
    }
    while (reached[id] == 0 && !open.empty()) {
      const int at = open.back();
      open.pop_back();
      for (int next = 1; next < count; ++next) {
        if (reached[next] != 0) continue;
        if (!can_send(places, at, next) && !can_send(places, next, at)) continue;
        reached[next] = 1;
        open.push_back(next);
      }
    }
    if (reached[id] != 0) continue;
    // Throws, with a better reason, if they lack a relay.
    relay_between(places, places.site_of(places.find(first->name)), places.site_of(id));
    reject(in, one.line,
           {"name = \"", one.name, "\" is unreachable from \"", first->name, "\": ",
            direct ? R"(with routing = "direct", no chain of links joins them)"
                   : "every way between them has a rate of 0"});
  }
}

}  // namespace coppice::detail
