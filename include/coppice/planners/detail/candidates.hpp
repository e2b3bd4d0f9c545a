// The fixed shapes that the default planner tries. Limits on sizes keep planning itself quick.
#pragma once

#include <coppice/planners/detail/contest.hpp>
#include <coppice/planners/detail/exchange.hpp>
#include <coppice/planners/detail/parcels.hpp>
#include <coppice/planners/detail/single_tree.hpp>
#include <coppice/planners/detail/team_forests.hpp>
#include <coppice/planners/plogp_planner.hpp>
#include <coppice/planners/scheduled.hpp>
#include <coppice/schedulers/combining.hpp>

#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

inline const char* name_of(team_shape shape) {
  if (shape == team_shape::quick) return "earliest first";
  return shape == team_shape::binary ? "binary" : "chain";
}

class fixed_shapes {
 public:
  fixed_shapes(contest& field, const network& net, const call& what)
      : field_(field), net_(net), model_(topology_of(net)), what_(what), ranks_(net.size()) {}

  void enter_all() {
    using enum collective;
    const collective kind = what_.kind;
    if (what_.order != operand_order::any) return enter_ordered();
    if (kind == scatter || kind == gather || kind == alltoall) enter_direct();
    if (kind == alltoall) return enter_bundled();
    enter_one_tree();
    if (kind == allreduce || kind == barrier) enter_exchanges();
    if (kind == allreduce || kind == allgather || kind == reduce_scatter) enter_rotations();
    if (kind == allgather && ranks_ <= most_for_rings && field_.admits("combining")) {
      enter("combining", "", block_schedule(schedulers::combining{}(switches_of(net_))));
    }
  }

 private:
  static constexpr int most_for_stars = 32;   // everyone talks to everyone
  static constexpr int most_for_rings = 256;  // n trees of n edges

  template <class Recipe>
  void enter(std::string_view family, std::string variant, Recipe how, std::uint64_t segment = 0) {
    field_.enter({family, std::move(variant), share(std::move(how)), segment});
  }

  rank_tree whole_tree(int root, team_shape shape) const {
    std::vector<team> all = merged(host_teams(model_), 1);
    put_first(all, model_, root);
    return trees_of(net_, all, shape, std::min(what_.bytes(), nominal_segment)).front().inside;
  }

  void enter_direct() {
    if (field_.admits("direct")) enter("direct", "", direct_parcels{});
  }

  void enter_bundled() {
    constexpr std::uint64_t most_held = 1U << 22U;
    if (!field_.admits("multilevel") || ranks_ > 2 * most_for_rings) return;
    std::vector<team> teams = outer_teams(model_);
    if (teams.size() == 1) teams = host_teams(model_);
    for (const team& members : teams) {
      if (wide{members.size()} * ranks_ * what_.bytes() > most_held) return;
    }
    enter("multilevel", "through leaders", bundled_parcels(std::move(teams)), whole_message);
  }

  void enter_one_tree() {
    const bool pipelines = !has_blocks(what_.kind) && what_.bytes() > 1024;
    for (const team_shape shape : {team_shape::quick, team_shape::binary, team_shape::chain}) {
      if (!field_.admits("multilevel") || (shape != team_shape::quick && !pipelines)) break;
      enter("multilevel", name_of(shape),
            over_one_tree(model_, what_, [&](int root) { return whole_tree(root, shape); }));
    }
    const bool flat = what_.kind == collective::scatter || what_.kind == collective::gather;
    if (!flat && field_.admits("plogp"))
      field_.enter({"plogp", "", tune_by_plogp(net_, what_).how});
  }

  /// The units that rings and exchanges join: hosts, or the ranks of the only host.
  std::vector<team> units() const {
    return model_.hosts().size() > 1 ? host_teams(model_) : rank_teams(model_);
  }

