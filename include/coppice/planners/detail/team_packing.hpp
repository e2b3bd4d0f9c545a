// Poses a collective among teams to the packer, and reads its answers.
#pragma once

#include <coppice/detail/packing/negotiation.hpp>
#include <coppice/detail/packing/refit.hpp>
#include <coppice/network/resource_graph.hpp>
#include <coppice/planners/detail/neighbours.hpp>
#include <coppice/planners/detail/parcels.hpp>
#include <coppice/planners/detail/team_forests.hpp>
#include <coppice/trees/packed.hpp>

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

namespace coppice::detail {

constexpr bool moves_parcels(collective kind) {
  return kind == collective::scatter || kind == collective::gather || kind == collective::alltoall;
}

/// How much each team has to move or be sent, relative to the others. None has nothing, since the
/// packing also serves calls whose counts are only similar.
inline std::vector<std::uint64_t> weights_of(const std::vector<team>& teams, const call& what) {
  constexpr std::uint64_t finest = 256;
  std::vector<std::uint64_t> weights;
  std::uint64_t largest = 1;
  for (const team& members : teams) {
    std::uint64_t& weight = weights.emplace_back(what.counts.empty() ? members.size() : 0);
    if (what.counts.empty()) continue;
    for (const int rank : members) weight += what.counts[rank];
    largest = std::max(largest, weight);
  }
  if (what.counts.empty()) return weights;
  for (std::uint64_t& weight : weights) {
    weight = std::max<std::uint64_t>(1, mul_div(weight, finest, largest));
  }
  return weights;
}

/// It does not depend on the message's size, so one serves many calls.
class team_packing {
 public:
  enum class method {
    solve,          // over all pairs of teams
    negotiate,      // over some pairs, for trees alone
    negotiate_few,  // the same, with only a few trees
  };

  team_packing(const topology& net, collective kind, std::vector<team> teams, int root_team,
               const std::vector<std::uint64_t>& weights, method how)
      : teams_(std::move(teams)), kind_(kind) {
    const bool solved = how == method::solve;
    add_edges(net, solved ? all_pairs() : neighbour_finder(net, teams_).find(root_team),
              moves_parcels(kind));
    add_demands(kind, root_team, weights);
    if (solved) {
      alternatives_ = trees::packed{}.alternatives(graph_, demands_);
    } else {
      packer::negotiation talks(graph_, demands_);
      alternatives_ = how == method::negotiate ? talks.alternatives() : talks.alternatives(few);
    }
    if (solved && has_blocks(kind) && kind != collective::alltoall)
      solved_.emplace(graph_, demands_);
    for (resource_graph::edge& edge : graph_.edges) edge.uses = decltype(edge.uses)();
  }

  team_packing(const team_packing&) = delete;
  team_packing& operator=(const team_packing&) = delete;

  /// An alternative as it suits a call's own counts, if that is another packing.
  std::optional<packing> refit(const packing& chosen, const call& what,
                               std::uint64_t segment) const {
    if (!solved_ || what.counts.empty()) return std::nullopt;
    packer::reals amounts;
    for (const demand& each : demands_) {
      std::uint64_t sum = 0;
      for (const int rank : teams_[kind_ == collective::scatter ? each.target : each.root]) {
        sum += what.counts[rank];
      }
      amounts.emplace_back(static_cast<double>(sum));
    }
    const auto held = static_cast<double>(std::min(segment, what.bytes()));  // at each hop
    return packer::refit(*solved_, chosen, std::move(amounts), real(held) / unit);
  }

  const std::vector<team>& teams() const { return teams_; }

  const std::vector<packing>& alternatives() const { return alternatives_; }

  /// Whether it is proven that no packing has a much higher rate.
  bool is_near_bound() const {
    return real(alternatives_.back().rate) >= real(alternatives_.back().bound) * 0.97;
  }

  team_plan trees_of(const packing& chosen) const {
    team_plan plan;
    for (const std::vector<packing::slice>& slices : chosen.slices) {
      plan.emplace_back();
      for (const packing::slice& slice : slices) {
        plan.back().push_back({static_cast<std::uint64_t>(slice.share),
                               tree_of(slice.root, slice.in, true),
                               tree_of(slice.root, slice.out, false)});
      }
    }
    return plan;
  }

  relayed_parcels paths_of(const packing& chosen) const {
    relayed_parcels plan;
    plan.teams = teams_;
    for (std::size_t i = 0; i < demands_.size(); ++i) {
      plan.flows.push_back({demands_[i].root, demands_[i].target});
      for (const packing::slice& slice : chosen.slices[i]) {
        relayed_parcels::path way{static_cast<std::uint64_t>(slice.share)};
        for (const int edge : slice.out) way.via.push_back(graph_.edges[edge].to);
        way.via.pop_back();
        plan.flows.back().paths.push_back(std::move(way));
      }
    }
    for (const int inside : own_flows_) plan.flows.push_back({inside, inside, {{}}});
    return plan;
  }

