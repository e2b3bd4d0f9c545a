// Finds places from round trips.
//
// A few hosts in turn, each far from those before it, ping the hosts that have no place yet. Those
// that turn out to stand for a place of their own become leaders, and the gaps in the distances
// among the leaders give the levels above.
#pragma once

#include <coppice/detail/model/assumed.hpp>
#include <coppice/detail/survey/round_trips.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <string>
#include <vector>

namespace coppice::detail {

class clustering {
 public:
  /// `speakers` has one rank of each host.
  clustering(round_trips& pings, const std::vector<int>& speakers)
      : pings_(pings), speakers_(speakers), hosts_(speakers.size()) {}

  /// Each host's place.
  std::vector<std::string> places() && {
    while (leaders_.size() < most_leaders && probe_next()) {
    }
    absorb_strays();
    std::vector<std::string> of_leader(hosts_.size(), std::string(unnamed_place));
    name_levels(leaders_, "", of_leader);
    std::vector<std::string> names(hosts_.size());
    for (std::size_t id = 0; id < names.size(); ++id) names[id] = of_leader[hosts_[id].leader];
    return names;
  }

 private:
  static constexpr std::size_t most_leaders = 128;
  static constexpr std::size_t cheap_pings = 64;  // in one turn
  static constexpr std::int64_t unknown = forever.count();
  static constexpr std::int64_t contrast = 3;   // between the inside of a place and its outside
  static constexpr std::int64_t level_gap = 5;  // between two levels above that

  struct host {
    int leader = 0;
    std::int64_t distance = unknown;  // to the leader
    bool placed = false;
    // Of a host that has pinged the others:
    numbers row{};                   // the round trips that noise cannot explain
    std::int64_t closest = unknown;  // the least round trip to a host with no place
    int misses = 0;                  // members that looked for a place of their own, in vain
  };

  /// Returns whether there was anything left to ask.
  bool probe_next() {
    const std::vector<int> pivots = choose_pivots();
    std::vector<flow> pairs;
    numbers ends;
    for (const int pivot : pivots) {
      for (int id = 0; id < std::ssize(hosts_); ++id) {
        const bool wanted = hosts_[id].placed ? hosts_[id].leader == id : hosts_[id].row.empty();
        if (!wanted || id == pivot) continue;
        pairs.push_back({speakers_[pivot], speakers_[id]});
        ends.push_back(pivot);
        ends.push_back(id);
      }
      hosts_[pivot].row.assign(hosts_.size(), unknown);
    }
    if (pivots.empty()) return false;
    const std::vector<round_trip> readings = pings_.of(pairs);
    for (std::size_t i = 0; i < ends.size(); ++i) {
      host& near = hosts_[ends[i]];
      const std::int64_t far = ends[i ^ 1U];
      const auto [least, noise] = readings[i / 2];
      if (near.row.empty()) continue;
      near.row[far] = std::max<std::int64_t>(0, least - noise);
      if (!hosts_[far].placed) near.closest = std::min(near.closest, least);
    }
    for (const int pivot : pivots) judge(pivot);
    return true;
  }

  /// The farthest host, and others at all distances, so that turns stay few: more as places
  /// multiply, and all once few hosts are left.
  std::vector<int> choose_pivots() const {
    numbers keys;
    std::size_t open = 0;
    for (const host& one : hosts_) {
      keys.push_back(one.placed ? 1 : -one.distance);
      open += one.placed ? 0 : 1;
    }
    const std::vector<int> order = ascending(keys);
    if (open == 0) return {};
    std::vector<int> pivots(std::min(open, std::max(1 + leaders_.size() / 2, cheap_pings / open)));
    for (std::size_t i = 0; i < pivots.size(); ++i) pivots[i] = order[i * open / pivots.size()];
    return pivots;
  }

  std::int64_t between(int a, int b) const { return std::min(hosts_[a].row[b], hosts_[b].row[a]); }

  void judge(int id) {
    host& pivot = hosts_[id];
    for (const int leader : leaders_) offer(id, leader, between(id, leader));
    const std::int64_t radius = pivot.distance;
    host& nearest = hosts_[pivot.leader];
    pivot.placed = true;
    if (radius <= same_place_ns) return;
    if (radius >= always_apart_ns || contrast * pivot.closest <= radius ||
        (radius >= wide_area_ns && contrast * nearest.closest <= radius)) {
      leaders_.push_back(id);
      offer(id, id, -1);
      for (int other = 0; other < std::ssize(hosts_); ++other) {
        if (!hosts_[other].placed) offer(other, id, pivot.row[other]);
      }
    } else if (++nearest.misses >= 2) {  // a flat network, only a slow one
      for (host& other : hosts_) {
        other.placed |=
            other.leader == pivot.leader && other.distance < std::min(2 * radius, always_apart_ns);
      }
    }
  }

  void offer(int id, int leader, std::int64_t distance) {
    host& one = hosts_[id];
    if (distance >= one.distance) return;
    one.leader = leader;
    one.distance = distance;
    one.placed |= distance <= same_place_ns;
  }

  /// A lone host that answers a little late is likelier to be busy than to be elsewhere.
  void absorb_strays() {
    for (std::size_t i = leaders_.size(); i-- > 0;) {
      const int id = leaders_[i];
      int members = 0;
      for (const host& one : hosts_) members += one.leader == id ? 1 : 0;
      int nearest = id;
      for (const int other : leaders_) {
        if (between(id, other) < between(id, nearest)) nearest = other;
      }
      if (members > 1 || between(id, nearest) >= wide_area_ns) continue;
      hosts_[id].leader = nearest;
      leaders_.erase(leaders_.begin() + i);
    }
  }

  /// Cuts a least spanning tree at the outermost gap in its edges' lengths, or everywhere if there
  /// is none. Prim's order lists each part's members side by side.
  void name_levels(std::vector<int> group, const std::string& parent,  // NOLINT(misc-no-recursion)
                   std::vector<std::string>& names) const {
    if (group.size() == 1) {
      if (!parent.empty()) names[group.front()] = parent;
      return;
    }
    numbers edges(group.size(), unknown);
    for (std::size_t done = 1; done < group.size(); ++done) {
      for (std::size_t i = done; i < group.size(); ++i) {
        edges[i] = std::min(edges[i], between(group[done - 1], group[i]));
        if (edges[i] >= edges[done]) continue;
        std::swap(edges[i], edges[done]);
        std::swap(group[i], group[done]);
      }
    }
    const std::vector<int> order = ascending(edges);  // the last is the root's, which has none
    std::int64_t cut = 0;
    for (std::size_t i = 1; i + 1 < order.size(); ++i) {
      if (edges[order[i]] >= level_gap * edges[order[i - 1]]) cut = edges[order[i]];
    }
    int count = 0;
    std::vector<int> part;
    for (std::size_t i = 0; i < group.size(); ++i) {
      part.push_back(group[i]);
      if (i + 1 < group.size() && edges[i + 1] < cut) continue;
      name_levels(part, concat({parent, parent.empty() ? "site" : "/part", ++count}), names);
      part.clear();
    }
  }

  round_trips& pings_;
  const std::vector<int>& speakers_;
  std::vector<host> hosts_;
  std::vector<int> leaders_;
};

}  // namespace coppice::detail