  void enter_rotations() {
    const std::vector<team> all = units();
    for (const pattern form : {pattern::stars, pattern::ring}) {
      const bool ring = form == pattern::ring;
      const char* family = ring ? "ring" : "direct";
      if (!field_.admits(family)) continue;
      // A long ring is dear to plan, and can win only by its bandwidth.
      if (all.size() > most_for_stars &&
          !(ring && (field_.demands(family) || field_.wants_bandwidth()))) {
        continue;
      }
      const std::vector<team> teams = merged(all, most_for_rings);
      const team_plan plan = rotating_plan(form, what_.kind, static_cast<int>(teams.size()));
      enter(family, "", forest_of(plan, net_, what_, teams, team_shape::chain));
    }
  }

  void enter_exchanges() {
    constexpr std::size_t most_in_one_round = 64;
    if (!field_.admits("exchange")) return;
    const std::vector<team> outer = outer_teams(model_);
    const std::vector<team> parts = outer.size() > 1 ? outer : units();
    const auto add = [&](std::size_t count, std::size_t radix) {
      const std::vector<team> teams = merged(parts, count);
      enter("exchange", concat({"radix ", radix, " among ", count}),
            exchange(trees_of(net_, teams, team_shape::quick, 0), static_cast<int>(radix)));
    };
    if (parts.size() <= most_in_one_round) add(parts.size(), parts.size());
    for (std::size_t radix = 2; radix <= 8 && radix * radix <= parts.size(); radix *= 2) {
      std::size_t count = radix;
      while (count * radix <= parts.size()) count *= radix;
      add(count, radix);
    }
  }

  void enter_ordered() {
    if (field_.admits("multilevel")) {
      enter_ordered_tree("serial chain", serial_chain(ranks_));
      for (const int degree : {1, 2, 8}) {
        if (what_.order == operand_order::serial || (degree == 1 && ranks_ > most_for_rings))
          continue;
        enter_ordered_tree(concat({"in rank order, degree ", degree}),
                           ordered_tree(model_, what_.root, degree));
      }
    }
    if (field_.admits("direct") && ranks_ <= most_for_rings) {
      if (!has_blocks(what_.kind)) enter_ordered_stars(1);
      enter_ordered_stars(has_blocks(what_.kind) ? ranks_ : std::min(ranks_, most_for_stars));
    }
    if (field_.admits("exchange") && what_.kind == collective::allreduce &&
        ranks_ <= most_for_stars) {
      std::vector<team_tree> alone;
      alone.reserve(ranks_);
      for (int rank = 0; rank < ranks_; ++rank) alone.push_back({{rank}, rank});
      enter("exchange", "among all", exchange(std::move(alone), ranks_));
    }
  }

  void enter_ordered_tree(const std::string& variant, const rank_tree& in) {
    for (const team_shape shape : {team_shape::quick, team_shape::chain}) {
      forest trees;
      forest::group& all = trees.groups.emplace_back();
      all.slices.push_back({.in = in});
      for (int rank = 0; has_blocks(what_.kind) && rank < ranks_; ++rank) all.ranks.push_back(rank);
      if (what_.kind != collective::allreduce)
        return enter("multilevel", variant, std::move(trees));
      all.slices.front().out = whole_tree(in.root, shape);
      enter("multilevel", concat({variant, ", then ", name_of(shape)}), std::move(trees));
    }
  }

  void enter_ordered_stars(int count) {
    forest trees;
    for (int i = 0; i < count; ++i) {
      const int owner = count == 1 ? what_.root : i * ranks_ / count;
      if (i == 0 || has_blocks(what_.kind)) trees.groups.push_back({.ranks = {owner}});
      trees.groups.back().slices.push_back({1, star_at(owner, ranks_), star_at(owner, ranks_)});
    }
    enter("direct", concat({"to ", count, " of the ranks"}), std::move(trees));
  }

  contest& field_;
  const network& net_;
  const topology& model_;
  call what_;
  int ranks_;
};

}  // namespace coppice::detail