 private:
  static constexpr int few = 16;
  static constexpr std::uint64_t unit = std::uint64_t{1} << 24;  // bytes, for the edges' times

  static std::int64_t hosts_in(const topology& net, const team& members) {
    std::int64_t hosts = 1;
    for (std::size_t i = 1; i < members.size(); ++i) {
      hosts += net.host_of(members[i]) != net.host_of(members[i - 1]) ? 1 : 0;
    }
    return hosts;
  }

  std::vector<std::vector<int>> all_pairs() const {
    std::vector<int> all(teams_.size());
    std::iota(all.begin(), all.end(), 0);
    return {all.size(), all};
  }

  /// A team stands in the graph as its first host. Parcels use all of its hosts' ports.
  void add_edges(const topology& net, const std::vector<std::vector<int>>& partners,
                 bool pool_ports) {
    constexpr std::uint64_t typical_segment = 4096;
    std::vector<std::int64_t> ports;
    ports.reserve(teams_.size());
    for (const team& members : teams_) ports.push_back(pool_ports ? hosts_in(net, members) : 1);
    std::vector<int> ids(net.resources().size(), -1);
    graph_.nodes = static_cast<int>(teams_.size());
    for (int a = 0; a < graph_.nodes; ++a) {
      for (const int b : partners[a]) {
        const route way = net.route_between(teams_[a].front(), teams_[b].front());
        if (a == b || !way.exists()) continue;
        const duration delay = way.latency() + net.gap(way, typical_segment) +
                               net.overheads_of(teams_[a].front(), way, typical_segment).send;
        resource_graph::edge edge{a, b, {}, static_cast<double>(delay.count())};
        way.for_each_resource([&](int id) {
          std::int64_t time = net.resources()[id].occupancy(unit).count();
          if (id == way.out || id == way.in) time /= ports[id == way.out ? a : b];
          if (time == 0) return;
          if (ids[id] < 0) ids[id] = graph_.resources++;
          edge.uses.push_back({ids[id], static_cast<double>(time)});
        });
        graph_.edges.push_back(std::move(edge));
      }
    }
  }

  void add_demands(collective kind, int root, const std::vector<std::uint64_t>& weights) {
    using enum demand::shape;
    const auto add = [&](demand::shape shape, int from, int to, std::size_t blocks) {
      if (shape == path && from == to) {
        own_flows_.push_back(from);
      } else {
        demands_.push_back({shape, from, to, static_cast<double>(blocks)});
      }
    };
    if (kind == collective::broadcast) add(out_tree, root, 0, 1);
    if (kind == collective::reduce) add(in_tree, root, 0, 1);
    if (kind == collective::allreduce) add(in_and_out, 0, 0, 1);
    for (int a = 0; a < graph_.nodes; ++a) {
      const std::size_t size = weights[a];
      if (kind == collective::allgather) add(out_tree, a, 0, size);
      if (kind == collective::reduce_scatter) add(in_tree, a, 0, size);
      if (kind == collective::scatter) add(path, root, a, size);
      if (kind == collective::gather) add(path, a, root, size);
      for (int b = 0; kind == collective::alltoall && b < graph_.nodes; ++b) {
        add(path, a, b, size * weights[b]);
      }
    }
  }

  std::optional<tree> tree_of(int root, const std::vector<int>& edges, bool inward) const {
    if (edges.empty()) return std::nullopt;
    tree shape(graph_.nodes, root);
    for (const int id : edges) {
      const resource_graph::edge& edge = graph_.edges[id];
      shape.attach(inward ? edge.to : edge.from, inward ? edge.from : edge.to);
    }
    return shape;
  }

  std::vector<team> teams_;
  collective kind_;
  resource_graph graph_;
  std::vector<demand> demands_;
  std::vector<int> own_flows_;  // teams whose ranks send to each other
  std::vector<packing> alternatives_;
  std::optional<packer::problem> solved_;  // if counts may be uneven; it refers to `demands_`
};

/// An alternative for a collective with blocks, which follows the counts of each call.
class fitted_packing final : public recipe {
 public:
  fitted_packing(network net, const call& what, std::shared_ptr<const team_packing> packed,
                 const packing& chosen, team_shape shape)
      : net_(std::move(net)),
        packed_(std::move(packed)),
        chosen_(chosen),
        shape_(shape),
        typical_(recipe_of(chosen, what)) {}

  void lower(builder& out) const override {
    const std::optional<packing> better = packed_->refit(chosen_, out.what(), out.segment());
    (better ? recipe_of(*better, out.what()) : typical_)->lower(out);
  }

 private:
  shared_recipe recipe_of(const packing& one, const call& what) const {
    if (moves_parcels(what.kind)) return share(packed_->paths_of(one));
    return share(forest_of(packed_->trees_of(one), net_, what, packed_->teams(), shape_));
  }

  network net_;
  std::shared_ptr<const team_packing> packed_;
  const packing& chosen_;
  team_shape shape_;
  shared_recipe typical_;
};

}  // namespace coppice::detail
