// Random platforms after Beaumont, Marchal and Robert, who do not say how theirs stay connected.
#pragma once

#include <coppice/network/costs.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "random.hpp"

namespace papers {

/// An undirected graph, which the generators fill.
class platform {
 public:
  /// A: a random tree, plus each pair with probability `density`.
  static std::optional<platform> tree_plus_pairs(int n, double density, random_numbers& random) {
    platform result(n);
    result.add_tree(random);
    result.add_pairs(density, random);
    return result;
  }

  /// B: each pair with probability `density`, redrawn until connected. None if that is hopeless.
  static std::optional<platform> redrawn(int n, double density, random_numbers& random) {
    for (int draw = 0; draw < 2'000; ++draw) {
      platform result(n);
      result.add_pairs(density, random);
      if (result.connected()) return result;
    }
    return std::nullopt;
  }

  /// C: a random tree, topped up until that share of all pairs is linked.
  static std::optional<platform> topped_up(int n, double density, random_numbers& random) {
    platform result(n);
    result.add_tree(random);
    while (std::ssize(result.pairs_) < std::lround(density * n * (n - 1) / 2)) {
      const int u = random.below(n);
      result.link(u, random.below(n));
    }
    return result;
  }

  /// Draws a bandwidth for each pair, Gaussian around 100, at which a slice takes a millisecond.
  /// A node's start-up cost is 0.8 of its fastest edge.
  coppice::costs draw_costs(random_numbers& random) const {
    std::vector<coppice::costs::edge> edges;
    std::vector<coppice::duration> startups(n_, coppice::forever);
    for (const auto& [u, v] : pairs_) {
      const double bandwidth = std::max(10.0, random.gaussian(100, 20));
      const coppice::duration time{std::llround(1e6 * 100 / bandwidth)};
      edges.push_back({u, v, time});
      edges.push_back({v, u, time});
      for (const int end : {u, v}) startups[end] = std::min(startups[end], time * 4 / 5);
    }
    return coppice::costs::from_edges(n_, edges, startups);
  }

 private:
  explicit platform(int n) : n_(n), linked_(n * n) {}

  void link(int u, int v) {
    if (u == v || linked_[u * n_ + v]) return;
    linked_[u * n_ + v] = linked_[v * n_ + u] = true;
    pairs_.emplace_back(u, v);
  }

  void add_tree(random_numbers& random) {
    std::vector<int> order(n_);
    std::iota(order.begin(), order.end(), 0);
    random.shuffle(order);
    for (int next = 1; next < n_; ++next) link(order[next], order[random.below(next)]);
  }

  void add_pairs(double density, random_numbers& random) {
    for (int u = 0; u < n_; ++u) {
      for (int v = 0; v < u; ++v) {
        if (random.uniform() < density) link(u, v);
      }
    }
  }

  bool connected() const {
    std::vector<bool> seen(n_);
    std::vector<int> reached{0};
    seen[0] = true;
    for (std::size_t next = 0; next < reached.size(); ++next) {
      for (int v = 0; v < n_; ++v) {
        if (seen[v] || !linked_[reached[next] * n_ + v]) continue;
        seen[v] = true;
        reached.push_back(v);
      }
    }
    return std::ssize(reached) == n_;
  }

  int n_;
  std::vector<bool> linked_;
  std::vector<std::pair<int, int>> pairs_;
};

}  // namespace papers
