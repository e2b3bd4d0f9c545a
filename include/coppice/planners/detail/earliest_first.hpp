#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/network/costs.hpp>
#include <coppice/tree.hpp>

#include <algorithm>
#include <vector>

namespace coppice::detail {

/// A tree for one short message: fastest-node-first, with latency. It comes out flat where latency
/// dwarfs start-up, binomial where the reverse holds, and relays where a detour is quicker.
struct earliest_first {
  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    constexpr int most_for_all_pairs = 64;
    return among.size() <= most_for_all_pairs ? by_pairs(among, root, segment)
                                              : by_senders(among, root, segment);
  }

 private:
  static duration travel(const costs& among, int from, int to, std::uint64_t bytes) {
    return add(among.latency(from, to), among.gap(from, to, bytes));
  }

  static tree by_pairs(const costs& among, int root, std::uint64_t bytes) {
    const int n = among.size();
    std::vector<duration> startup(n);
    std::vector<duration> way(n * n);
    for (int u = 0; u < n; ++u) {
      startup[u] = among.startup(u, bytes);
      for (int v = 0; v < n; ++v) way[u * n + v] = travel(among, u, v, bytes);
    }
    tree shape(n, root);
    std::vector<duration> free_at(n);
    for (std::vector<int> informed{root}; std::ssize(informed) < n;) {
      duration best = duration::max();
      int parent = 0;
      int child = 0;
      for (int v = 0; v < n; ++v) {
        if (v == root || shape.parent(v) != tree::none) continue;
        for (const int u : informed) {
          const duration useful = add(free_at[u], way[u * n + v]) + startup[v];
          if (useful >= best) continue;
          best = useful;
          parent = u;
          child = v;
        }
      }
      shape.attach(parent, child);
      informed.push_back(child);
      free_at[child] = best - startup[child];
      free_at[parent] = add(free_at[parent], startup[parent]);
    }
    return shape;
  }

  static tree by_senders(const costs& among, int root, std::uint64_t bytes) {
    std::vector<std::int64_t> startups(among.size());
    for (int v = 0; v < among.size(); ++v) startups[v] = among.startup(v, bytes).count();
    tree shape(among.size(), root);
    min_queue senders;
    senders.push(startups[root], root);
    for (const int child : ascending(startups)) {
      if (child == root) continue;
      const auto [sent, parent] = senders.pop();
      shape.attach(parent, child);
      const duration arrival = add(duration{sent}, among.latency(parent, child));
      senders.push(add(duration{sent}, duration{startups[parent]}).count(), parent);
      senders.push(add(arrival, duration{startups[child]}).count(), child);
    }
    return shape;
  }
};

}  // namespace coppice::detail
