// Forests that are decided among teams: packed trees, rings and stars.
#pragma once

#include <coppice/planners/detail/forest.hpp>
#include <coppice/planners/detail/teams.hpp>
#include <coppice/tree.hpp>

#include <optional>
#include <utility>
#include <vector>

namespace coppice::detail {

/// A slice's trees over the teams. Both are written from the root outwards.
struct team_slice {
  std::uint64_t share = 1;
  std::optional<tree> in{};
  std::optional<tree> out{};
};

/// One list of slices, or for collectives with blocks one list for each team.
using team_plan = std::vector<std::vector<team_slice>>;

inline forest forest_of(const team_plan& plan, const network& net, const call& what,
                        const std::vector<team>& teams, team_shape shape) {
  const std::uint64_t segment = std::min(what.bytes(), nominal_segment);
  const std::vector<team_tree> inside = trees_of(net, teams, shape, segment);
  std::vector<team_tree> quick;
  if (what.kind == collective::allgather) quick = trees_of(net, teams, team_shape::quick, 0);
  forest result;
  for (std::size_t index = 0; index < plan.size(); ++index) {
    forest::group& group = result.groups.emplace_back();
    if (has_blocks(what.kind)) group.ranks = teams[index];
    if (!quick.empty()) group.gathering = std::move(quick[index].inside);
    for (const team_slice& part : plan[index]) {
      forest::slice& slice = group.slices.emplace_back();
      slice.share = part.share;
      if (part.in) slice.in = expand(*part.in, inside);
      if (part.out) slice.out = expand(*part.out, inside);
    }
  }
  return result;
}

enum class pattern { ring, stars };

/// One slice rooted at each team, for allgather, reduce-scatter and allreduce.
inline team_plan rotating_plan(pattern form, collective kind, int teams) {
  const auto tree_at = [&](int root, int direction) {
    tree shape(teams, root);
    for (int i = 1, last = root; i < teams; ++i) {
      const int next = (root + teams + direction * i) % teams;
      shape.attach(form == pattern::ring ? last : root, next);
      last = next;
    }
    return shape;
  };
  team_plan plan(has_blocks(kind) ? teams : 1);
  for (int root = 0; root < teams; ++root) {
    team_slice& slice = plan[has_blocks(kind) ? root : 0].emplace_back();
    if (reduces(kind)) slice.in = tree_at(root, -1);  // so that all data goes round one way
    if (kind != collective::reduce_scatter) slice.out = tree_at(root, 1);
  }
  return plan;
}

}  // namespace coppice::detail
