#pragma once

#include <coppice/network/network.hpp>
#include <coppice/steering/detail/link_model.hpp>
#include <coppice/steering/detail/site_call.hpp>

#include <cstdint>
#include <map>
#include <vector>

namespace coppice::detail {

/// What a dealer has measured in `before`, for a job whose first ranks are those. Discovery may
/// have given their sites other names.
inline link_model carried_links(link_model known, const network& before, const network& after) {
  const auto keys_of = [&](const topology& net) {
    const std::vector<int> homes = homes_of(net);
    std::vector<std::uint64_t> keys(before.size());
    for (int rank = 0; rank < before.size(); ++rank)
      keys[rank] = site_key(net.places()[homes[net.place_of(rank)]].name);
    return keys;
  };
  const std::vector<std::uint64_t> old_keys = keys_of(topology_of(before));
  const std::vector<std::uint64_t> new_keys = keys_of(topology_of(after));
  std::map<std::uint64_t, std::uint64_t> renamed{{link_model::anywhere, link_model::anywhere}};
  for (int rank = 0; rank < before.size(); ++rank) renamed.emplace(old_keys[rank], new_keys[rank]);
  link_model carried;
  for (const auto& [from, new_from] : renamed) {
    for (const auto& [to, new_to] : renamed) {
      const bottleneck* const one = known.find(from, to);
      if (!one || new_from == new_to) continue;
      carried.between(new_from, new_to) = *one;
      carried.round_trip(new_from, new_to) = known.round_trip(from, to);
    }
  }
  return carried;
}

}  // namespace coppice::detail
