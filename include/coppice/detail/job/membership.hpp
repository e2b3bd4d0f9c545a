// Who is in a new group.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/error.hpp>
#include <coppice/network/network.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace coppice::detail {

inline void check_members(std::span<const int> ranks, int me, int size) {
  const auto reject = [&](int rank, const char* cause) {
    throw error(errc::invalid_argument, concat({"group at rank ", me, ": rank ", rank, cause}), me);
  };
  std::vector<int> listed(size);
  for (const int rank : ranks) {
    if (rank < 0 || rank >= size) reject(rank, " is out of range");
    if (listed[rank]++ > 0) reject(rank, " is listed twice");
  }
  if (listed[me] == 0) reject(me, " is not listed, and only members make a group");
}

/// A hash of the key, and of those of the ranks that exist.
inline std::uint64_t kind_of_group(std::span<const int> ranks, int size, std::uint32_t key) {
  std::uint64_t hash = mix(0, key);
  for (const int rank : ranks) {
    if (rank >= 0 && rank < size) hash = mix(hash, rank);
  }
  return hash;
}

struct split_wish {
  int color = 0;
  int order = 0;
};

inline std::vector<int> ranks_of_color(std::span<const split_wish> all, int color) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    if (all[rank].color == color) ranks.push_back(rank);
  }
  std::sort(ranks.begin(), ranks.end(), [&](int a, int b) {
    return all[a].order != all[b].order ? all[a].order < all[b].order : a < b;
  });
  return ranks;
}

/// Survivors would take those whom they cannot reach for dead.
inline void check_fully_routed(std::string_view name, const network& net) {
  const topology& model = topology_of(net);
  std::vector<int> seen(model.places().size());
  std::vector<int> firsts;
  for (int rank = 0; rank < net.size(); ++rank) {
    if (seen[model.place_of(rank)]++ == 0) firsts.push_back(rank);
  }
  for (const int from : firsts) {
    for (const int to : firsts) {
      if (net.reaches(from, to)) continue;
      fail(errc::unsupported,
           {name, ": there is no route from ", net.place_of(from), " to ", net.place_of(to)});
    }
  }
}

}  // namespace coppice::detail
