// The trees inside the teams of a large job. All slices of a plan share them, so they are built and
// weighed once, and a rank lowers only the edges that concern it.
#pragma once

#include <coppice/planners/detail/builder.hpp>
#include <coppice/planners/detail/teams.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

namespace coppice::detail {

class interiors {
 public:
  interiors(const network& net, const std::vector<team>& teams, team_shape shape,
            std::uint64_t segment)
      : trees_(trees_of(net, teams, shape, segment)), segment_(segment), subtrees_(net.size()) {
    const topology& model = topology_of(net);
    builder dry(model, {collective::broadcast, segment}, segment, builder::nobody);
    std::vector<int> degrees(model.hosts().size());
    std::vector<int> busiest(model.places().size(), -1);
    for (const team_tree& one : trees_) {
      time_one_segment(dry, one);
      measure_subtrees(one);
      for (const rank_tree::edge& e : one.inside.edges) {
        const int host = model.host_of(e.parent);
        // A leader's host is sampled anyway, and lacks the edge to a parent that others have.
        if (host == model.host_of(one.inside.root)) continue;
        int& known = busiest[model.place_of(e.parent)];
        degrees[host] += host != model.host_of(e.child) ? 1 : 0;
        if (known < 0 || degrees[host] > degrees[known]) known = host;
      }
    }
    take_sample(model, busiest);
  }

  std::size_t teams() const { return trees_.size(); }
  int leader(std::size_t index) const { return trees_[index].inside.root; }
  int exit(std::size_t index) const { return trees_[index].exit; }

  /// Lowers them for one plan.
  class lowering {
   public:
    /// Counts all that the plan sends inside the teams: the vector, in so many slices.
    lowering(const interiors& all, builder& out, std::uint64_t slices)
        : all_(all), out_(out), own_(all.teams()) {
      const call& what = out.what();
      const byte_range whole{byte_range::input, 0, what.bytes()};
      const auto count = [&](const rank_tree::edge& e) {
        out.totals().next_slice();
        if (reduces(what.kind)) out.count_only({e.child, e.parent, whole}, slices);
        out.totals().next_slice();
        if (what.kind != collective::reduce) out.count_only({e.parent, e.child, whole}, slices);
      };
      if (out.keeps_nobody()) {
        for (const rank_tree::edge& e : all.sample_) count(e);
        return;
      }
      for (std::size_t index = 0; index < all.teams(); ++index) {
        for (const rank_tree::edge& e : all.trees_[index].inside.edges) {
          count(e);
          const bool relayed = !out.net().route_between(e.parent, e.child).exists() ||
                               !out.net().route_between(e.child, e.parent).exists();
          if (out.keeps(e.parent) || out.keeps(e.child) || relayed) own_[index].push_back(e);
        }
      }
    }

    /// Starts the reduction of some input. The rank `root`, if any, has its sum in the output.
    void begin_sum(const byte_range& data, int root) {
      data_ = data;
      root_ = root;
      sums_.clear();
      added_.clear();
      taken_in_.assign(all_.teams(), 0);
    }

    /// What a rank has summed so far.
    byte_range sum_at(int rank) const {
      const auto found = sums_.find(rank);
      return found == sums_.end() ? data_ : found->second;
    }

    /// How many ranks' inputs are in a team's sum.
    std::uint32_t summed_by(std::size_t index) const {
      return summed_at(all_.leader(index), index);
    }

    /// A transfer from one team's leader to another's exit.
    void add_sum(std::size_t from, std::size_t to) {
      taken_in_[to] += summed_by(from);
      out_.add(
          addition(all_.leader(from), all_.exit(to), summed_by(from), sum_at(all_.leader(from))));
    }

    /// Sums a team's ranks, and what its exit was sent, at its leader.
    void sum_inside(std::size_t index) {
      const duration start = out_.totals().ready_at(all_.exit(index));
      for (std::size_t i = own_[index].size(); i-- > 0;) {
        const rank_tree::edge& e = own_[index][i];
        out_.steps_only(addition(e.child, e.parent, summed_at(e.child, index), sum_at(e.child)),
                        start);
      }
      const depth& way = all_.depths_[index];
      out_.totals().pass(all_.exit(index), all_.leader(index), scaled(way.to_exit, data_.size));
      out_.totals().pass(-1, all_.leader(index), scaled(way.to_last, data_.size));
    }

