#pragma once

#include <coppice/detail/model/assumed.hpp>
#include <coppice/network/network.hpp>

#include <string>
#include <vector>

namespace support {

/// Sites s0, s1, ... with these rates in Mbit/s, from row to column. Ranks are dealt to them in
/// turn.
inline coppice::network_description sites_with(const std::vector<std::vector<int>>& megabits,
                                               coppice::duration latency, int ranks_each = 1) {
  coppice::network_description made;
  const int sites = static_cast<int>(megabits.size());
  for (int from = 0; from < sites; ++from) {
    coppice::place& home = made.places.emplace_back();
    home.name = "s" + std::to_string(from);
    for (int at = 0; at < ranks_each; ++at) home.ranks.push_back(at * sites + from);
    for (int to = 0; to < sites; ++to) {
      const coppice::rate speed{1'000'000U * static_cast<std::uint64_t>(megabits[from][to])};
      if (to != from) made.links.push_back({home.name, "s" + std::to_string(to), latency, speed});
    }
  }
  return made;
}

/// As discovery would give it.
inline coppice::network_description without_rates(coppice::network_description known) {
  for (coppice::network_link& link : known.links)
    link = coppice::detail::assumed_link(link.from, link.to, link.latency);
  for (coppice::place& home : known.places) home.uplink = home.downlink = {};
  return known;
}

}  // namespace support
