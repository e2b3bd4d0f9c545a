#pragma once

#include <coppice/core/units.hpp>
#include <coppice/network/topology.hpp>
#include <coppice/planners/detail/traffic.hpp>

#include <algorithm>

namespace coppice::detail {

/// Only stated rates are paced to. Fast ports are left to the transport, since a timer is coarse
/// beside them and their queues are short.
inline bool worth_pacing(const resource& item) {
  constexpr rate fast_port{5'000'000'000};
  const bool is_port = item.kind == resource_kind::port_out || item.kind == resource_kind::port_in;
  return item.stated && !(is_port && item.capacity >= fast_port);
}

/// The rate at which a connection's `bytes` fill their share of its most crowded resource. Left to
/// itself, TCP would share equally, and fill the queues in which acknowledgements then wait.
inline rate pace_of(const topology& net, const traffic& all, int from, int to,
                    std::uint64_t bytes) {
  constexpr std::uint64_t bytes_per_acknowledged = 40;
  rate pace{};
  net.route_between(from, to).for_each_resource([&](int id) {
    const resource& item = net.resources()[id];
    if (!worth_pacing(item)) return;
    const int opposite = net.opposite_of(id);
    const std::uint64_t against = opposite < 0 ? 0 : all.bytes_on(opposite);
    const std::uint64_t load =
        all.bytes_on(id) + std::min(against, all.bytes_on(id)) / bytes_per_acknowledged;
    const std::uint64_t share = mul_div(item.capacity.bits_per_second, bytes, load);
    pace = std::min(pace, rate{std::max<std::uint64_t>(share, 1)});
  });
  return pace;
}

}  // namespace coppice::detail
