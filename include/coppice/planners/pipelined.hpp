#pragma once

#include <coppice/network/costs.hpp>
#include <coppice/planners/detail/single_tree.hpp>
#include <coppice/planners/planner.hpp>
#include <coppice/segmenters/concept.hpp>
#include <coppice/segmenters/plogp.hpp>
#include <coppice/trees/concept.hpp>

#include <algorithm>
#include <string>
#include <type_traits>
#include <vector>

namespace coppice {
namespace detail {

/// A tree builder and a segmenter behind one interface, so that planning is compiled once.
struct pipeline_parts {
  virtual ~pipeline_parts() = default;
  virtual rank_tree tree_at(const costs& among, int root, std::uint64_t segment) const = 0;
  virtual std::uint64_t segment_of(std::uint64_t bytes, std::uint64_t element_size,
                                   segment_cost cost) const = 0;
};

template <tree_builder Builder>
rank_tree built_tree(const Builder& builder, const costs& among, int root, std::uint64_t segment) {
  const tree shape = builder(among, root, segment);
  if (shape.size() != among.size() || shape.root() != root) {
    fail(errc::invalid_schedule, {"asked for ", among.size(), " nodes and root ", root,
                                  ", a tree builder gave ", shape.size(), " and ", shape.root()});
  }
  rank_tree flat = flatten(shape);
  if constexpr (requires { builder.route(among, root, root, segment); }) {
    for (rank_tree::edge& e : flat.edges) {
      const std::vector<int> path = builder.route(among, e.parent, e.child, segment);
      if (path.size() <= 2) continue;
      e.detour = static_cast<int>(flat.detours.size());
      flat.detours.emplace_back(path.begin() + 1, path.end() - 1);
    }
  }
  return flat;
}

/// A tree depends on the segment size and the reverse, so each is chosen twice.
inline planned plan_pipeline(const pipeline_parts& parts, const network& net, const call& what,
                             int kept, std::string algorithm) {
  const topology& model = topology_of(net);
  const costs among(net);
  std::uint64_t segment =
      std::clamp(what.bytes(), what.element_size, std::max(what.element_size, nominal_segment));
  forest trees;
  for (int round = 0; round < 2; ++round) {
    trees =
        over_one_tree(model, what, [&](int root) { return parts.tree_at(among, root, segment); });
    const traffic totals = traffic_of(trees, model, what);
    const std::uint64_t longest = std::max(totals.longest_transfer(), what.element_size);
    const std::uint64_t chosen = parts.segment_of(
        longest, what.element_size, [&](std::uint64_t size) { return totals.estimate(size); });
    if (chosen == 0) fail(errc::invalid_schedule, {"a segmenter chose 0 bytes"});
    trees.in_turn = chosen >= longest;
    if (std::exchange(segment, chosen) == chosen) break;
  }
  return build(trees, model, what, segment, kept, std::move(algorithm));
}

}  // namespace detail

/// Runs a collective over one tree, in segments. A reduction runs the tree backwards; if that would
/// break the operands' order, it takes a tree that keeps it. An alltoall is refused.
template <tree_builder Builder, segmenter Segmenter = segmenters::plogp>
struct pipelined {
  [[no_unique_address]] Builder builder{};
  [[no_unique_address]] Segmenter segmenter{};

  detail::planned plan(const network& net, const call& what, int kept) const {
    struct parts final : detail::pipeline_parts {
      explicit parts(const pipelined& from) : self(from) {}
      detail::rank_tree tree_at(const costs& among, int root,
                                std::uint64_t segment) const override {
        return detail::built_tree(self.builder, among, root, segment);
      }
      std::uint64_t segment_of(std::uint64_t bytes, std::uint64_t element_size,
                               segment_cost cost) const override {
        return self.segmenter(bytes, element_size, cost);
      }
      const pipelined& self;
    };
    return detail::plan_pipeline(parts(*this), net, what, kept, "pipelined");
  }
};

}  // namespace coppice
