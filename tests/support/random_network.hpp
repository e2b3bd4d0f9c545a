// Seeded networks with uneven nesting, scattered ranks, and every kind of limit.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/network/network.hpp>

#include <string>
#include <vector>

namespace support {

/// Gives the same numbers under every standard library.
class dice {
 public:
  explicit dice(std::uint64_t seed) : state_(seed) {}

  int between(int low, int high) {
    state_ = coppice::detail::mix(state_, 1);
    return low + static_cast<int>((state_ >> 33U) % static_cast<unsigned>(high - low + 1));
  }

  int below(int bound) { return between(0, bound - 1); }
  bool one_in(int n) { return between(1, n) == 1; }

  coppice::rate megabits(int low, int high) {
    return {static_cast<std::uint64_t>(between(low, high)) * 1'000'000};
  }

 private:
  std::uint64_t state_;
};

/// The first site can always be dialled, so there is a relay.
inline void add_gateways_and_limits(dice& roll, coppice::network_description& description) {
  for (coppice::place& entry : description.places) {
    if (roll.one_in(3)) entry.uplink_limit = roll.megabits(10, 200);
    if (entry.name.find('/') != std::string::npos) continue;
    (entry.name == "s0" || roll.one_in(2) ? entry.gateway : entry.gateway_inside) = "head:7400";
    if (roll.one_in(2)) entry.gateway_port = roll.megabits(50, 500);
  }
  for (coppice::network_link& link : description.links) {
    if (roll.one_in(2)) link.limit = roll.megabits(2, 100);
  }
}

inline coppice::network random_network(dice& roll, int ranks, bool with_gateways = false) {
  using std::chrono::microseconds;
  coppice::network_description description;
  const int sites = roll.between(1, 5);
  for (int site = 0; site < sites; ++site) {
    coppice::place entry{.name = "s" + std::to_string(site), .latency = microseconds(50)};
    if (roll.one_in(3)) entry.port = roll.megabits(50, 1000);
    if (roll.one_in(3)) entry.uplink = roll.megabits(20, 400);
    if (roll.one_in(4)) entry.downlink = roll.megabits(20, 400);
    if (roll.one_in(5)) entry.startup = microseconds(roll.between(5, 300));
    description.places.push_back(entry);
    for (int rack = roll.between(-2, 2); rack > 0; --rack) {
      description.places.push_back(
          {.name = entry.name + "/r" + std::to_string(rack), .uplink = roll.megabits(100, 2000)});
    }
    for (int other = 0; other < site; ++other) {
      if (other + 1 < site && roll.one_in(3)) continue;
      description.links.push_back({entry.name, "s" + std::to_string(other),
                                   microseconds(roll.between(200, 30000)), roll.megabits(5, 300)});
    }
  }
  std::vector<coppice::location> job;
  for (int rank = 0; rank < ranks; ++rank) {
    // Each site has a rank, so that under direct routing there is one to relay.
    const int any = roll.between(0, static_cast<int>(description.places.size()) - 1);
    job.push_back(
        {.host = "h" + std::to_string(roll.between(0, 4)),
         .place = rank < sites ? "s" + std::to_string(rank) : description.places[any].name});
  }
  if (roll.one_in(4) && !with_gateways) description.routing = coppice::routing::direct;
  if (with_gateways) add_gateways_and_limits(roll, description);
  return {description, job};
}

}  // namespace support
