#pragma once

#include <coppice/network/description.hpp>
#include <coppice/network/network.hpp>

#include <chrono>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

inline constexpr std::string_view unnamed_place = "default";
inline constexpr duration assumed_inside = std::chrono::microseconds(20);
inline constexpr rate assumed_rate{1'000'000'000};  // between sites
inline constexpr std::size_t most_places_linked = 256;

inline network_link assumed_link(const std::string& from, const std::string& to, duration latency) {
  return {.from = from, .to = to, .latency = latency, .bandwidth = assumed_rate, .assumed = true};
}

/// The network of a job that has no file: ranks are where they say they are, and each pair of
/// sites has a link of its own. Nothing is paced to these guesses.
inline network assumed_network(std::vector<location> job) {
  std::map<std::string, int> places;
  for (location& where : job) {
    if (where.place.empty()) where.place = unnamed_place;
    places.emplace(where.place, 0);
    places.emplace(where.place.substr(0, where.place.find('/')), 0);
  }
  network_description guess{.source = "COPPICE_PLACE"};
  std::vector<std::string> sites;
  for (const auto& [name, unused] : places) {
    guess.places.push_back({.name = name, .latency = assumed_inside});
    if (name.find('/') == std::string::npos) sites.push_back(name);
  }
  for (std::size_t a = 0; a < sites.size() && sites.size() <= most_places_linked; ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      guess.links.push_back(assumed_link(sites[a], sites[b], std::chrono::milliseconds(10)));
    }
  }
  return {guess, job};
}

}  // namespace coppice::detail
