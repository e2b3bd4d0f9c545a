// What a drawing of a plan shows, in any format: few enough nodes and arrows to be read.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/network/network.hpp>
#include <coppice/schedule/detail/render_text.hpp>
#include <coppice/schedule/schedule.hpp>
#include <coppice/schedule/simulate.hpp>

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <vector>

namespace coppice::detail {

/// A plan, and what is known about it.
struct scene {
  const schedule& plan;
  const network& net;
  const prediction& predicted;
  duration bound{0};
  std::string limit{};             // what sets the bound
  std::span<const int> members{};  // of a multicast: what the whole job calls each rank

  int name_of_rank(int rank) const { return members.empty() ? rank : members[rank]; }

  std::string headline() const {
    using enum collective;
    const call& what = plan.what;
    std::string line(members.empty() ? name_of(what.kind) : "multicast");
    if (what.kind != barrier) line += " of " + format_size(whole_bytes(what, net.size()));
    if (has_root(what.kind)) {
      const bool outwards = what.kind == broadcast || even_twin(what.kind) == scatter;
      line += concat({outwards ? " from" : " to", " rank ", name_of_rank(what.root)});
    }
    return concat({line, ", among ", counted(net.size(), "rank"), " on ",
                   counted(topology_of(net).hosts().size(), "host")});
  }

