// Which ranks of a replication talk to each other.
#pragma once

#include <coppice/network/network.hpp>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace coppice::detail::swarm {

inline bool are_linked(const network& net, int one, int other) {
  return net.reaches(one, other) && net.reaches(other, one);
}

/// All that have routes, unless there is a hub. Then only the first few of a large site talk to
/// other sites, and the rest hang from those by two trees and a chain, so that the connections grow
/// as the ranks do. All talk to the hub, which serves any whose neighbours fail them.
class mesh {
 public:
  mesh(network net, std::optional<int> hub) : net_(std::move(net)), hub_(hub) {
    for (int rank = 0; rank < net_.size(); ++rank) places_.push_back(sizes_[site_of(rank)]++);
  }

  bool is_outer(int rank) const {
    return hub_ && rank != hub_ && sizes_.at(site_of(rank)) > largest_whole_site &&
           places_[rank] >= inner_ranks;
  }

  bool is_sparse() const {
    return hub_ &&
           std::ranges::any_of(sizes_, [](auto site) { return site.second > largest_whole_site; });
  }

  bool joins(int one, int other) const {
    if (one == other || !are_linked(net_, one, other)) return false;
    if (one == hub_ || other == hub_ || (!is_outer(one) && !is_outer(other))) return true;
    const auto [low, high] = std::minmax(places_[one], places_[other]);
    return site_of(one) == site_of(other) &&
           (low == high - 1 || low == high / 2 || low == high / 3);
  }

  /// How many times more seldom the two say that they are there. The hub hears from all, and could
  /// otherwise do little else. Outer ranks rely on no claims, and a request shows a stall itself.
  int reticence(int one, int other) const {
    if (!is_outer(one) && !is_outer(other)) return 1;
    return one == hub_ || other == hub_ ? net_.size() / largest_whole_site : 4;
  }

 private:
  static constexpr int largest_whole_site = 16;
  static constexpr int inner_ranks = 8;

  int site_of(int rank) const { return topology_of(net_).site_of(rank); }

  network net_;
  std::optional<int> hub_;
  std::map<int, int> sizes_;
  std::vector<int> places_;  // in their sites
};

}  // namespace coppice::detail::swarm
