// The lowerings that most collectives are made of.
#pragma once

#include <coppice/planners/detail/builder.hpp>
#include <coppice/planners/detail/rank_tree.hpp>

#include <algorithm>
#include <span>
#include <vector>

namespace coppice::detail {

/// Each edge's segment size. Where all that lies beyond an edge is much faster than the tree's
/// slowest, larger segments save messages and hold nothing up.
inline std::vector<std::uint64_t> edge_segments(const builder& out, const rank_tree& shape,
                                                bool inward) {
  constexpr std::uint64_t largest = 262144;
  constexpr std::uint64_t margin = 8;
  std::vector<std::uint64_t> segments(shape.edges.size(), out.segment());
  if (out.segment() >= largest) return segments;
  std::vector<std::uint64_t> below(out.net().size(), rate{}.bits_per_second);
  for (std::size_t i = shape.edges.size(); i-- > 0;) {
    const auto [parent, child, detour] = shape.edges[i];
    const route way =
        inward ? out.net().route_between(child, parent) : out.net().route_between(parent, child);
    if (!way.exists() || detour >= 0) return std::vector(segments.size(), out.segment());
    segments[i] = std::min(below[child], out.net().bottleneck(way).bits_per_second);
    below[parent] = std::min(below[parent], segments[i]);
  }
  const std::uint64_t element = out.what().element_size;
  for (std::uint64_t& segment : segments) {
    const std::uint64_t scaled =
        std::min(largest, mul_div(out.segment(), segment / margin, below[shape.root]));
    segment = std::max(out.segment(), scaled - scaled % element);
  }
  return segments;
}

struct fan_options {
  bool in_turn = false;       // each rank serves its children one after another
  bool spare_owners = false;  // a leaf is not sent its own block of the output
};

/// Spreads the root's `data` to the same place at every rank of the tree.
inline void fan_out(builder& out, const rank_tree& shape, const range_list& data,
                    fan_options options = {}) {
  const std::vector<std::uint64_t> segments = edge_segments(out, shape, false);
  std::vector<int> forwards(options.spare_owners ? out.net().size() : 0);
  if (options.spare_owners) {
    for (const rank_tree::edge& e : shape.edges) forwards[e.parent] = 1;
  }
  range_list lacking;
  for (std::size_t i = 0; i < shape.edges.size(); ++i) {
    const rank_tree::edge& e = shape.edges[i];
    const bool spared = options.spare_owners && forwards[e.child] == 0;
    if (spared) lacking = without(data, block_of(byte_range::output, e.child, out.blocks()));
    const range_list& sent = spared ? lacking : data;
    out.add({e.parent, e.child, sent, sent, {}, segments[i], options.in_turn, shape.via(e)});
  }
}

/// Reduces every rank's `data` into the root's `result`, by the tree run backwards.
inline void fan_in(builder& out, const rank_tree& shape, const range_list& data,
                   const range_list& result) {
  const std::vector<std::uint64_t> segments = edge_segments(out, shape, true);
  const std::uint64_t bytes = range_view(data).bytes();
  std::vector<byte_range> partial(out.net().size());  // empty while a rank has only its own data
  std::vector<std::uint32_t> summed(out.net().size(), 1);
  const auto value_of = [&](int rank) -> range_view {
    if (partial[rank].size == 0) return data;
    return rank == shape.root ? range_view(result) : range_view(partial[rank]);
  };
  for (std::size_t i = shape.edges.size(); i-- > 0;) {
    const rank_tree::edge& e = shape.edges[i];
    const range_view operand = value_of(e.parent);
    if (partial[e.parent].size == 0) {
      partial[e.parent] = e.parent == shape.root ? result.front() : out.scratch(e.parent, bytes);
    }
    transfer inward{e.child, e.parent, value_of(e.child), value_of(e.parent), operand, segments[i]};
    inward.weights = {summed[e.parent], summed[e.child]};
    summed[e.parent] += summed[e.child];
    out.add(inward);
  }
  if (shape.edges.empty()) out.local(action::copy, shape.root, data, result);
}

/// Reduces `values[i]` of `ranks[i]` from left to right, and returns the owner's scratch that
/// holds the result. Each has the inputs of `summed[i]` ranks in it, by default one.
inline byte_range fold(builder& out, int owner, std::span<const int> ranks,
                       std::span<const range_view> values,
                       std::span<const std::uint32_t> summed = {}) {
  const byte_range sum = out.scratch(owner, values.front().bytes());
  out.add({ranks[0], owner, values[0], sum});
  operand_ranks weights{0, summed.empty() ? 1 : summed[0]};
  for (std::size_t i = 1; i < ranks.size(); ++i) {
    weights = {weights.held + weights.added, summed.empty() ? 1 : summed[i]};
    if (ranks[i] == owner) {
      out.local(action::combine, owner, values[i], sum, weights);
    } else {
      out.add({.from = ranks[i],
               .to = owner,
               .source = values[i],
               .target = sum,
               .operand = sum,
               .appends = true,
               .weights = weights});
    }
  }
  return sum;
}

}  // namespace coppice::detail
