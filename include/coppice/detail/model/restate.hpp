// From a job's network back to a description, which can be changed or written out.
#pragma once

#include <coppice/network/description.hpp>
#include <coppice/network/network.hpp>

#include <vector>

namespace coppice::detail {

/// Where each rank is, in a form that gives the same hosts and places again.
inline std::vector<location> locations_in(const topology& net) {
  std::vector<location> job(net.size());
  for (int rank = 0; rank < net.size(); ++rank) {
    job[rank].host = net.hosts()[net.host_of(rank)].name;
    job[rank].machine = concat({net.host_of(rank)});
    job[rank].place = net.places()[net.place_of(rank)].name;
  }
  return job;
}

/// Its place i is the topology's place i + 1, and its link i the topology's. It lists no members.
inline network_description restate(const topology& net) {
  network_description out;
  out.places.resize(net.places().size() - 1);
  for (std::size_t i = 0; i < out.places.size(); ++i) {
    out.places[i] = static_cast<const place&>(net.places()[i + 1]);
  }
  for (const network_link& link : net.graph().links()) out.links.push_back(link);
  // Routing is direct if forwarding would join two places that are not joined.
  const network forwarded(out, locations_in(net));
  std::vector<int> seen(net.places().size());
  std::vector<int> homes;
  for (const topology::host& host : net.hosts()) {
    if (seen[host.place]++ == 0) homes.push_back(host.ranks.front());
  }
  for (const int from : homes) {
    for (const int to : homes) {
      if (net.route_between(from, to).exists() || !forwarded.reaches(from, to)) continue;
      out.routing = routing::direct;
    }
  }
  return out;
}

}  // namespace coppice::detail
