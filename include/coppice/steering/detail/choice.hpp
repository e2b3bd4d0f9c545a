// Whether a call gains by steering. All ranks reach the same answer.
#pragma once

#include <coppice/steering/detail/site_call.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace coppice::detail {

/// Below this, a call is over before any news of it can come back.
inline constexpr std::uint64_t least_steered = 262144;

/// All that the links into or out of a site carry together, as far as the network says.
inline rate rate_at_border(const site_call& call, int site, bool inward) {
  std::uint64_t sum = 0;
  for (int other = 0; other < call.size(); ++other) {
    const int pair = inward ? other * call.size() + site : site * call.size() + other;
    if (other != site && call.links[pair].speed.limited())
      sum += std::min(call.links[pair].speed.bits_per_second, std::uint64_t{1} << 50U);
  }
  return std::min({rate{sum}, inward ? call.sites[site].downlink : call.sites[site].uplink});
}

/// A plan can spread a site's traffic over its hosts, but a steered call passes through one.
inline bool leaders_suffice(const topology& net, const site_call& call,
                            const std::vector<team>& teams) {
  for (int site = 0; site < call.size(); ++site) {
    const int host = net.host_of(teams[site].front());
    const rate port = net.resources()[net.port_of(host)].capacity;
    const rate border =
        std::max(rate_at_border(call, site, true), rate_at_border(call, site, false));
    if (net.host_of(teams[site].back()) != host &&
        port.bits_per_second / 2 < border.bits_per_second)
      return false;
  }
  return true;
}

inline bool are_rates_stated(const topology& net, const site_call& call) {
  for (int pair = 0; pair < std::ssize(call.links); ++pair) {
    const int from = call.sites[pair / call.size()].leader;
    const int to = call.sites[pair % call.size()].leader;
    if (from != to && !call.links[pair].speed.limited()) return false;
    for (const int id : net.route_between(from, to).between->resources) {
      const resource& item = net.resources()[id];
      if (item.kind != resource_kind::gateway && item.capacity.limited() && !item.stated)
        return false;
    }
  }
  return true;
}

/// What the busiest site needs for the bytes that it must send or take in.
inline duration least_time_of(const site_call& call) {
  duration longest{0};
  for (int site = 0; site < call.size(); ++site) {
    std::uint64_t in = 0;
    std::uint64_t out = 0;
    for (const site_call::flow& one : call.flows) {
      in += one.ends_at(site) ? one.bytes : 0;
      out += one.starts_at(site) && one.sink != site ? one.bytes : 0;
    }
    longest = std::max({longest, transfer_time(in, rate_at_border(call, site, true)),
                        transfer_time(out, rate_at_border(call, site, false))});
  }
  return longest;
}

/// Steering costs a few round trips, which a plan for the right rates does not.
inline bool lasts_many_round_trips(const site_call& call) {
  constexpr std::uint64_t round_trips = 20;
  duration farthest{0};
  for (const site_call::link& one : call.links) farthest = std::max(farthest, one.latency);
  return least_time_of(call) >= times(2 * round_trips, farthest);
}

/// Rates that were right a moment ago are likely to outlast such a call.
inline bool is_brief(const site_call& call) {
  return !call.sustained && least_time_of(call) < std::chrono::seconds(1);
}

inline bool is_worth_steering(const topology& net, const call& what, const site_call& call,
                              const std::vector<team>& teams) {
  constexpr int most_in_alltoall = 256;  // a leader has a step for each block that it passes on
  const collective kind = even_twin(what.kind);
  const bool only_relays =
      kind == collective::scatter || kind == collective::gather || kind == collective::alltoall;
  if ((only_relays && call.size() < 3) ||
      (kind == collective::alltoall && net.size() > most_in_alltoall) ||
      !leaders_suffice(net, call, teams)) {
    return false;
  }
  return what.sustained || !are_rates_stated(net, call) || lasts_many_round_trips(call);
}

}  // namespace coppice::detail
