// Parameterized LogP (Kielmann, Bal, Gorlatch, Verstoep and Hofman).
#pragma once

#include <coppice/units.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace coppice {

/// A time by message size: linear between points, level before the first, and extended after the
/// last. Sizes must increase. An empty table costs nothing.
struct cost_table {
  struct point {
    std::uint64_t bytes = 0;
    duration time{0};
    friend bool operator==(const point&, const point&) = default;
  };
  std::vector<point> points;

  bool empty() const { return points.empty(); }

  duration operator()(std::uint64_t bytes) const {
    if (points.empty()) return duration{0};
    if (points.size() == 1 || bytes <= points.front().bytes) return points.front().time;
    std::size_t upper = 1;
    while (upper + 1 < points.size() && points[upper].bytes < bytes) ++upper;
    const point& a = points[upper - 1];
    const point& b = points[upper];
    const auto rise = static_cast<std::uint64_t>(std::chrono::abs(b.time - a.time).count());
    const duration change =
        detail::saturate(detail::mul_div(rise, bytes - a.bytes, b.bytes - a.bytes));
    return b.time >= a.time ? detail::add(a.time, change) : std::max(a.time - change, duration{0});
  }

  friend bool operator==(const cost_table&, const cost_table&) = default;
};

/// A message of m bytes arrives after latency + gap(m), and the next can follow after gap(m).
struct plogp_costs {
  duration latency{0};
  cost_table send{};     ///< How long the sender is busy.
  cost_table receive{};  ///< How long the receiver is busy.
  cost_table gap{};
};

}  // namespace coppice
