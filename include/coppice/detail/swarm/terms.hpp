// What a user asks of a replication and hears of it, and what follows for the picker.
// <coppice/runtime/replication.hpp> includes this.
#pragma once

#include <coppice/detail/swarm/keeper.hpp>
#include <coppice/detail/swarm/limit_shares.hpp>
#include <coppice/detail/swarm/mesh.hpp>
#include <coppice/detail/swarm/object.hpp>
#include <coppice/detail/swarm/picker.hpp>
#include <coppice/error.hpp>
#include <coppice/network/network.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>

namespace coppice {

/// All but `memory` and `clock` must be the same at all ranks.
struct replication_options {
  digest_function digest = quick_digest;  ///< That of the manifest.

  /// How long a rank may be silent, or late with a chunk, before the others work around it.
  duration patience = std::chrono::seconds(1);

  /// For chunks that are on their way here. As much again is for those that are leaving.
  std::size_t memory = std::size_t{64} << 20U;

  /// Replications meet in the order in which they are made among those of one key.
  std::uint32_t key = 0;

  /// A simulation has its own.
  std::function<std::chrono::steady_clock::time_point()> clock = [] {
    return std::chrono::steady_clock::now();
  };

  /// A rank that has the object. With one, most ranks of a large site talk only to it and to a few
  /// of their neighbours.
  std::optional<int> hub{};
};

enum class replica_state : std::uint8_t {
  fetching,
  complete,  ///< It has all, and all is checked.
  failed,    ///< It has given up, but still serves what it has.
  lost,      ///< It died, timed out or left before it was complete.
};

/// What this rank has heard of one rank.
struct replica_progress {
  replica_state state = replica_state::fetching;
  std::uint64_t held = 0;      ///< In bytes.
  std::uint64_t received = 0;  ///< The bytes that have come from it to this rank.
  bool lagging = false;        ///< It is silent, or has less than most had a patience ago.
  std::optional<error> loss{};
};

namespace detail::swarm {

/// Keeps the pairs apart from the user's own groups of two.
constexpr std::uint32_t group_key(std::uint32_t key) { return key ^ 0x7377'726dU; }

inline replication_options checked(const replication_options& how) {
  if (how.patience < std::chrono::milliseconds(1) || how.patience > std::chrono::hours(24))
    fail(errc::invalid_argument, {"replication: the patience must be from 1 ms to 24 hours"});
  if (!how.clock) fail(errc::invalid_argument, {"replication: the clock is empty"});
  return how;
}

inline picker_settings settings_for(const network& net, int me, const chunk_keeper::outline& object,
                                    const replication_options& how) {
  const std::uint64_t chunk_size = object.chunk_size;
  picker_settings made{.chunks = count_chunks(object.size, chunk_size),
                       .me = me,
                       .most_requests = std::max<std::size_t>(how.memory / chunk_size, 2),
                       .patience = how.patience,
                       .introduction = object.introduction,
                       .on_demand = object.on_demand};
  if (how.hub && (*how.hub < 0 || *how.hub >= net.size()))
    fail(errc::invalid_argument, {"replication: the hub, ", *how.hub, ", is no rank"});
  const mesh links(net, how.hub);
  made.is_outer = links.is_outer(me);
  made.is_sparse = links.is_sparse();
  const limit_shares shares(net);
  std::map<int, int> numbers;
  for (int rank = 0; rank < net.size(); ++rank) {
    const int site = topology_of(net).site_of(rank);
    made.site_of.push_back(numbers.emplace(site, std::ssize(numbers)).first->second);
    made.reticence.push_back(links.reticence(me, rank));
    made.sites.resize(numbers.size());
    if (rank == me) continue;
    if (!are_linked(net, me, rank)) {
      if (object.on_demand) continue;
      fail(errc::invalid_network, {"replication needs routes between all ranks, but ranks ", me,
                                   " and ", rank, " have none"});
    }
    picker_settings::site& way = made.sites[made.site_of.back()];
    way.round_trip = std::max(way.round_trip, net.latency(me, rank) + net.latency(rank, me));
    // At first, all ranks may be asking the same source.
    const duration queue = std::max(transfer_time(chunk_size * net.size(), net.bandwidth(rank, me)),
                                    transfer_time(chunk_size, shares.between(rank, me)));
    way.first_wait = std::max(way.first_wait, way.round_trip + queue);
  }
  return made;
}

}  // namespace detail::swarm
}  // namespace coppice
