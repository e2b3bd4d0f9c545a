// Resource prices that prove what a set of edges can carry.
#pragma once

#include <coppice/detail/packing/problem.hpp>

namespace coppice::detail::packer {

/// Raises `prices` until each edge of `cut` costs at least 1 per unit, so that no more than their
/// sum can cross in unit time. Returns false if an edge is free.
///
/// The edges are filled one by one, and each is charged to the last of its resources to fill up.
/// That is the least sum whenever the resources nest, as ports, links and uplinks do at one node.
[[gnu::noinline]] inline bool price_cut(const problem& in, const ints& cut, reals& prices) {
  reals room(in.resources, 1);
  ints filled(in.resources);
  int count = 0;
  for (const int e : cut) {
    int tightest = none;
    real flow = unreachable;
    for (int u = in.first_use[e]; u < in.first_use[e + 1]; ++u) {
      if (room[in.used[u]] / in.time[u] >= flow) continue;
      flow = room[in.used[u]] / in.time[u];
      tightest = in.used[u];
    }
    if (tightest == none) return false;
    if (flow <= 0) continue;
    for (int u = in.first_use[e]; u < in.first_use[e + 1]; ++u) {
      room[in.used[u]] -= flow * in.time[u];
    }
    room[tightest] = 0;
    filled[tightest] = ++count;
  }
  for (const int e : cut) {
    int last = in.first_use[e];
    for (int u = last; u < in.first_use[e + 1]; ++u) {
      if (filled[in.used[u]] > filled[in.used[last]]) last = u;
    }
    prices[in.used[last]] = greater(prices[in.used[last]], 1 / in.time[last]);
  }
  return true;
}

}  // namespace coppice::detail::packer
