// A send is paced to the whole of each limit on its route, but a replication has many at once.
#pragma once

#include <coppice/network/network.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace coppice::detail::swarm {

/// Divides each limit equally among the pairs of ranks whose route has it, so that it holds
/// whichever of them send.
class limit_shares {
 public:
  explicit limit_shares(const network& net) : net_(topology_of(net)) {
    if (!net_.has_limits()) return;
    pairs_on_.resize(net_.resources().size());
    for (int from = 0; from < net_.size(); ++from) {
      for (int to = 0; to < net_.size(); ++to) {
        if (!net.reaches(from, to)) continue;
        for (const int id : net_.route_between(from, to).between->resources) ++pairs_on_[id];
      }
    }
  }

  rate between(int from, int to) const {
    rate least{};
    for (const int id : net_.route_between(from, to).between->resources) {
      const rate whole = net_.resources()[id].limit;
      if (!whole.limited()) continue;
      least = std::min(least, {std::max<std::uint64_t>(whole.bits_per_second / pairs_on_[id], 1)});
    }
    return least;
  }

 private:
  const topology& net_;
  std::vector<std::uint64_t> pairs_on_;  // of each resource
};

/// Two ranks with these limits. Nothing else of a network matters to a send.
inline network pair_within(rate forth, rate back) {
  network_description made;
  made.places = {{.name = "first", .ranks = {0}}, {.name = "second", .ranks = {1}}};
  made.links = {{.from = "first", .to = "second", .limit = forth},
                {.from = "second", .to = "first", .limit = back}};
  return network(made);
}

}  // namespace coppice::detail::swarm
