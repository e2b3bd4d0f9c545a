#pragma once

#include <coppice/detail/model/topology.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <vector>

namespace coppice::detail {

/// Finds the ranks that pass a message on between two that have no route.
class relay_finder {
 public:
  explicit relay_finder(const topology& net) : net_(net) {}

  std::vector<int> between(int from, int to) {
    if (stops_.empty()) list_stops();
    const int start = stop_of_[net_.place_of(from)];
    if (previous_[start].empty()) search_from(start);
    std::vector<int> relays;
    for (int at = previous_[start][stop_of_[net_.place_of(to)]]; at != start;
         at = previous_[start][at]) {
      if (at < 0) {
        fail(errc::invalid_network,
             {"\"", net_.places()[net_.place_of(to)].name, "\" (rank ", to,
              ") is unreachable from \"", net_.places()[net_.place_of(from)].name, "\" (rank ",
              from, ")"});
      }
      relays.insert(relays.begin(), stops_[at]);
    }
    return relays;
  }

 private:
  void list_stops() {
    stop_of_.assign(net_.places().size(), -1);
    for (int rank = 0; rank < net_.size(); ++rank) {
      int& stop = stop_of_[net_.place_of(rank)];
      if (stop >= 0) continue;
      stop = static_cast<int>(stops_.size());
      stops_.push_back(rank);
    }
    previous_.resize(stops_.size());
  }

  void search_from(int start) {
    constexpr std::uint64_t typical_segment = 65536;
    const int count = static_cast<int>(stops_.size());
    std::vector<int>& previous = previous_[start];
    previous.assign(count, -1);
    std::vector<duration> time(count, forever);
    std::vector<int> settled(count);
    time[start] = duration{0};
    for (int at = start; at >= 0;) {
      settled[at] = 1;
      int nearest = -1;
      for (int next = 0; next < count; ++next) {
        if (settled[next] != 0) continue;
        const route way = net_.route_between(stops_[at], stops_[next]);
        const duration via = add(time[at], way.latency() + net_.gap(way, typical_segment));
        if (way.exists() && via < time[next]) {
          time[next] = via;
          previous[next] = at;
        }
        if (time[next] < (nearest < 0 ? forever : time[nearest])) nearest = next;
      }
      at = nearest;
    }
  }

  const topology& net_;
  std::vector<int> stops_;  // the first rank of each place that has any
  std::vector<int> stop_of_;
  std::vector<std::vector<int>> previous_;
};

}  // namespace coppice::detail
