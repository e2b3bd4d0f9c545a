// Beaumont, Marchal and Robert: pipelined broadcast trees.
#pragma once

#include <coppice/trees/grow.hpp>
#include <coppice/trees/lp_grow.hpp>
#include <coppice/trees/lp_prune.hpp>
#include <coppice/trees/metrics.hpp>
#include <coppice/trees/multiport_grow.hpp>
#include <coppice/trees/multiport_prune.hpp>
#include <coppice/trees/one_port_optimum.hpp>
#include <coppice/trees/refined_prune.hpp>
#include <coppice/trees/routed_binomial.hpp>
#include <coppice/trees/simple_prune.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "platforms.hpp"
#include "random.hpp"
#include "report.hpp"

namespace papers::pipelined {

using namespace coppice;
using namespace coppice::trees;

inline constexpr std::array heuristics{"simple prune",    "refined prune",   "grow",
                                       "LP prune",        "LP grow",         "routed binomial",
                                       "multi-port grow", "multi-port prune"};
using by_heuristic = std::array<double, heuristics.size()>;

/// From node 0, in nanoseconds.
inline by_heuristic periods(const costs& among) {
  const auto one_port = [&](const tree_builder auto& build, transfers how = transfers::direct) {
    return static_cast<double>(one_port_period(build(among, 0, 0), among, 0, how).count());
  };
  const auto multi_port = [&](const tree_builder auto& build) {
    return static_cast<double>(multi_port_period(build(among, 0, 0), among, 0).count());
  };
  return {one_port(simple_prune{}),
          one_port(refined_prune{}),
          one_port(grow{}),
          one_port(lp_prune{}),
          one_port(lp_grow{}),
          one_port(routed_binomial{}, transfers::routed),
          multi_port(multiport_grow{}),
          multi_port(multiport_prune{})};
}

struct mean_shares {
  int platforms = 0;
  by_heuristic shares{};
};

mean_shares survey(const auto& generate, std::uint64_t seed) {
  random_numbers random(seed);
  mean_shares result;
  for (const int n : {10, 20, 30, 40, 50}) {
    for (const double density : {0.04, 0.08, 0.12, 0.16, 0.20}) {
      for (int trial = 0; trial < 10; ++trial) {
        const std::optional<platform> drawn = generate(n, density, random);
        if (!drawn) break;
        const costs among = drawn->draw_costs(random);
        const double least = one_port_optimum(among, 0, 0).count();
        const by_heuristic period = periods(among);
        for (std::size_t h = 0; h < period.size(); ++h) result.shares[h] += least / period[h];
        ++result.platforms;
      }
    }
  }
  for (double& share : result.shares) share /= result.platforms;
  return result;
}

inline void tables(report& out) {
  report::heading("Pipelined broadcast trees");
  report::text("Beaumont, Marchal and Robert, *Broadcast Trees for Heterogeneous Platforms*.");
  report::text(
      "Mean share of the one-port optimum, reference / coppice, on platforms of 10 to 50 nodes "
      "and\n"
      "density 0.04 to 0.20. Generator A adds each pair to a random tree with that probability, B\n"
      "redraws a random graph until it is connected, and C tops a random tree up to the density.\n"
      "Column A is held to ± 0.04, but for the LP heuristics. The paper reports about 70% for\n"
      "the better heuristics on its random platforms. The last column is for its Tiers platforms:");
  const mean_shares a = survey(platform::tree_plus_pairs, 41);
  const mean_shares b = survey(platform::redrawn, 42);
  const mean_shares c = survey(platform::topped_up, 43);
  constexpr by_heuristic reference_a{.45, .64, .64, .60, .58, .19, .92, .88};
  constexpr std::array reference_b{"0.53", "0.72", "0.68", "0.67", "0.66", "0.21", "1.03", "none"};
  constexpr std::array reference_c{"0.67", "0.79", "0.78", "0.75", "0.74", "0.24", "1.20", "none"};
  constexpr std::array tiers{"0.46, 0.30",      "0.82, 0.73", "0.75, 0.71", "0.82, 0.73-0.74",
                             "0.82, 0.73-0.74", "0.11, 0.05", "none",       "none"};
  const auto column = [](const std::string& name, const mean_shares& of) {
    return name + " (" + std::to_string(of.platforms) + " platforms)";
  };
  report::table({"", column("A", a), column("B", b), column("C", c), "printed: 30, 65 nodes"});
  for (std::size_t h = 0; h < heuristics.size(); ++h) {
    const std::string name = heuristics[h];
    const std::string on_a = name.starts_with("LP")
                                 ? decimal(a.shares[h], 2)
                                 : out.held(a.shares[h], 2, reference_a[h], 0.04);
    report::row({name, decimal(reference_a[h], 2) + " / " + on_a,
                 reference_b[h] + (" / " + decimal(b.shares[h], 2)),
                 reference_c[h] + (" / " + decimal(c.shares[h], 2)), tiers[h]});
  }
}

}  // namespace papers::pipelined
