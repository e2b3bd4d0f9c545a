// The fixed shapes that the default planner tries on large jobs.
#pragma once

#include <coppice/planners/detail/candidates.hpp>
#include <coppice/planners/detail/contest.hpp>
#include <coppice/planners/detail/layered.hpp>
#include <coppice/trees/chain.hpp>

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

namespace coppice::detail {

class layered_shapes {
 public:
  layered_shapes(contest& field, layering& layers, const network& net, const call& what)
      : field_(field),
        layers_(layers),
        net_(net),
        model_(topology_of(net)),
        what_(what),
        teams_(outer_teams(model_)),
        root_team_(put_first(teams_, model_, what.root)) {}

  void enter_all() {
    if (field_.admits("multilevel")) enter_one_tree();
    if (what_.kind == collective::broadcast || what_.kind == collective::reduce) return;
    if (field_.admits("exchange")) enter_exchanges();
    if (what_.kind == collective::allreduce) enter_rotations();
  }

 private:
  static constexpr std::size_t most_in_one_round = 64;
  static constexpr std::size_t most_exchanging = 1024;

  void enter_one_tree() {
    std::vector<int> leaders;
    leaders.reserve(teams_.size());
    for (const team& members : teams_) leaders.push_back(members.front());
    const costs among = costs(net_).among(leaders);
    const std::uint64_t segment = std::min(what_.bytes(), nominal_segment);
    enter_tree("earliest first", earliest_first{}(among, root_team_, segment));
    if (what_.bytes() <= 1024 || teams_.size() <= 2) return;
    enter_tree("binary", trees::k_ary{}(among, root_team_, segment));
    enter_tree("chain", trees::chain{}(among, root_team_, segment));
  }

  void enter_tree(const char* name, const tree& among_teams) {
    team_plan plan(1);
    team_slice& only = plan.front().emplace_back();
    if (reduces(what_.kind)) only.in = among_teams;
    if (what_.kind != collective::reduce) only.out = among_teams;
    for (const team_shape shape : {team_shape::quick, team_shape::binary, team_shape::chain}) {
      if (shape != team_shape::quick && what_.bytes() <= 1024) break;
      field_.enter({"multilevel", concat({name, ", ", name_of(shape), " inside"}),
                    layers_.forest(plan, teams_, shape)});
    }
  }

  void enter_exchanges() {
    const auto add = [&](const std::vector<team>& teams, std::size_t radix) {
      field_.enter({"exchange", concat({"radix ", radix, " among ", teams.size()}),
                    share(layered_exchange(layers_.inside(teams, team_shape::quick),
                                           static_cast<int>(radix)))});
    };
    if (teams_.size() > 1 && teams_.size() <= most_in_one_round) return add(teams_, teams_.size());
    const std::vector<team> parts = teams_.size() > 1 ? teams_ : host_teams(model_);
    const std::vector<team> teams =
        merged(parts, std::bit_floor(std::min(parts.size(), most_exchanging)));
    for (int bits = 1; bits <= 3; ++bits) {
      if (std::countr_zero(teams.size()) % bits == 0) add(teams, std::size_t{1} << bits);
    }
  }

  /// Among more hosts, a ring loads their ports no less than a chain does.
  void enter_rotations() {
    constexpr std::size_t most_in_ring = 256;
    const auto hosts = static_cast<int>(model_.hosts().size());
    if (model_.hosts().size() > most_in_ring && !field_.demands("ring")) return;
    const std::vector<team> teams = merged(host_teams(model_), most_in_ring);
    for (const pattern form : {pattern::stars, pattern::ring}) {
      const char* family = form == pattern::ring ? "ring" : "direct";
      if (!field_.admits(family) || (form == pattern::stars && hosts > 32)) continue;
      const team_plan plan = rotating_plan(form, what_.kind, static_cast<int>(teams.size()));
      field_.enter({family, "", layers_.forest(plan, teams, team_shape::chain)});
    }
  }

  contest& field_;
  layering& layers_;
  const network& net_;
  const topology& model_;
  call what_;
  std::vector<team> teams_;
  int root_team_;
};

}  // namespace coppice::detail