  std::string summary() const {
    return concat({plan.algorithm, ", in segments of ", format_size(plan.segment), ": predicted ",
                   format_duration(predicted.time), "; bound ", format_duration(bound),
                   limit.empty() ? "" : ", set by ", shortened(limit, 60)});
  }
};

/// After Okabe and Ito's palette, which colour-blind readers can tell apart.
inline constexpr std::array tree_colours{"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                         "#d55e00", "#56b4e9", "#7b5ea7", "#8a8a1e"};

/// With few ranks, a node is a rank and a group is its place. With many, each group is one node: a
/// host, a place, or a run of those.
class picture {
 public:
  static constexpr int several = -1;

  struct group {
    std::string name;
    int first_rank = 0;
    int ranks = 0;
    std::vector<int> nodes{};
  };

  struct arrow {
    int from = 0;
    int to = 0;
    int tree = 0;  // or `several`
    std::uint64_t bytes = 0;
  };

  explicit picture(const scene& shown) : shown_(shown), net_(topology_of(shown.net)) {
    order_ranks();
    form_groups();
    number_trees();
    sum_arrows();
  }

  const scene& shown() const { return shown_; }
  bool by_rank() const { return by_rank_; }
  const std::vector<group>& groups() const { return groups_; }
  const std::vector<arrow>& arrows() const { return arrows_; }
  int nodes() const { return by_rank_ ? net_.size() : static_cast<int>(groups_.size()); }
  int node_of(int rank) const { return by_rank_ ? rank : group_of_[rank]; }
  int group_of(int node) const { return by_rank_ ? group_of_[node] : node; }
  bool crosses(const arrow& a) const { return group_of(a.from) != group_of(a.to); }

  bool is_root(int node) const {
    return has_root(shown_.plan.what.kind) && node == node_of(shown_.plan.what.root);
  }

  /// The bytes that each tree moves. Trees that outnumber the colours count as one.
  const std::vector<std::uint64_t>& trees() const { return trees_; }
  int tree_of(int slice) const { return trees_.size() > 1 ? tree_of_[slice] : 0; }
  int slices() const { return slices_; }
  static const char* colour_of(int tree) { return tree < 0 ? "#57606a" : tree_colours[tree]; }

 private:
  static constexpr int most_ranks = 48;
  static constexpr int most_places_of_ranks = 16;
  static constexpr int most_groups = 64;

  // Depths at which a unit is an innermost place, a host and a rank. Sites have depth 1.
  static constexpr int of_places = place_graph::deepest;
  static constexpr int of_hosts = of_places + 1;
  static constexpr int of_ranks = of_places + 2;

  int unit_of(int rank, int depth) const {
    const int places = static_cast<int>(net_.places().size());
    int id = net_.place_of(rank);
    if (depth == of_ranks) return places + net_.size() + rank;
    if (depth == of_hosts) return places + net_.host_of(rank);
    while (net_.places()[id].depth > depth) id = net_.places()[id].parent;
    return id;
  }

  std::string name_of_unit(int rank, int depth) const {
    if (depth == of_ranks) return concat({"rank ", shown_.name_of_rank(rank)});
    if (depth == of_hosts) return shown_.net.host_of(rank);
    return net_.places()[unit_of(rank, depth)].name;
  }

  /// Depth first, so that neighbours in the network are neighbours in the picture.
  void order_ranks() {
    std::vector<std::vector<int>> residents(net_.places().size());
    for (int rank = 0; rank < net_.size(); ++rank) residents[net_.place_of(rank)].push_back(rank);
    for (std::vector<int> pending{place_graph::world}; !pending.empty();) {
      const int id = pending.back();
      const std::vector<int>& children = net_.places()[id].children;
      pending.pop_back();
      pending.insert(pending.end(), children.rbegin(), children.rend());
      ranks_by_place_.insert(ranks_by_place_.end(), residents[id].begin(), residents[id].end());
    }
  }

  /// Numbers the units at `depth` in `group_of_`, and returns each one's first rank.
  std::vector<int> number_units(int depth) {
    std::vector<int> number_of(net_.places().size() + 2 * group_of_.size(), -1);
    std::vector<int> firsts;
    for (const int rank : ranks_by_place_) {
      int& number = number_of[unit_of(rank, depth)];
      if (number < 0) {
        number = static_cast<int>(firsts.size());
        firsts.push_back(rank);
      }
      group_of_[rank] = number;
    }
    return firsts;
  }

  /// The finest depth that is not crowded; failing that, the coarsest with more than one unit.
  int choose_depth() {
    const auto count = [&](int depth) { return std::ssize(number_units(depth)); };
    by_rank_ = net_.size() <= most_ranks && count(of_places) <= most_places_of_ranks;
    if (by_rank_) return of_places;
    int depth = 1;
    while (depth < of_ranks && count(depth) == 1) ++depth;
    while (depth < of_places && count(depth + 1) <= most_groups / 2) ++depth;
    return depth;
  }

  void form_groups() {
    group_of_.resize(net_.size());
    const int depth = choose_depth();
    const std::vector<int> firsts = number_units(depth);
    const int units = static_cast<int>(firsts.size());
    const int run = units <= most_groups ? 1 : static_cast<int>(ceil_div(units, most_groups / 4));
    for (int unit = 0; unit < units; unit += run) {
      const int last = std::min(unit + run, units) - 1;
      const std::string rest = last > unit ? " .. " + name_of_unit(firsts[last], depth) : "";
      groups_.push_back({name_of_unit(firsts[unit], depth) + rest, firsts[unit]});
    }
    for (int rank = 0; rank < net_.size(); ++rank) {
      group& home = groups_[group_of_[rank] /= run];
      if (++home.ranks == 1 || by_rank_) home.nodes.push_back(node_of(rank));
    }
  }

  void number_trees() {
    std::vector<std::uint64_t> moved;
    for (const prediction::transfer& hop : shown_.predicted.transfers) {
      if (hop.slice < 0) fail(errc::invalid_schedule, {"a step has the slice ", hop.slice});
      moved.resize(std::max<std::size_t>(moved.size(), hop.slice + std::size_t{1}));
      moved[hop.slice] += hop.bytes;
    }
    for (const std::uint64_t bytes : moved) {
      tree_of_.push_back(static_cast<int>(trees_.size()));
      if (bytes > 0) trees_.push_back(bytes);
    }
    slices_ = static_cast<int>(trees_.size());
    if (trees_.size() > tree_colours.size()) trees_.resize(1);
  }

  /// Inside a group, trees that take the same edge share an arrow.
  void sum_arrows() {
    std::vector<int> index(tree_colours.size() * nodes() * nodes(), -1);
    for (const prediction::transfer& hop : shown_.predicted.transfers) {
      const arrow next{node_of(hop.from), node_of(hop.to), tree_of(hop.slice)};
      if (next.from == next.to) continue;
      int& at = index[((crosses(next) ? next.tree : 0) * nodes() + next.from) * nodes() + next.to];
      if (at < 0) {
        at = static_cast<int>(arrows_.size());
        arrows_.push_back(next);
      }
      arrows_[at].bytes += hop.bytes;
      if (arrows_[at].tree != next.tree) arrows_[at].tree = several;
    }
  }

  const scene& shown_;
  const topology& net_;
  bool by_rank_ = true;
  std::vector<int> ranks_by_place_;
  std::vector<int> group_of_;  // by rank
  std::vector<group> groups_;
  std::vector<int> tree_of_;
  std::vector<std::uint64_t> trees_;
  int slices_ = 0;
  std::vector<arrow> arrows_;
};

}  // namespace coppice::detail
