// The packed plans that the default planner tries: among sites first, and among smaller teams only
// if something inside the sites is what limits them.
#pragma once

#include <coppice/planners/detail/candidates.hpp>
#include <coppice/planners/detail/contest.hpp>
#include <coppice/planners/detail/layered.hpp>
#include <coppice/planners/detail/team_packing.hpp>
#include <coppice/planners/detail/two_trees.hpp>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace coppice::detail {

class packed_shapes {
 public:
  explicit packed_shapes(network net) : net_(std::move(net)), model_(topology_of(net_)) {}

  void enter_all(contest& field, layering& layers, const call& what) {
    if (what.order != operand_order::any || what.kind == collective::barrier) return;
    const bool hopeful = field.admits("packed") && what.bytes() >= 256;
    if (!field.demands("packed") && !(hopeful && field.wants_bandwidth())) return;
    enter_packings(field, layers, what);
    enter_two_trees(field, layers, what);
  }

 private:
  enum class grain { sites, places, hosts };
  using method = team_packing::method;
  using shared_packing = std::shared_ptr<const team_packing>;

  static constexpr std::size_t most_host_teams = 32;
  static constexpr std::size_t most_edges = 5'000'000;
  static constexpr std::size_t most_remembered = 64;

  struct memo {
    collective kind;
    int root;
    grain level;
    method how;
    std::vector<std::uint64_t> weights;
    shared_packing packed;  // null if the teams cannot reach each other
  };

  void enter_packings(contest& field, layering& layers, const call& what) {
    std::size_t tried = 1;
    for (const grain level : {grain::sites, grain::places, grain::hosts}) {
      std::vector<team> teams = teams_at(level);
      if (teams.size() <= tried) continue;
      bool crowded = true;
      bool has_best_rate = false;
      for (method how : {method::solve, method::negotiate}) {
        if (!suits(how, what.kind, level, teams.size())) continue;
        if (has_best_rate) how = method::negotiate_few;  // which may still fill sooner
        tried = teams.size();
        const shared_packing packed = packing_for(what, level, teams, how);
        has_best_rate = packed != nullptr && packed->is_near_bound();
        if (packed && !enter_alternatives(field, layers, what, packed, level, how)) crowded = false;
      }
      if (!crowded) break;
    }
  }

  /// The solver's plans fall off gradually as the teams grow, so for a stretch both compete.
  static bool suits(method how, collective kind, grain level, std::size_t teams) {
    if (how == method::solve) {
      if (kind == collective::alltoall) return teams <= 12;
      if (level != grain::sites) return teams <= 64;
      return teams <= (moves_parcels(kind) ? 256 : 80);
    }
    return level == grain::sites && !moves_parcels(kind) && teams > most_host_teams &&
           (!has_blocks(kind) || teams <= 1024);
  }

  /// For more hosts than are packed one by one, unless most are sites by themselves.
  void enter_two_trees(contest& field, const layering& layers, const call& what) const {
    const std::size_t hosts = model_.hosts().size();
    if (has_blocks(what.kind) || hosts <= most_host_teams) return;
    std::vector<team> teams = outer_teams(model_);
    if (2 * teams.size() > hosts) return;
    // In a large job they are dear to weigh, and no simulation would overrule the estimates.
    if (layers.applies() && !field.entries().empty() &&
        least_time_of_two_trees(model_, std::move(teams), what) > field.favourite().estimate) {
      return;
    }
    field.enter({"packed", concat({"2 trees among ", hosts, " hosts"}),
                 share(two_trees(model_, what.root).recipe_for(what.kind))});
  }

  std::vector<team> teams_at(grain level) const {
    if (level == grain::sites) return outer_teams(model_);
    std::vector<team> places = place_teams(model_, place_graph::deepest);
    if (level == grain::places) return places;
    if (model_.hosts().size() <= most_host_teams) return host_teams(model_);
    if (places.size() < most_host_teams) {
      return place_teams(model_, place_graph::deepest, most_host_teams - places.size());
    }
    return places;
  }

