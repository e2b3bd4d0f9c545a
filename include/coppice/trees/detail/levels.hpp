#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/error.hpp>
#include <coppice/network/costs.hpp>
#include <coppice/tree.hpp>
#include <coppice/trees/concept.hpp>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Joins one tree per cluster into a tree over all nodes.
class level_by_level {
 public:
  static constexpr std::size_t every_level = std::numeric_limits<std::size_t>::max();

  /// Sees only the outermost `depth` clusters of each node's path.
  static tree build(const costs& among, int root, std::uint64_t segment,
                    std::span<const builder_ref> builders, std::size_t depth = every_level) {
    level_by_level state(among, root, segment, builders);
    std::vector<int> all(among.size());
    for (int node = 0; node < among.size(); ++node) {
      all[node] = node;
      state.paths_.push_back(among.path(node));
      if (state.paths_.back().size() > depth) state.paths_.back().resize(depth);
    }
    state.visit(all, root, 0);
    return std::move(state.result_);
  }

 private:
  level_by_level(const costs& among, int root, std::uint64_t segment,
                 std::span<const builder_ref> builders)
      : among_(among), segment_(segment), builders_(builders), result_(among.size(), root) {}

  void visit(std::span<const int> nodes, int holder, std::size_t level) {
    if (nodes.size() == 1) return;
    const std::vector<std::vector<int>> parts = split(nodes, level);
    std::vector<int> masters(parts.size());
    int holding = 0;
    for (int index = 0; index < std::ssize(parts); ++index) {
      const std::vector<int>& part = parts[index];
      const bool holds = std::ranges::find(part, holder) != part.end();
      masters[index] = holds ? holder : part.front();
      if (holds) holding = index;
    }
    if (masters.size() > 1) join(masters, holding, level);
    for (std::size_t index = 0; index < parts.size(); ++index) {
      visit(parts[index], masters[index], level + 1);
    }
  }

  /// The clusters at `level`, by their lowest node. A node whose path has ended is one by itself.
  std::vector<std::vector<int>> split(std::span<const int> nodes, std::size_t level) const {
    constexpr std::int64_t beyond_ids = std::int64_t{1} << 32;
    std::vector<std::int64_t> ids(nodes.size());
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      const std::vector<int>& path = paths_[nodes[index]];
      ids[index] = level < path.size() ? path[level] : beyond_ids + nodes[index];
    }
    std::vector<int> first_alike(nodes.size());
    int first = -1;
    for (const int index : ascending(ids)) {
      if (first < 0 || ids[index] != ids[first]) first = index;
      first_alike[index] = first;
    }
    std::vector<std::vector<int>> parts;
    std::vector<int> part_of(nodes.size());
    for (int index = 0; index < std::ssize(nodes); ++index) {
      if (first_alike[index] == index) {
        part_of[index] = static_cast<int>(parts.size());
        parts.emplace_back();
      }
      parts[part_of[first_alike[index]]].push_back(nodes[index]);
    }
    return parts;
  }

  void join(std::span<const int> masters, int holding, std::size_t level) {
    const builder_ref& builder = builders_[std::min(level, builders_.size() - 1)];
    const tree piece = builder(among_.among(masters), holding, segment_);
    const std::vector<int> reached = piece.breadth_first();
    if (piece.root() != holding || piece.size() != std::ssize(masters) ||
        reached.size() != masters.size()) {
      fail(errc::invalid_argument, {"the builder of level ", level, " did not span its ",
                                    masters.size(), " nodes from node ", holding});
    }
    for (const int parent : reached) {
      for (const int child : piece.children(parent)) {
        result_.attach(masters[parent], masters[child]);
      }
    }
  }

  const costs& among_;
  std::uint64_t segment_;
  std::span<const builder_ref> builders_;
  std::vector<std::vector<int>> paths_;
  tree result_;
};

}  // namespace coppice::detail
