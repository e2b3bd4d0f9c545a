#pragma once

#include <coppice/network/description.hpp>
#include <coppice/network/network.hpp>

#include <chrono>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

/// The network of a job that has no file: ranks are where they say they are, and each pair of
/// sites has a link of its own. Nothing is paced to these guesses.
inline network assumed_network(std::vector<location> job) {
  constexpr rate between_sites{1'000'000'000};
  constexpr std::size_t most_sites_linked = 256;
  std::map<std::string, int> places;
  for (location& where : job) {
    if (where.place.empty()) where.place = "default";
    places.emplace(where.place, 0);
    places.emplace(where.place.substr(0, where.place.find('/')), 0);
  }
  network_description guess{.source = "COPPICE_PLACE"};
  std::vector<std::string> sites;
  for (const auto& [name, unused] : places) {
    guess.places.push_back({.name = name, .latency = std::chrono::microseconds(20)});
    if (name.find('/') == std::string::npos) sites.push_back(name);
  }
  for (std::size_t a = 0; a < sites.size() && sites.size() <= most_sites_linked; ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      guess.links.push_back({.from = sites[a],
                             .to = sites[b],
                             .latency = std::chrono::milliseconds(10),
                             .bandwidth = between_sites,
                             .assumed = true});
    }
  }
  return {guess, job};
}

}  // namespace coppice::detail
