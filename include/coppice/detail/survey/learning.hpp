// Learns the rates of links, uplinks, downlinks and gateways from a job's own transfers.
#pragma once

#include <coppice/detail/survey/passage.hpp>
#include <coppice/detail/survey/restate.hpp>
#include <coppice/network/network.hpp>

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Every rank has one, and gives it the same readings.
class rate_learner {
 public:
  /// Readings after which a lowered rate is first tried higher. Each failure doubles it.
  static constexpr int first_patience = 16;

  explicit rate_learner(const network& given)
      : given_(given), current_(given), limits_(model().port_of(0)) {
    constexpr std::size_t most_places = 32;
    list_groups(false);
    if (groups_.size() > most_places) list_groups(true);
    for (std::size_t id = 0; id < limits_.size(); ++id) limits_[id].speed = original(id);
  }

  const network& current() const { return current_; }

  /// Ranks are grouped by place, or by site if there are many. Readings come for each ordered pair.
  std::size_t groups() const { return groups_.size(); }
  int group_of(int rank) const { return group_of_host_[model().host_of(rank)]; }

  /// Returns whether `current` has changed.
  bool learn(std::span<const passage> readings) {
    changed_ = false;
    for (limit& one : limits_) one.all = {};
    for (int pair = 0; pair < std::ssize(readings); ++pair) {
      if (readings[pair].received.kib == 0) continue;
      for (const int id : route_of(pair)) limits_[id].all.add(readings[pair]);
    }
    std::vector<int> suspects = strained_pairs(readings);
    for (int id = 0; (id = likeliest_cause(readings, suspects)) >= 0;) {
      std::erase_if(suspects, [&](int pair) {
        return std::count(route_of(pair).begin(), route_of(pair).end(), id) > 0;
      });
      found_full(id);
    }
    for (std::size_t id = 0; id < limits_.size(); ++id) try_higher(id);
    ++round_;
    if (changed_) current_ = revised();
    return changed_;
  }

 private:
  /// A reading is a call old when it is agreed on, so a change shows only in the one after next.
  static constexpr int lag = 2;

  struct limit {
    rate speed{};
    passage all{};       // of this reading
    rate hint{0};        // the last rate at which it seemed full
    int hint_round = 0;  // in which it did
    int try_round = 0;   // from which a higher rate may be tried
    int patience = first_patience;
    int raises = 0;  // since it was last found full
  };

  const topology& model() const { return topology_of(given_); }
  rate original(std::size_t id) const { return model().resources()[id].capacity; }

  void list_groups(bool by_site) {
    groups_.clear();
    group_of_host_.clear();
    numbers index(model().places().size(), -1);
    for (const topology::host& host : model().hosts()) {
      const int place = by_site ? model().site_of(host.ranks.front()) : host.place;
      if (index[place] < 0) {
        index[place] = std::ssize(groups_);
        groups_.push_back(place);
      }
      group_of_host_.push_back(static_cast<int>(index[place]));
    }
  }

  const std::vector<int>& route_of(std::size_t pair) const {
    return model().crossing_between(groups_[pair / groups()], groups_[pair % groups()]).resources;
  }

  /// A long queue also holds up the acknowledgements of what flows the other way, which then looks
  /// strained but has no such queue of its own.
  std::vector<int> strained_pairs(std::span<const passage> readings) const {
    std::vector<int> pairs;
    std::vector<std::uint64_t> queueing(limits_.size());
    for (int pair = 0; pair < std::ssize(readings); ++pair) {
      if (!readings[pair].strained()) continue;
      pairs.push_back(pair);
      for (const int id : route_of(pair)) {
        queueing[id] = std::max(queueing[id], readings[pair].queueing());
      }
    }
    std::erase_if(pairs, [&](int pair) {
      std::uint64_t against = 0;
      for (const int id : route_of(pair % groups() * groups() + pair / groups())) {
        against = std::max(against, queueing[id]);
      }
      return against > 3 * readings[pair].queueing();
    });
    return pairs;
  }

  /// Of the resources that carried little but strained bytes, the one that carried most, and then
  /// the narrowest. -1 if there is none.
  int likeliest_cause(std::span<const passage> readings, const std::vector<int>& suspects) const {
    std::vector<std::uint64_t> strained(limits_.size());
    for (const int pair : suspects) {
      for (const int id : route_of(pair)) strained[id] += readings[pair].received.kib;
    }
    int best = -1;
    for (int id = 0; id < std::ssize(limits_); ++id) {
      if (strained[id] == 0 || 4 * strained[id] < 3 * limits_[id].all.received.kib) continue;
      if (best < 0 || strained[id] > strained[best] ||
          (strained[id] == strained[best] && limits_[id].speed < limits_[best].speed)) {
        best = id;
      }
    }
    return best;
  }

  void found_full(int id) {
    limit& one = limits_[id];
    const rate seen{static_cast<std::uint64_t>(rounded(one.all.speed().bits_per_second))};
    const bool tried = std::exchange(one.raises, 0) > 0;
    if (tried) one.patience = std::min(2 * one.patience, 64 * first_patience);
    one.try_round = round_ + one.patience;
    const bool guessed = !model().resources()[id].stated && one.speed >= original(id);
    const bool higher = guessed && one.speed.limited() && seen > percent_of(one.speed, 112);
    if (seen == rate{0} || (!higher && seen >= percent_of(one.speed, tried ? 97 : 88))) return;
    if (!tried && !one.all.choked() && !confirms(one, seen)) return;
    one.speed = seen;
    changed_ = true;
  }

  /// A busy host, or a connection that is still speeding up, can pass for a somewhat slower link.
  /// Neither gives the same rate twice running.
  bool confirms(limit& one, rate seen) const {
    const rate earlier = std::exchange(one.hint, seen);
    return round_ - std::exchange(one.hint_round, round_) == 1 && seen >= percent_of(earlier, 95) &&
           seen <= percent_of(earlier, 105);
  }

  /// Transfers are paced to the rate that is believed, so only trying shows that it has recovered.
  /// The steps grow, from a quarter to double.
  void try_higher(std::size_t id) {
    limit& one = limits_[id];
    if (one.speed >= original(id) || round_ < one.try_round) return;
    one.speed = percent_of(one.speed, 100 + 25 * std::min(++one.raises, 4));
    one.try_round = round_ + lag + 1;
    if (one.speed >= std::min(original(id), default_port)) one.speed = original(id);
    changed_ = true;
  }

  network revised() const {
    network_description out = restate(model());
    for (std::size_t id = 0; id < limits_.size(); ++id) {
      const rate speed = limits_[id].speed;
      const resource& item = model().resources()[id];
      if (speed == item.capacity) continue;
      if (item.kind == resource_kind::link) {
        network_link& link = out.links[item.owner];
        link.bandwidth = speed;
        link.tables.gap = {};
        link.assumed &= speed > item.capacity;  // unpaced, it can show that it is faster still
      } else if (item.kind == resource_kind::gateway) {
        out.places[item.owner - 1].gateway_port = speed;
      } else {
        place& home = out.places[item.owner - 1];
        (item.kind == resource_kind::uplink ? home.uplink : home.downlink) = speed;
      }
    }
    return {out, locations_in(model())};
  }

  network given_;
  network current_;
  std::vector<limit> limits_;  // by resource
  std::vector<int> groups_;    // the place of each
  std::vector<int> group_of_host_;
  int round_ = 0;
  bool changed_ = false;
};

}  // namespace coppice::detail
