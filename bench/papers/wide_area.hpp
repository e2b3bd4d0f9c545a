// Kielmann, Bal, Gorlatch, Verstoep and Hofman: parameterized LogP.
#pragma once

#include <coppice/network/plogp_model.hpp>
#include <coppice/segmenters/exhaustive.hpp>
#include <coppice/segmenters/plogp.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>

#include "random.hpp"
#include "report.hpp"

namespace papers::wide_area {

using namespace coppice;
using namespace std::chrono_literals;

inline constexpr std::uint64_t mebibyte = 1 << 20;

inline cost_table affine(duration fixed, duration per_byte) {
  return {{{0, fixed}, {mebibyte, fixed + per_byte * mebibyte}}};
}

/// The paper's platform. It only plots the overheads, so those are assumed. From 128 KiB, a
/// wide-area send blocks for its whole gap.
inline plogp_model emulated_das(int clusters, int ranks_per_cluster) {
  const cost_table overhead = affine(5us, 18ns);
  const cost_table gap = affine(50us, 1000ns);
  const cost_table send{
      {{0, 5us}, {65'536, overhead(65'536)}, {131'072, gap(131'072)}, {mebibyte, gap(mebibyte)}}};
  return {{10ms, send, overhead, gap},
          {20us, overhead, overhead, affine(10us, 20ns)},
          clusters,
          ranks_per_cluster};
}

inline double milliseconds(duration time) { return static_cast<double>(time.count()) / 1e6; }

double least_time(const segmenter auto& choose, std::uint64_t bytes, segment_cost cost) {
  return milliseconds(cost(choose(bytes, 1, cost)));
}

/// The most, in percent, by which the search's broadcast is slower than the exhaustive one's.
inline double worst_search(int trials) {
  random_numbers random(5);
  const auto layer = [&](int latency_us, int gap_us, int byte_ns) {
    const duration gap = 1us * (4 + random.below(gap_us));
    const duration per_byte = 1ns * (4 + random.below(byte_ns));
    const cost_table overhead = affine(gap / 4, per_byte / (2 + random.below(20)));
    return plogp_costs{1us * (1 + random.below(latency_us)), overhead, overhead,
                       affine(gap, per_byte)};
  };
  double worst = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const plogp_model model{layer(30'000, 100, 1'000), layer(60, 40, 20), 2 + random.below(19),
                            1 + random.below(16)};
    const std::uint64_t bytes = 1 + random.below(1 << 20);
    const auto cost = [&](std::uint64_t m) { return model.best_broadcast(bytes, m).time; };
    worst = std::max(worst, least_time(segmenters::plogp{}, bytes, cost) /
                                least_time(segmenters::exhaustive{}, bytes, cost));
  }
  return 100 * (worst - 1);
}

inline void tables(report& out) {
  report::heading("Parameterized LogP");
  report::text(
      "Kielmann, Bal, Gorlatch, Verstoep and Hofman, *Network Performance-aware Collective\n"
      "Communication for Clustered Wide Area Systems*.");
  report::text("Milliseconds for 1 MiB and one rank per cluster, printed / coppice, held to 2%:");
  report::table({"", "clusters", "whole", "segmented"});
  const auto cell = [&](double printed, double time) {
    return decimal(printed, 0) + " / " + out.held(time, 0, printed, 0.02 * printed);
  };
  const auto row = [&](const std::string& name, int clusters, double whole, double segmented) {
    const plogp_model model = emulated_das(clusters, 1);
    const auto cost = [&](std::uint64_t m) {
      return name == "scatter" ? model.scatter(mebibyte, m)
                               : model.best_broadcast(mebibyte, m).time;
    };
    // With one rank per cluster, the baseline's scatter sends what its broadcast does.
    report::row({name, std::to_string(clusters),
                 cell(whole, milliseconds(model.whole_broadcast(mebibyte))),
                 cell(segmented, least_time(segmenters::plogp{}, mebibyte, cost))});
  };
  row("broadcast", 8, 7425, 1079);
  row("broadcast", 4, 3200, 1072);
  row("scatter", 8, 7437, 1078);
  report::text("Forwarding 4 MiB whole to 16 local ranks is printed as 501 ms, and takes " +
               decimal(milliseconds(emulated_das(1, 16).whole_broadcast(4 * mebibyte)), 0) +
               " (not held).\nOn 1,200 random broadcasts, the search is at most " +
               out.held(worst_search(1'200), 2, 0, 1) + "% slower than exhaustive (held to 1%).");
}

}  // namespace papers::wide_area