    /// Spreads what a team's leader has.
    void spread_inside(std::size_t index, const byte_range& data) {
      const duration start = out_.totals().ready_at(all_.leader(index));
      for (const rank_tree::edge& e : own_[index]) {
        out_.steps_only({e.parent, e.child, data, data}, start);
      }
      const depth& way = all_.depths_[index];
      out_.totals().pass(all_.leader(index), -1, scaled(way.to_last, data.size));
      out_.totals().pass(all_.leader(index), all_.exit(index), scaled(way.to_exit, data.size));
    }

   private:
    /// A transfer only refers to its ranges, so it is good until the next is made.
    transfer addition(int from, int to, std::uint32_t summed, const byte_range& source) {
      ends_ = {source, sum_at(to), room_at(to)};
      transfer made{from, to, ends_[0], ends_[2], ends_[1]};
      std::uint32_t& added = added_[to];
      made.weights = {1 + added, summed};
      added += summed;
      return made;
    }

    std::uint32_t summed_at(int rank, std::size_t index) const {
      const subtree& below = all_.subtrees_[rank];
      return below.ranks + (below.has_exit ? taken_in_[index] : 0);
    }

    byte_range room_at(int rank) {
      if (const auto found = sums_.find(rank); found != sums_.end()) return found->second;
      return sums_[rank] = rank == root_ ? byte_range{byte_range::output, data_.offset, data_.size}
                                         : out_.scratch(rank, data_.size);
    }

    traffic::fill scaled(const traffic::fill& way, std::uint64_t bytes) const {
      return way.resized(std::min(bytes, out_.segment()), all_.segment_);
    }

    const interiors& all_;
    builder& out_;
    std::vector<std::vector<rank_tree::edge>> own_;  // by team
    byte_range data_{};
    int root_ = -1;
    std::map<int, byte_range> sums_;
    std::map<int, std::uint32_t> added_;   // by rank: how many other ranks' inputs, so far
    std::vector<std::uint32_t> taken_in_;  // by team: how many from other teams
    std::array<byte_range, 3> ends_{};
  };

 private:
  /// How long a segment takes from the leader. It is taken to need as long to come back.
  struct depth {
    traffic::fill to_exit{};
    traffic::fill to_last{};
  };

  struct subtree {
    std::uint32_t ranks = 1;
    bool has_exit = false;
  };

  void measure_subtrees(const team_tree& one) {
    subtrees_[one.exit].has_exit = true;
    for (std::size_t i = one.inside.edges.size(); i-- > 0;) {
      const rank_tree::edge& e = one.inside.edges[i];
      subtrees_[e.parent].ranks += subtrees_[e.child].ranks;
      subtrees_[e.parent].has_exit |= subtrees_[e.child].has_exit;
    }
  }

  void time_one_segment(builder& dry, const team_tree& one) {
    const byte_range data{byte_range::output, 0, segment_};
    depth& found = depths_.emplace_back();
    for (const rank_tree::edge& e : one.inside.edges) {
      dry.add({e.parent, e.child, data, data});
      const traffic::fill arrival = dry.totals().arrival_at(e.child);
      if (e.child == one.exit) found.to_exit = arrival;
      if (arrival.total() > found.to_last.total()) found.to_last = arrival;
    }
  }

  /// The hosts of a place are alike, so only its busiest, and those that also serve other teams,
  /// can set a plan's time.
  void take_sample(const topology& net, const std::vector<int>& busiest) {
    std::vector<char> matters(net.hosts().size());
    for (const int host : busiest) {
      if (host >= 0) matters[host] = 1;
    }
    for (const team_tree& one : trees_) {
      matters[net.host_of(one.inside.root)] = matters[net.host_of(one.exit)] = 1;
      for (const rank_tree::edge& e : one.inside.edges) {
        if (matters[net.host_of(e.parent)] != 0 || matters[net.host_of(e.child)] != 0 ||
            net.place_of(e.parent) != net.place_of(e.child)) {
          sample_.push_back(e);
        }
      }
    }
  }

  std::vector<team_tree> trees_;
  std::uint64_t segment_;
  std::vector<subtree> subtrees_;  // by rank
  std::vector<depth> depths_;
  std::vector<rank_tree::edge> sample_;  // stands for all edges in an estimate
};

}  // namespace coppice::detail
