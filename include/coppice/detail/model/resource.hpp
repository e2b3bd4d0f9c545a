#pragma once

#include <coppice/network/plogp.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <cstdint>

namespace coppice::detail {

// What is assumed where a description is silent. docs/reference/network-files.md lists them.
inline constexpr rate default_port{10'000'000'000};
inline constexpr rate least_memory_rate{40'000'000'000};
inline constexpr duration default_send_overhead{8'000};
inline constexpr duration default_receive_overhead{4'000};
inline constexpr duration overhead_within_host{1'000};  // at each end
inline constexpr std::uint64_t frame_overhead_bytes = 32;

/// A gateway is one resource, since all that it forwards both enters and leaves through its port.
enum class resource_kind : std::uint8_t {
  link,
  uplink,
  downlink,
  gateway,
  port_out,
  port_in,
  memory_out,
  memory_in,
};

/// Something that messages queue for.
struct resource {
  resource_kind kind = resource_kind::link;
  bool stated = false;  // the capacity is from the description, not a default
  int owner = 0;        // a link, a place, a host or a rank, as the kind says
  rate capacity{};      // no more than the limit
  rate limit{};         // what nothing but the job itself keeps it to
  const cost_table* gap = nullptr;

  [[gnu::noinline]] duration occupancy(std::uint64_t bytes) const {
    const duration plain = transfer_time(bytes, capacity);
    return gap ? std::max(plain, (*gap)(bytes)) : plain;
  }
};

/// The rate that a gap table tends to for long messages.
inline rate long_run_rate(const cost_table& gap) {
  constexpr std::uint64_t large = std::uint64_t{1} << 34;
  const auto time = static_cast<std::uint64_t>((gap(2 * large) - gap(large)).count());
  if (gap(2 * large) <= gap(large)) return {};
  return {std::max<std::uint64_t>(1, mul_div(large, 8'000'000'000, time))};
}

[[gnu::noinline]] inline resource resource_of(resource_kind kind, int owner, rate capacity,
                                              bool stated, const cost_table* gap = nullptr,
                                              rate limit = {}) {
  if (gap && gap->empty()) gap = nullptr;
  if (gap) capacity = std::min(capacity, long_run_rate(*gap));
  stated = (stated && capacity.limited()) || limit < capacity;
  return {kind, stated, owner, std::min(capacity, limit), limit, gap};
}

}  // namespace coppice::detail
