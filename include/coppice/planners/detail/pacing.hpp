#pragma once

#include <coppice/detail/model/topology.hpp>
#include <coppice/planners/detail/traffic.hpp>
#include <coppice/units.hpp>

#include <algorithm>

namespace coppice::detail {

inline constexpr rate fast_port{5'000'000'000};

/// Only stated rates are paced to. Fast ports are left to the transport, since a timer is coarse
/// beside them and their queues are short.
inline bool worth_pacing(const resource& item) {
  using enum resource_kind;
  const bool is_port = item.kind == port_out || item.kind == port_in || item.kind == gateway;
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

/// A connection's part of what a resource may carry. Headers count, or a few bytes would get a
/// share in which their header outlasts the call.
inline rate share_of(rate whole, const traffic& all, int id, std::uint64_t bytes,
                     std::uint64_t transfers) {
  const std::uint64_t share =
      mul_div(whole.bits_per_second, bytes + transfers * frame_overhead_bytes,
              all.bytes_on(id) + all.transfers_on(id) * frame_overhead_bytes);
  return {std::max<std::uint64_t>(share, 1)};
}

/// A connection's share of the limits on its route. The shares of each limit add up to no more than
/// the whole, so it holds whenever the connections send.
inline rate binding_pace(const topology& net, const traffic& all, int from, int to,
                         std::uint64_t bytes, std::uint64_t transfers) {
  rate pace{};
  for (const int id : net.route_between(from, to).between->resources) {
    const rate limit = net.resources()[id].limit;
    if (limit.limited()) pace = std::min(pace, share_of(limit, all, id, bytes, transfers));
  }
  return pace;
}

/// The least of the limits on a route.
inline rate limit_between(const topology& net, int from, int to) {
  rate least{};
  for (const int id : net.route_between(from, to).between->resources) {
    least = std::min(least, net.resources()[id].limit);
  }
  return least;
}

/// How long the busiest of the resources that are paced to is busy.
inline duration paced_period(const topology& net, const traffic& all, std::uint64_t segment) {
  duration longest{0};
  for (const int id : all.resources_used()) {
    if (worth_pacing(net.resources()[id])) longest = std::max(longest, all.busy(id, segment));
  }
  return longest;
}

/// A port that is not paced to is shared equally, so connections that ran ahead there would starve
/// those with more to carry. One that is paced anyway keeps to its share of the port. The port may
/// be faster than is known, so it never takes longer than the `period` of what is paced to.
inline rate pace_at_ports(const topology& net, const traffic& all, int from, int to,
                          std::uint64_t bytes, duration period) {
  const route way = net.route_between(from, to);
  rate share{};
  for (const int id : {way.out, way.in}) {
    const rate port = net.resources()[id].capacity;
    if (port.limited())
      share = std::min(share, rate{mul_div(port.bits_per_second, bytes, all.bytes_on(id))});
  }
  const rate needed{1 + mul_div(bytes, 8'000'000'000, std::max<std::int64_t>(1, period.count()))};
  const rate pace = std::max(share, needed);
  return pace < fast_port ? pace : rate{};
}

/// A reduction's leaves have all their data at the start. Sent at once over fast routes, it would
/// keep their parents from serving the slow ones, so it goes half as fast again as it is needed.
/// Still, a `round` of one segment from each stream must not hold up the start.
inline rate ample_pace(std::uint64_t bytes, std::uint64_t round, duration period) {
  if (period < std::chrono::milliseconds(20)) return {};
  const rate ample{mul_div(std::max(bytes + bytes / 2, 100 * round), 8'000'000'000,
                           static_cast<std::uint64_t>(period.count()))};
  return ample.bits_per_second > 0 && ample < fast_port ? ample : rate{};
}

}  // namespace coppice::detail
