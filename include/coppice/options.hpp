#pragma once

#include <coppice/planners/any_planner.hpp>
#include <coppice/steering/policy.hpp>

#include <chrono>
#include <cstdint>
#include <optional>

namespace coppice {

/// As the key of `receive_some` or `probe`, it matches every key. No other call may have it.
inline constexpr std::uint32_t any_key = 0xffff'ffff;

/// The last argument of every call. All but the deadline must be the same at all its ranks.
struct options {
  /// How to do it. Empty: the default planner, or what COPPICE_ALGORITHM names.
  any_planner planner{};

  /// A call that is still running then fails with errc::timed_out, and ends the communicator. A
  /// receive that nothing has matched fails alone.
  std::optional<std::chrono::steady_clock::time_point> deadline{};

  /// Calls meet in the order in which they are made among those of one key. It is a message's tag.
  std::uint32_t key = 0;

  /// A reduction gives the bits of a serial loop over the ranks, whatever the network, the
  /// placement and the segment size.
  bool reproducible = false;

  /// The call is one of many that overlap, so it is planned for throughput and not for its own
  /// time.
  bool sustained = false;

  /// Steers the call by this policy, however short it is, unless it names a planner or cannot be
  /// steered. Empty: long calls are steered by `steering::cheapest`.
  coppice::steering::any_policy steering{};
};

namespace detail {
/// Making them anew would take a good part of a short call's time.
inline const options default_options;
}  // namespace detail

/// Which side of a cut may go on.
enum class quorum : std::uint8_t {
  /// The one that outnumbers the ranks which are merely silent, or on a tie has the lowest rank.
  /// Ranks that are known to be dead do not count.
  majority,
  none,  ///< Any side, so a long cut may leave several jobs.
};

/// For `agree`, `shrink` and `run_step`. It must be the same at all ranks.
struct recovery_options {
  coppice::quorum quorum = coppice::quorum::majority;
};

}  // namespace coppice
