// The scans that the default planner tries.
#pragma once

#include <coppice/planners/detail/contest.hpp>
#include <coppice/planners/detail/ordered_tree.hpp>
#include <coppice/planners/detail/scan.hpp>
#include <coppice/planners/detail/teams.hpp>

#include <numeric>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

class scan_shapes {
 public:
  scan_shapes(contest& field, const topology& net, const call& what)
      : field_(field), net_(net), serial_(what.order == operand_order::serial) {}

  void enter_all() {
    std::vector<int> ranks(net_.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    std::vector<int> chain(net_.size());
    std::iota(chain.begin(), chain.end(), -1);
    field_.enter({"chain", "in rank order", share(scan(std::move(chain), {}))});
    std::vector<int> sites(net_.size());
    for (const team& members : outer_teams(net_)) {
      for (const int rank : members) sites[rank] = members.front();
    }
    // A hub folds from left to right, so over single ranks it groups as a serial loop does.
    enter_hubs("ranks", ranks, ranks, 1);
    enter_hubs("ranks, through sites", ranks, sites, 1);
    if (serial_) return;
    std::vector<int> hosts(net_.size());
    for (int rank = 0; rank < net_.size(); ++rank) hosts[rank] = net_.host_of(rank);
    for (const int degree : {1, 2, 8}) {
      if (enter_hubs(concat({"sites, degree ", degree}), sites, sites, degree)) continue;
      field_.enter({"multilevel", concat({"degree ", degree}),
                    share(scan(parents_of(std::vector<int>(net_.size()), degree), {}))});
    }
    if (net_.size() > most_for_doubling) return;
    field_.enter({"exchange", "doubling among ranks", share(scan(parents_of(ranks, 1), {}))});
    if (std::ssize(net_.hosts()) == net_.size()) return;
    field_.enter({"exchange", "doubling among hosts", share(scan(parents_of(hosts, 2), {}))});
  }

 private:
  static constexpr int most_for_doubling = 4096;
  static constexpr std::size_t most_totals_sent = 65536;

  /// A run is as many consecutive ranks as have one label.
  std::vector<int> parents_of(const std::vector<int>& labels, int degree) const {
    std::vector<int> parents(net_.size(), -1);
    for (int begin = 0, end = 0; begin < net_.size(); begin = end) {
      while (end < net_.size() && labels[end] == labels[begin]) ++end;
      for (const rank_tree::edge& e : ordered_tree(net_, begin, degree, begin, end).edges) {
        parents[e.child] = e.parent;
      }
    }
    return parents;
  }

  /// Runs whose leaders have one `home` share a hub. Returns whether there are not too many.
  bool enter_hubs(std::string variant, const std::vector<int>& labels,
                  const std::vector<int>& homes, int degree) {
    std::vector<int> hub_of_home(net_.size(), -1);
    std::vector<int> hubs;
    std::size_t count = 0;
    for (int rank = 0; rank < net_.size(); ++rank) {
      if (rank > 0 && labels[rank] == labels[rank - 1]) continue;
      int& hub = hub_of_home[homes[rank]];
      if (hub < 0) {
        hub = rank;
        ++count;
      }
      hubs.push_back(hub);
    }
    if (count * hubs.size() > most_totals_sent) return false;
    field_.enter({"direct", "among " + std::move(variant),
                  share(scan(parents_of(labels, degree), std::move(hubs)))});
    return true;
  }

  contest& field_;
  const topology& net_;
  bool serial_;
};

}  // namespace coppice::detail