  shared_packing packing_for(const call& what, grain level, std::vector<team> teams, method how) {
    const std::vector<std::uint64_t> weights = weights_of(teams, what);
    for (const memo& known : memos_) {
      if (known.kind == what.kind && known.root == what.root && known.level == level &&
          known.how == how && known.weights == weights) {
        return known.packed;
      }
    }
    if (memos_.size() == most_remembered) memos_.erase(memos_.begin(), memos_.begin() + 1);
    const int root_team = put_first(teams, model_, what.root);
    memo made{what.kind, what.root, level, how, weights, nullptr};
    try {
      made.packed = std::make_shared<team_packing>(model_, what.kind, std::move(teams), root_team,
                                                   weights, how);
    } catch (const error& failure) {
      if (failure.code() != errc::invalid_network) throw;  // other candidates relay, or say why not
    }
    return memos_.emplace_back(std::move(made)).packed;
  }

  shared_recipe recipe_of(layering& layers, const call& what, const shared_packing& packed,
                          const packing& option, team_shape shape) const {
    if (has_blocks(what.kind)) return share(fitted_packing(net_, what, packed, option, shape));
    const team_plan plan = packed->trees_of(option);
    return layers.applies() ? layers.forest(plan, packed->teams(), shape)
                            : share(forest_of(plan, net_, what, packed->teams(), shape));
  }

  /// Returns whether smaller teams might do better.
  bool enter_alternatives(contest& field, layering& layers, const call& what,
                          const shared_packing& packed, grain level, method how) const {
    const std::vector<team>& teams = packed->teams();
    const bool lone_hosts = teams.size() == model_.hosts().size();
    bool crowded = true;
    for (const packing& option : packed->alternatives()) {
      std::size_t count = 0;
      for (const auto& slices : option.slices) count += slices.size();
      const std::string among = concat({" among ", teams.size(), lone_hosts ? " hosts" : " teams"});
      // Negotiated trees are deep, and many of them meet at each resource.
      const std::uint64_t queued = how != method::solve && count > 4 ? 3 : 0;
      const auto recipe_for = [&](team_shape shape) {
        return recipe_of(layers, what, packed, option, shape);
      };
      if (moves_parcels(what.kind)) {
        field.enter({"packed", concat({count, " paths", among}), recipe_for(team_shape::chain)});
        crowded = false;
        continue;
      }
      if (!layers.applies() && count * net_.size() > most_edges) continue;
      for (const team_shape shape : {team_shape::quick, team_shape::binary, team_shape::chain}) {
        if (shape != team_shape::chain && (lone_hosts || level == grain::hosts)) continue;
        const std::string inside = lone_hosts ? "" : concat({", ", name_of(shape), " inside"});
        const traffic totals =
            field.enter({"packed", concat({count, count == 1 ? " tree" : " trees", among, inside}),
                         recipe_for(shape)},
                        queued);
        crowded = crowded_inside(totals);
        if (!crowded) break;
      }
    }
    return crowded;
  }

  /// Whether a port, or something else that sites do not share, is nearly the busiest resource.
  bool crowded_inside(const traffic& totals) const {
    const duration enough = totals.period(nominal_segment) * 3 / 4;
    for (int id = 0; id < std::ssize(model_.resources()); ++id) {
      if (totals.bytes_on(id) == 0 || totals.busy(id, nominal_segment) < enough) continue;
      const resource& item = model_.resources()[id];
      if (item.kind >= resource_kind::port_out) return true;
      if (item.kind == resource_kind::link) {
        const auto& link = model_.graph().links()[item.owner];
        if (model_.places()[link.tail].depth + model_.places()[link.head].depth > 2) return true;
      } else if (model_.places()[item.owner].depth > 1) {
        return true;
      }
    }
    return false;
  }

  network net_;
  const topology& model_;
  std::vector<memo> memos_;
};

}  // namespace coppice::detail
