// Kielmann, Bal, Gorlatch, Verstoep and Hofman's tuned collectives, on Karonis's multilevel trees.
#pragma once

#include <coppice/network/plogp_model.hpp>
#include <coppice/planners/detail/parcels.hpp>
#include <coppice/planners/detail/single_tree.hpp>
#include <coppice/planners/detail/team_forests.hpp>
#include <coppice/planners/planner.hpp>
#include <coppice/segmenters/plogp.hpp>

#include <algorithm>
#include <utility>
#include <vector>

namespace coppice {
namespace detail {

/// One layer of the model: the slowest of some routes.
class slowest_route {
 public:
  explicit slowest_route(const topology& net) : net_(net) {}

  void consider(int from, int to) {
    const route way = net_.route_between(from, to);
    if (from == to || !way.exists()) return;
    const duration time = way.latency() + net_.gap(way, 1 << 20);
    if (time <= longest_) return;
    longest_ = time;
    way_ = way;
    from_ = from;
  }

  /// The model knows only independent links, so an uplink counts as the sender's own time.
  plogp_costs costs() const {
    if (!way_.between) return {};
    plogp_costs layer{way_.latency()};
    for (std::uint64_t bytes = 1; bytes <= (1U << 26U); bytes *= 4) {
      const overheads cost = net_.overheads_of(from_, way_, bytes);
      duration sending = cost.send;
      way_.for_each_resource([&](int id) {
        const resource& item = net_.resources()[id];
        if (item.kind == resource_kind::uplink) sending = std::max(sending, item.occupancy(bytes));
      });
      const duration wire = net_.gap(way_, bytes + cost.framing);
      layer.send.points.push_back({bytes, sending});
      layer.receive.points.push_back({bytes, cost.receive});
      layer.gap.points.push_back({bytes, cost.within_gap ? wire : wire + cost.send});
    }
    return layer;
  }

 private:
  const topology& net_;
  duration longest_{-1};
  route way_{};
  int from_ = 0;
};

inline plogp_model two_layer_model(const topology& net, const std::vector<team>& clusters) {
  slowest_route between(net);
  slowest_route local(net);
  std::size_t largest = 1;
  for (std::size_t a = 0; a < clusters.size(); ++a) {
    local.consider(clusters[a].front(), clusters[a].back());
    largest = std::max(largest, clusters[a].size());
    for (std::size_t b = 0; b < std::min<std::size_t>(clusters.size(), 64); ++b) {
      between.consider(clusters[b].front(), clusters[a].front());
    }
  }
  return {between.costs(), local.costs(), static_cast<int>(clusters.size()),
          static_cast<int>(largest)};
}

struct tuned_recipe {
  shared_recipe how;
  std::uint64_t segment = 0;
};

inline rank_tree tree_of_degrees(const network& net, std::vector<team> clusters, int root,
                                 plogp_model::broadcast_shape degrees) {
  const int first = put_first(clusters, topology_of(net), root);
  const costs all(net);
  const trees::multilevel<trees::k_ary> local{trees::k_ary{std::max(1, degrees.local_degree)}};
  std::vector<team_tree> inside;
  std::vector<int> leaders;
  for (const team& members : clusters) {
    inside.push_back({flatten(local(all.among(members), 0, 0), members), members.front()});
    leaders.push_back(members.front());
  }
  const trees::k_ary outer{std::max(1, degrees.wide_degree)};
  return expand(outer(all.among(leaders), first, 0), inside);
}

inline tuned_recipe tune_by_plogp(const network& net, const call& what) {
  if (what.kind == collective::alltoallv || is_scan(what.kind)) {
    fail(errc::unsupported, {"the P-LogP model has no ", name_of(what.kind)});
  }
  const topology& model = topology_of(net);
  const std::vector<team> clusters = outer_teams(model);
  const plogp_model times = two_layer_model(model, clusters);
  const std::uint64_t block = what.bytes();
  const auto search = [&](std::uint64_t bytes, segment_cost cost) {
    return segmenters::plogp{}(bytes, what.element_size, cost);
  };
  if (what.kind == collective::gather) {
    return {share(direct_parcels{}),
            search(block, [&](std::uint64_t m) { return times.gather(block, m); })};
  }
  if (what.kind == collective::scatter || what.kind == collective::alltoall) {
    return {share(direct_parcels{}),
            search(block, [&](std::uint64_t m) { return times.scatter(block, m); })};
  }
  if (has_blocks(what.kind) && what.order == operand_order::any) {
    const std::uint64_t each = ceil_div(net.size(), clusters.size()) * block;
    const team_plan stars =
        rotating_plan(pattern::stars, what.kind, static_cast<int>(clusters.size()));
    return {share(forest_of(stars, net, what, clusters, team_shape::binary)),
            search(each, [&](std::uint64_t m) {
              return add(times.exchange(each, m), times.best_broadcast(each, m).time);
            })};
  }
  const std::uint64_t segment =
      search(block, [&](std::uint64_t m) { return times.best_broadcast(block, m).time; });
  const auto tree_at = [&](int root) {
    return tree_of_degrees(net, clusters, root, times.best_broadcast(block, segment));
  };
  return {share(over_one_tree(model, what, tree_at)), segment};
}

}  // namespace detail

/// Picks the degree between clusters, the degree inside them and the segment size by the P-LogP
/// model, and pipelines through all levels. Scatter, gather and alltoall are flat; allgather and
/// reduce-scatter go through each cluster's coordinator.
struct plogp_planner {
  std::uint64_t segment = 0;  ///< In bytes. With 0, the model chooses.

  detail::planned plan(const network& net, const call& what, int kept) const {
    const detail::tuned_recipe tuned = detail::tune_by_plogp(net, what);
    return detail::build(*tuned.how, topology_of(net), what, segment > 0 ? segment : tuned.segment,
                         kept, "plogp");
  }
};

}  // namespace coppice
