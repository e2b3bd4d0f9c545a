#pragma once

#include <coppice/error.hpp>
#include <coppice/network/costs.hpp>
#include <coppice/network/network.hpp>
#include <coppice/tree.hpp>
#include <coppice/trees/concept.hpp>

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace coppice {
namespace detail {

/// One set of costs on which a builder's laws are tried.
struct builder_trial {
  const char* name;
  costs among;
  bool lacks_edges = false;

  void run(builder_ref build, int root, std::uint64_t segment) const {
    const auto broken = [&](std::string_view law, std::string_view how) {
      fail(errc::invalid_argument,
           {"the tree builder breaks the law '", law, "' on ", among.size(), " nodes ", name,
            ", with root ", root, " and segments of ", segment, " bytes: ", how});
    };
    tree first(1, 0);
    tree second(1, 0);
    try {
      first = build(among, root, segment);
      second = build(among, root, segment);
    } catch (const error& refusal) {
      if (refusal.code() == errc::unsupported && among.size() > 2) return;
      if (refusal.code() == errc::invalid_network && lacks_edges) return;
      broken("honest refusal", refusal.what());
    } catch (const std::exception& other) {
      broken("honest refusal", other.what());
    }
    if (first.size() != among.size() || first.root() != root) {
      broken("spanning", concat({"its tree has ", first.size(), " nodes and root ", first.root()}));
    }
    if (const auto reached = std::ssize(first.breadth_first()); reached != among.size()) {
      broken("spanning", concat({"the root reaches only ", reached}));
    }
    if (first != second) broken("deterministic", "a second call gave another tree");
  }
};

inline void check_builder_on(int n, builder_ref build) {
  std::vector<duration> startups(n);
  std::vector<std::vector<int>> paths(n);
  std::vector<costs::edge> mesh;
  std::vector<costs::edge> ring;
  network_description sites;
  for (int u = 0; u < n; ++u) {
    startups[u] = duration{100 + (u * u + 3 * u) % 7 * 150};
    for (int level = 0; level < (u + 2) % 4; ++level) paths[u].push_back((u >> level) % 2);
    for (int v = 0; v < n; ++v) {
      const costs::edge edge{u, v, duration{500 + (7 * u + 3 * v * v) % 11 * 400}};
      if (u != v) mesh.push_back(edge);
      if (u != v && ((u + 1) % n == v || (v + 1) % n == u)) ring.push_back(edge);
    }
    if (u < 3) sites.places.push_back({.name = concat({"site", u}), .uplink = {1'000'000U << u}});
    sites.places[u % 3].ranks.push_back(u);
  }
  for (const builder_trial& trial :
       {builder_trial{"at no cost", costs::from_startups(std::vector<duration>(n))},
        builder_trial{"of unequal start-up costs", costs::from_startups(startups)},
        builder_trial{"in unevenly nested clusters", costs::from_paths(paths)},
        builder_trial{"with unequal edges", costs::from_edges(n, mesh, startups)},
        builder_trial{"linked only in a ring", costs::from_edges(n, ring, startups), n > 3},
        builder_trial{"dealt out over sites", costs(network(sites))}}) {
    for (int root = 0; root < n; ++root) trial.run(build, root, root % 2 == 0 ? 65'536 : 1);
  }
}

}  // namespace detail

/// Tries the laws of `tree_builder` on a few hundred small cases. Throws `errc::invalid_argument`,
/// naming the first law that is broken and the case.
template <tree_builder Builder>
void check_tree_builder(const Builder& builder) {
  for (const int n : {1, 2, 3, 4, 5, 7, 8, 9, 12}) {
    detail::check_builder_on(n, detail::builder_ref(&builder));
  }
}

}  // namespace coppice
