// Turns readings of overheads into the tables of parameterized LogP.
#pragma once

#include <coppice/detail/model/topology.hpp>
#include <coppice/detail/survey/instruments.hpp>
#include <coppice/network/description.hpp>

#include <algorithm>

namespace coppice::detail {

/// `readings` are one flow's of `instruments::overheads`, and `speed` is its path's sustained rate.
///
/// Single messages are timed far less well than a long transfer, so the gap follows from the rate
/// and from the gap between short messages, and the overheads are made to rise and to fit under it.
/// Noise then cannot move a plan far from the one that latency and rate alone would give.
inline cost_tables fit_tables(const std::int64_t* readings, rate speed) {
  const std::int64_t least_gap = readings[instruments::overhead_readings - 1];
  const auto gap_at = [&](std::int64_t bytes) {
    return rounded(std::max<std::int64_t>(
        least_gap, transfer_time(bytes + frame_overhead_bytes, speed).count()));
  };
  const auto add = [](cost_table& table, std::uint64_t bytes, std::int64_t time) {
    const duration before = table.empty() ? duration{0} : table.points.back().time;
    table.points.push_back({bytes, std::max(before, duration{rounded(time)})});
  };
  cost_tables tables;
  for (const std::int64_t bytes : instruments::overhead_sizes) {
    for (cost_table* const table : {&tables.send, &tables.receive}) {
      const std::int64_t time = *readings++;
      if (time > 0) add(*table, bytes, std::min(time, gap_at(bytes)));
    }
    add(tables.gap, bytes, gap_at(bytes));
  }
  // The last piece of a table stands for all longer messages.
  for (const std::int64_t bytes : {1 << 20, 1 << 26}) {
    add(tables.gap, bytes, gap_at(bytes));
    for (cost_table* const table : {&tables.send, &tables.receive}) {
      if (!table->empty())
        add(*table, bytes, std::min<std::int64_t>((*table)(bytes).count(), gap_at(bytes)));
    }
  }
  return tables;
}

}  // namespace coppice::detail
