// The rates that a group's dealers have measured, in a form that its ranks can agree on: an
// allreduce of the table keeps the latest reading of each link, uplink and downlink.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/model/restate.hpp>
#include <coppice/operators.hpp>
#include <coppice/steering/detail/link_model.hpp>
#include <coppice/steering/detail/site_call.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace coppice::detail {

class rate_table {
 public:
  explicit rate_table(const network& net)
      : teams_(site_teams(topology_of(net), barrier_call)),
        sites_(static_cast<int>(teams_.size())),
        entries_(cells() + 1, unknown) {
    const std::vector<int> homes = homes_of(topology_of(net));
    for (const team& members : teams_)
      homes_.push_back(homes[topology_of(net).place_of(members.front())]);
  }

  /// The volume of calls after which sharing it costs under one per cent.
  static std::uint64_t worthwhile_volume(std::uint64_t sites) {
    return 100 * sites * (sites + 1) * (sites + 1) * sizeof unknown;
  }

  invocation sharing() {
    const std::span<std::byte> all = std::as_writable_bytes(std::span(entries_));
    minimum least;
    return {collective::allreduce, sizeof unknown, all, all, 0, reducer_of<std::uint64_t>(least)};
  }

  /// `waits`: this rank will make no other call until the table has been shared.
  void fill(const network& net, const link_model& known, duration now, bool waits) {
    const auto key_of = [&](int site) {
      return site == sites_ ? link_model::anywhere : site_key(place_of(net, site).name);
    };
    for (int from = 0; from <= sites_; ++from) {
      for (int to = 0; to <= sites_; ++to) {
        const bottleneck* const one = known.find(key_of(from), key_of(to));
        if (!one || one->peak == 0) continue;
        const double age = std::clamp(1e3 * (seconds(now) - one->heard), 0.0, 1e9);
        const double kilobits = 8e-3 * one->nearest_to(believed_at(net, from, to));
        entries_[from * (sites_ + 1) + to] =
            static_cast<std::uint64_t>(age) << 32U |
            static_cast<std::uint64_t>(std::clamp(kilobits, 1.0, 4e9));
      }
    }
    if (!waits) entries_.back() = 0;
  }

  /// Once it has been shared: whether all ranks have it before their next call.
  bool is_agreed() const { return entries_.back() != 0; }

  /// Once it has been shared: the network to plan for, if the readings are far from `believed`.
  /// Nothing is paced to its rates, so calls go on showing whether they are still true.
  std::optional<network> revise(const network& believed) const {
    if (!contradicts(believed)) return std::nullopt;
    const topology& model = topology_of(believed);
    network_description out = restate(model);
    const auto site_with = [&](const std::string& name) {
      for (int site = 0; site < sites_; ++site) {
        if (model.graph().contains(homes_[site], model.graph().find(name))) return site;
      }
      return -1;
    };
    std::erase_if(out.links, [&](const network_link& link) {
      const int from = site_with(link.from);
      const int to = site_with(link.to);
      return from >= 0 && to >= 0 && from != to;
    });
    for (int from = 0; from < sites_; ++from) {
      place& home = out.places[homes_[from] - 1];
      home.uplink = at(from, sites_).value_or(home.uplink);
      home.downlink = at(sites_, from).value_or(home.downlink);
      home.assumed = true;
      for (int to = 0; to < sites_; ++to) {
        if (from == to) continue;
        out.links.push_back({.from = home.name,
                             .to = place_of(believed, to).name,
                             .latency = believed.latency(leader_of(from), leader_of(to)),
                             .bandwidth = link_rate(believed, from, to),
                             .assumed = true});
      }
    }
    return network(out, locations_in(model));
  }

 private:
  static constexpr std::uint64_t unknown = ~std::uint64_t{0};

  /// The last row and the last column are for the far ends of downlinks and uplinks.
  int cells() const { return (sites_ + 1) * (sites_ + 1); }

  std::optional<rate> at(int from, int to) const {
    const std::uint64_t entry = entries_[from * (sites_ + 1) + to];
    if (entry == unknown) return std::nullopt;
    return rate{1000 * (entry & 0xffff'ffffU)};
  }

  int leader_of(int site) const { return teams_[site].front(); }

  const place& place_of(const network& net, int site) const {
    return topology_of(net).places()[homes_[site]];
  }

  rate believed_at(const network& net, int from, int to) const {
    if (to == sites_) return place_of(net, from).uplink;
    if (from == sites_) return place_of(net, to).downlink;
    return rate_between(topology_of(net), leader_of(from), leader_of(to));
  }

  /// A link that has not been used is taken to be like its reverse, or else like the slowest.
  rate link_rate(const network& net, int from, int to) const {
    rate speed = at(from, to).value_or(believed_at(net, from, to));
    if (!speed.limited()) speed = at(to, from).value_or(speed);
    const bool is_unknown = !speed.limited();
    for (int pair = 0; is_unknown && pair < sites_ * sites_; ++pair)
      speed = std::min(speed, at(pair / sites_, pair % sites_).value_or(speed));
    return speed;
  }

  bool is_far_off(const network& net, int from, int to) const {
    const rate believed = believed_at(net, from, to);
    const auto [low, high] = std::minmax({at(from, to).value_or(believed), believed});
    return low.bits_per_second < high.bits_per_second / 3 * 2;
  }

  /// A link that was full only because its uplink or its downlink was has shown just its share.
  bool contradicts(const network& net) const {
    const auto is_as_believed = [&](int from, int to) {
      return at(from, to) && believed_at(net, from, to).limited() && !is_far_off(net, from, to);
    };
    for (int pair = 0; pair < sites_ * sites_; ++pair) {
      const int from = pair / sites_;
      const int to = pair % sites_;
      if (from == to || !is_far_off(net, from, to)) continue;
      if (at(from, to) > believed_at(net, from, to) ||
          !(is_as_believed(from, sites_) || is_as_believed(sites_, to))) {
        return true;
      }
    }
    return false;
  }

  std::vector<team> teams_;
  std::vector<int> homes_;  // by site
  int sites_;
  std::vector<std::uint64_t> entries_;  // age in ms and kbit/s; then whether all wait
};

}  // namespace coppice::detail
