// The part of a network that does not depend on the ranks, and which all groups of a job share.
#pragma once

#include <coppice/detail/model/gateways.hpp>
#include <coppice/detail/model/place_graph.hpp>
#include <coppice/detail/model/resource.hpp>
#include <coppice/network/description.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

namespace coppice::detail {

/// The part of a route that all ranks of two places share.
struct crossing : place_graph::way {
  std::vector<int> resources{};  // uplinks, gateways, links and downlinks, in order
  const cost_tables* tables = nullptr;
};

class backbone {
 public:
  explicit backbone(const network_description& in)
      : places_(in), inside_(places().size()), crossings_(places().size()) {
    list_resources();
    for (int id = 0; id < std::ssize(inside_); ++id) inside_[id] = find_crossing(id, id);
  }

  const place_graph& graph() const { return places_; }
  const std::vector<place_graph::node>& places() const { return places_.nodes(); }

  /// The links, then each place's uplink and downlink, then the gateways.
  const std::vector<resource>& resources() const { return resources_; }
  int uplink_of(int place) const { return first_uplink_ + 2 * place; }

  /// Or -1.
  int gateway_of(int place) const { return gateways_[place]; }

  [[gnu::noinline]] const crossing& between(int from_place, int to_place) const {
    if (from_place == to_place) return inside_[from_place];
    const std::scoped_lock lock(mutex_);
    std::vector<std::unique_ptr<crossing>>& row = crossings_[from_place];
    if (row.empty()) row.resize(places().size());
    if (!row[to_place]) {
      row[to_place] = std::make_unique<crossing>(find_crossing(from_place, to_place));
    }
    return *row[to_place];
  }

  std::vector<char> links_among(const std::vector<int>& ends) const {
    const std::scoped_lock lock(mutex_);
    return places_.links_among(ends);
  }

 private:
  void list_resources() {
    using enum resource_kind;
    const auto count = [&] { return static_cast<int>(resources_.size()); };
    for (const auto& entry : places_.links()) {
      resources_.push_back(resource_of(link, count(), entry.bandwidth, !entry.assumed,
                                       &entry.tables.gap, entry.limit));
    }
    first_uplink_ = count();
    for (int id = 0; id < std::ssize(places()); ++id) {
      const place& home = places()[id];
      resources_.push_back(
          resource_of(uplink, id, home.uplink, !home.assumed, nullptr, home.uplink_limit));
      resources_.push_back(resource_of(downlink, id, home.downlink, !home.assumed));
    }
    for (int id = 0; id < std::ssize(places()); ++id) {
      const place& home = places()[id];
      gateways_.push_back(has_gateway(home) ? count() : -1);
      if (!has_gateway(home)) continue;
      const std::optional<rate> port = home.gateway_port ? home.gateway_port : home.port;
      resources_.push_back(resource_of(gateway, id, port.value_or(default_port), port.has_value()));
    }
  }

  crossing find_crossing(int from, int to) const {
    const int from_site = places_.site_of(from);
    const int to_site = places_.site_of(to);
    const bool relayed = from_site != to_site && need_relay(places()[from_site], places()[to_site]);
    crossing result{{.common = places_.common_ancestor(from, to)}};
    if (!relayed) {
      add_leg(from, to, result);
    } else if (const int relay = find_relay(places_, from_site, to_site); relay >= 0) {
      add_leg(from, relay, result);
      add_leg(relay, to, result);
    } else {
      result.exists = false;
    }
    for (const int id : result.resources) result.exists &= resources_[id].capacity != rate{0};
    const cost_tables& tables = result.links.empty() ? places()[result.common].tables
                                                     : places_.links()[result.links[0]].tables;
    if (!tables.empty()) result.tables = &tables;
    return result;
  }

  void add_leg(int from, int to, crossing& whole) const {
    const place_graph::way leg = places_.find_way(from, to);
    whole.exists &= leg.exists;
    whole.latency = add(whole.latency, leg.latency);
    whole.links.insert(whole.links.end(), leg.links.begin(), leg.links.end());
    std::vector<int>& used = whole.resources;
    const auto is_limited = [&](int id) { return resources_[id].capacity.limited(); };
    for (int id = from; id != leg.common; id = places()[id].parent) {
      const bool passed = std::find(used.begin(), used.end(), gateways_[id]) != used.end();
      if (gateways_[id] >= 0 && !passed) used.push_back(gateways_[id]);  // a relay forwards once
      if (is_limited(uplink_of(id))) used.push_back(uplink_of(id));
    }
    used.insert(used.end(), leg.links.begin(), leg.links.end());
    const auto entering = std::ssize(used);
    for (int id = to; id != leg.common; id = places()[id].parent) {
      if (gateways_[id] >= 0) used.insert(used.begin() + entering, gateways_[id]);
      if (is_limited(uplink_of(id) + 1)) used.insert(used.begin() + entering, uplink_of(id) + 1);
    }
  }

  mutable place_graph places_;  // remembers the paths that it has searched
  std::vector<resource> resources_;
  int first_uplink_ = 0;
  std::vector<int> gateways_;     // by place
  std::vector<crossing> inside_;  // by place; most routes are these, and need no lock
  mutable std::mutex mutex_;
  mutable std::vector<std::vector<std::unique_ptr<crossing>>>
      crossings_;  // by both places, once asked for
};

}  // namespace coppice::detail
