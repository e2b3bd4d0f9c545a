// Generated networks of any size, of the kinds that real files describe.
#pragma once

#include <coppice/network/description.hpp>

#include "graphs.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

namespace network_samples {

using coppice::network_description;
using coppice::rate;
using packing_samples::dice;
using std::chrono::microseconds;

inline rate megabits(int count) { return {static_cast<std::uint64_t>(count) * 1'000'000}; }

/// Sites of one host, scattered over a square whose side takes `side` microseconds.
struct site_map {
  site_map(int count, int side, dice& roll) {
    for (int i = 0; i < count; ++i) {
      const std::string name = "s" + std::to_string(i);
      net.places.push_back({.name = name, .hosts = {name}, .latency = microseconds(50)});
      at.emplace_back(roll.between(0, side), roll.between(0, side));
    }
  }

  int distance(int a, int b) const {
    return 50 + std::abs(at[a].first - at[b].first) + std::abs(at[a].second - at[b].second);
  }

  void link(int a, int b, rate speed) {
    net.links.push_back(
        {net.places[a].name, net.places[b].name, microseconds(distance(a, b)), speed});
  }

  network_description net;
  std::vector<std::pair<int, int>> at;
};

/// A table of rates between the regions of three clouds. Rates fall with distance, and a site's
/// transfers share its best one.
inline network_description cloud(int count, std::uint64_t seed = 1) {
  dice roll(seed);
  site_map map(count, 80'000, roll);
  for (coppice::place& site : map.net.places) site.uplink = site.downlink = rate{0};
  for (int a = 0; a < count; ++a) {
    for (int b = 0; b < count; ++b) {
      if (a == b) continue;
      const int open = 400'000 / (20 + map.distance(a, b) / 1000) * roll.between(30, 100) / 100;
      const rate speed = megabits(std::min(open, std::array{4800, 7100, 15'600}.at(a % 3)));
      map.link(a, b, speed);
      map.net.places[a].uplink = std::max(map.net.places[a].uplink, speed);
      map.net.places[b].downlink = std::max(map.net.places[b].downlink, speed);
    }
  }
  for (coppice::place& site : map.net.places) site.port = megabits(16'000);
  return std::move(map.net);
}

/// A link of its own for each pair, and ports of 10 Gbit/s.
inline network_description full_mesh(int count, int least, int most, std::uint64_t seed = 1) {
  dice roll(seed);
  site_map map(count, 20'000, roll);
  for (int a = 0; a < count; ++a) {
    for (int b = 0; b < a; ++b) map.link(a, b, megabits(roll.between(least, most)));
  }
  return std::move(map.net);
}

/// A research network: each site has links to its `degree` nearest among the earlier ones, and
/// some to one more. One site in ten only forwards.
inline network_description sparse(int count, int degree, std::uint64_t seed = 1) {
  dice roll(seed);
  site_map map(count, 10'000, roll);
  for (int a = 1; a < count; ++a) {
    std::vector<std::pair<int, int>> earlier(a);
    for (int b = 0; b < a; ++b) earlier[b] = {map.distance(a, b), b};
    std::sort(earlier.begin(), earlier.end());
    earlier.resize(std::min(a, degree + (roll.between(0, 3) == 0 ? 1 : 0)));
    for (const auto& [distance, b] : earlier) {
      map.link(a, b, megabits(std::array{622, 1000, 2500, 10'000}.at(roll.between(0, 3))));
    }
    if (a % 10 == 5) map.net.places[a].hosts.clear();
  }
  return std::move(map.net);
}

/// Sites whose only limits are their uneven uplinks.
inline network_description uplinks(int count, std::uint64_t seed = 1) {
  dice roll(seed);
  site_map map(count, 0, roll);
  for (coppice::place& site : map.net.places) {
    site.latency = microseconds(10'000);
    site.uplink = megabits(roll.between(100, 1000));
    site.downlink = megabits(1000);
  }
  map.net.places[0].uplink = megabits(1000);
  return std::move(map.net);
}

/// Three levels of switches, as they are assumed to be in a Slurm file.
inline network_description slurm_tree(int hosts, int per_leaf = 32, int leaves_per_pod = 18) {
  network_description net{.places = {{.name = "top", .latency = microseconds(40)}}};
  const auto add = [&](const std::string& name, int latency, int below) {
    const rate border = megabits(10'000 * std::max(1, below / 2));
    net.places.push_back(
        {.name = name, .latency = microseconds(latency), .uplink = border, .downlink = border});
  };
  const int per_pod = per_leaf * leaves_per_pod;
  for (int host = 0; host < hosts; ++host) {
    const std::string pod = "top/p" + std::to_string(host / per_pod);
    if (host % per_pod == 0) add(pod, 30, std::min(per_pod, hosts - host));
    if (host % per_leaf == 0) {
      add(pod + "/l" + std::to_string(host / per_leaf), 20, std::min(per_leaf, hosts - host));
    }
    net.places.back().hosts.push_back("n" + std::to_string(host));
  }
  return net;
}

}  // namespace network_samples
