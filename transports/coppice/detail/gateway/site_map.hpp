#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/model/gateways.hpp>
#include <coppice/detail/model/place_graph.hpp>

#include <map>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

inline bool are_used(const network_description& description) {
  for (const place& entry : description.places) {
    if (has_gateway(entry)) return true;
  }
  return false;
}

/// Which gateways lie between two sites. A site is its number among the places.
class site_map {
 public:
  static constexpr int none = -1;

  explicit site_map(const network_description& description) : places_(description) {}

  place_graph& places() { return places_; }
  const std::vector<int>& sites() const { return at(place_graph::world).children; }
  const place_graph::node& at(int id) const { return places_.nodes()[id]; }
  bool has_gateway(int site) const { return site != none && detail::has_gateway(at(site)); }
  bool can_be_dialled(int site) const { return !at(site).gateway.empty(); }

  int site_of(const std::string& place) const {
    return places_.find(place.substr(0, place.find('/')));
  }

  std::string gateway_name(int site) const { return "the gateway of " + in_quotes(at(site).name); }

  /// Where a gateway sends what is for a site: to itself if that site's ranks attach to it.
  int next_gateway(int from, int to) {
    if (to == none) return none;
    if (from != to && need_relay(at(from), at(to))) return relay(from, to);
    return has_gateway(to) ? to : from;
  }

  /// Those that a rank's bytes pass, in order. Empty if there are none, or if there is no way.
  std::vector<int> gateways_between(int from, int to) {
    std::vector<int> all;
    int next = has_gateway(from) ? from : next_gateway(from, to);
    while (has_gateway(next) && (all.empty() || all.back() != next)) {
      next = next_gateway(all.emplace_back(next), to);
    }
    if (next == none) all.clear();
    return all;
  }

 private:
  int relay(int a, int b) {
    const auto [known, fresh] = relays_.emplace(std::pair{a, b}, none);
    if (fresh) known->second = find_relay(places_, a, b);
    return known->second;
  }

  place_graph places_;
  std::map<std::pair<int, int>, int> relays_;
};

}  // namespace coppice::detail::gateways
