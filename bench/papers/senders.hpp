// Banikazemi, Moorthy and Panda: unequal senders.
#pragma once

#include <coppice/trees/binomial.hpp>
#include <coppice/trees/fastest_node_first.hpp>
#include <coppice/trees/metrics.hpp>
#include <coppice/trees/optimal.hpp>
#include <coppice/trees/spoc.hpp>

#include <algorithm>
#include <string>
#include <vector>

#include "random.hpp"
#include "report.hpp"

namespace papers::senders {

using namespace coppice::trees;

/// From node 0.
double latency(const coppice::tree_builder auto& build, const std::vector<int>& startups) {
  const auto among = coppice::costs::from_startups({startups.begin(), startups.end()});
  return static_cast<double>(startup_latency(build(among, 0, 0), among, 0).count());
}

struct weighted_sums {
  double weight = 0;
  double fnf = 0;
  double best = 0;
  double ties = 0;

  void add(const std::vector<int>& startups, double count) {
    const double heuristic = latency(fastest_node_first{}, startups);
    const double least = latency(optimal{}, startups);
    weight += count;
    fnf += count * heuristic;
    best += count * least;
    ties += heuristic == least ? count : 0;
  }

  /// Adds every way to complete `startups` to `n` costs. The order of the nodes other than the
  /// root is immaterial, so each multiset is tried once and weighs as much as all its orders.
  void add_every(std::vector<int> startups, int n, double orders = 1) {
    const auto others = std::ssize(startups) - 1;
    if (others + 1 == n) {
      add(startups, orders);
      return;
    }
    const int least = others < 1 ? 100 : startups.back();
    startups.push_back(0);
    for (int cost = least; cost <= 800; cost += 100) {
      startups.back() = cost;
      const double alike = std::count(startups.begin() + 1, startups.end(), cost);
      add_every(startups, n, others < 0 ? 1 : orders * static_cast<double>(others + 1) / alike);
    }
  }
};

inline void worked_example(report& out) {
  const std::vector<int> startups{100, 300, 300, 300, 300, 100, 300, 300};
  report::text("The latency of the worked example, held exactly:");
  report::table({"", "binomial", "SPOC", "FNF", "optimal"});
  report::row({"printed", "700", "500", "400", "400"});
  report::row({"coppice", out.exact(latency(binomial{}, startups), 0, 700),
               out.exact(latency(spoc{}, startups), 0, 500),
               out.exact(latency(fastest_node_first{}, startups), 0, 400),
               out.exact(latency(optimal{}, startups), 0, 400)});
}

inline void mean_latencies(report& out) {
  struct expected {
    int n;
    double fnf, best, percent_optimal;
    const char* printed;
  };
  report::text(
      "Mean latency, FNF / optimal, for costs uniform on 100, 200, ..., 800. The enumeration is\n"
      "held to the reference's last digit, and the sample to within 15 of that:");
  report::table({"nodes", "printed", "10,000 samples", "all cases", "FNF is optimal"});
  random_numbers random(1);
  for (const expected& e : {expected{2, 450.00, 450.00, 100, "453.37 / 453.37"},
                            expected{3, 703.12, 703.12, 100, "705.60 / 705.60"},
                            expected{4, 801.22, 801.22, 100, "805.70 / 805.70"},
                            expected{5, 876.17, 876.17, 100, "871.01 / 871.01"},
                            expected{6, 909.13, 907.23, 98.1, "914.90 / 913.15"},
                            expected{7, 949.19, 943.95, 94.9, "947.56 / 942.26"},
                            expected{8, 977.84, 967.92, 90.1, "976.90 / 967.27"},
                            expected{9, 996.48, 989.29, 92.9, "984.29 / 977.12"}}) {
    weighted_sums sample;
    std::vector<int> startups(e.n);
    for (int trial = 0; trial < 10'000; ++trial) {
      for (int& cost : startups) cost = 100 * (1 + random.below(8));
      sample.add(startups, 1);
    }
    weighted_sums all;
    all.add_every({}, e.n);
    report::row({std::to_string(e.n), e.printed,
                 out.held(sample.fnf / sample.weight, 2, e.fnf, 15) + " / " +
                     out.held(sample.best / sample.weight, 2, e.best, 15),
                 out.exact(all.fnf / all.weight, 2, e.fnf) + " / " +
                     out.exact(all.best / all.weight, 2, e.best),
                 out.exact(100 * all.ties / all.weight, 1, e.percent_optimal) + "%"});
  }
}

inline void speed_ups() {
  struct set_up {
    int n, fast, slow_cost;
    const char* printed;
    const char* reference;
  };
  report::text(
      "Speed-up of the mean latency over binomial, SPOC / FNF, with a fast root and 2,000 random\n"
      "placements. Not held:");
  report::table({"nodes", "fast nodes", "cost ratio", "printed", "reference", "coppice"});
  random_numbers random(2);
  for (const set_up& s :
       {set_up{16, 8, 215, "1.7", "1.70 / 1.70"}, set_up{64, 16, 400, "2.3 / 3.3", "2.23 / 2.87"},
        set_up{64, 16, 600, "up to 4.5", "2.69 / 4.22"}}) {
    std::vector<int> others(s.n - 1, s.slow_cost);
    std::fill_n(others.begin(), s.fast - 1, 100);
    double by_binomial = 0;
    double by_spoc = 0;
    double by_fnf = 0;
    for (int trial = 0; trial < 2'000; ++trial) {
      random.shuffle(others);
      std::vector<int> startups = others;
      startups.insert(startups.begin(), 100);
      by_binomial += latency(binomial{}, startups);
      by_spoc += latency(spoc{}, startups);
      by_fnf += latency(fastest_node_first{}, startups);
    }
    report::row({std::to_string(s.n), std::to_string(s.fast), decimal(s.slow_cost / 100.0, 2),
                 s.printed, s.reference,
                 decimal(by_binomial / by_spoc, 2) + " / " + decimal(by_binomial / by_fnf, 2)});
  }
}

inline void tables(report& out) {
  report::heading("Unequal senders");
  report::text(
      "Banikazemi, Moorthy and Panda, *Efficient Collective Communication on Heterogeneous\n"
      "Networks of Workstations*.");
  worked_example(out);
  mean_latencies(out);
  speed_ups();
}

}  // namespace papers::senders
