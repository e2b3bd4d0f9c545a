#pragma once

#include <coppice/planners/any_planner.hpp>

#include <chrono>
#include <cstdint>
#include <optional>

namespace coppice {

/// The last argument of every call. All but the deadline must be the same at all its ranks.
struct options {
  /// How to do it. Empty: the default planner, or what COPPICE_ALGORITHM names.
  any_planner planner{};

  /// A call that is still running then fails with errc::timed_out, and ends the communicator.
  std::optional<std::chrono::steady_clock::time_point> deadline{};

  /// Calls meet in the order in which they are made among those of one key.
  std::uint32_t key = 0;

  /// A reduction gives the bits of a serial loop over the ranks, whatever the network, the
  /// placement and the segment size.
  bool reproducible = false;

  /// The call is one of many that overlap, so it is planned for throughput and not for its own
  /// time.
  bool sustained = false;
};

}  // namespace coppice
