// Scatter and gather along a tree: an edge carries the blocks of all ranks beyond it, together.
#pragma once

#include <coppice/planners/detail/builder.hpp>
#include <coppice/planners/detail/rank_tree.hpp>

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// A tree's ranks in depth-first order, so that each subtree is one run.
class subtrees {
 public:
  subtrees(const rank_tree& shape, int ranks)
      : order_(shape.edges.size() + 1), first_(ranks), count_(ranks, 1) {
    for (std::size_t i = shape.edges.size(); i-- > 0;) {
      const rank_tree::edge& e = shape.edges[i];
      count_[e.parent] += count_[e.child];
    }
    std::vector<int> placed(ranks, 1);
    order_[0] = shape.root;
    for (const rank_tree::edge& e : shape.edges) {
      first_[e.child] = first_[e.parent] + placed[e.parent];
      placed[e.parent] += count_[e.child];
      order_[first_[e.child]] = e.child;
    }
  }

  /// The rank itself comes first.
  std::span<const int> of(int rank) const {
    return std::span(order_).subspan(first_[rank], count_[rank]);
  }

  /// Where the rank lies in the order.
  int position(int rank) const { return first_[rank]; }

 private:
  std::vector<int> order_;
  std::vector<int> first_;
  std::vector<int> count_;
};

/// The call is a scatter or a gather. Ranks on the way hold others' blocks in scratch.
inline void relay_blocks(builder& out, const rank_tree& shape) {
  const bool scatter = out.what().kind == collective::scatter;
  const int whole = scatter ? byte_range::input : byte_range::output;
  const auto own = [&](int rank) {
    return byte_range{scatter ? byte_range::output : byte_range::input, 0, out.blocks().size(rank)};
  };
  const subtrees beyond(shape, out.net().size());
  std::vector<std::uint64_t> before{0};  // the bytes before each position
  for (const int rank : beyond.of(shape.root)) before.push_back(before.back() + own(rank).size);
  const auto bytes_of = [&](int rank) {
    return before[beyond.position(rank) + beyond.of(rank).size()] - before[beyond.position(rank)];
  };
  std::vector<byte_range> held(out.net().size());
  for (const rank_tree::edge& e : shape.edges) {
    const std::uint64_t others = bytes_of(e.child) - own(e.child).size;
    if (others > 0) held[e.child] = out.scratch(e.child, others);
  }
  const auto move = [&](int parent, int child, range_view above, range_view below) {
    out.add(scatter ? transfer{parent, child, above, below}
                    : transfer{child, parent, below, above});
  };
  for (std::size_t i = 0; i < shape.edges.size(); ++i) {
    const rank_tree::edge& e = shape.edges[scatter ? i : shape.edges.size() - 1 - i];
    range_list below;
    append(below, own(e.child));
    append(below, held[e.child]);
    const std::uint64_t offset =
        before[beyond.position(e.child)] - before[beyond.position(e.parent) + 1];
    const range_list above = e.parent == shape.root
                                 ? blocks_of(whole, beyond.of(e.child), out.blocks())
                                 : range_list{{held[e.parent].buffer, offset, bytes_of(e.child)}};
    move(e.parent, e.child, above, below);
  }
  move(shape.root, shape.root, block_of(whole, shape.root, out.blocks()), own(shape.root));
}

/// The first part of an allgather: the tree's blocks reach their places in its root's output.
inline void collect_blocks(builder& out, const rank_tree& shape) {
  const subtrees beyond(shape, out.net().size());
  for (std::size_t i = shape.edges.size(); i-- > 0;) {
    const rank_tree::edge& e = shape.edges[i];
    const range_list blocks = blocks_of(byte_range::output, beyond.of(e.child), out.blocks());
    out.add({e.child, e.parent, blocks, blocks});
  }
}

/// Puts each rank's input in its place in its own output.
inline void place_own_blocks(builder& out) {
  for (int rank = 0; rank < out.net().size(); ++rank) {
    out.local(action::copy, rank, byte_range{byte_range::input, 0, out.blocks().size(rank)},
              block_of(byte_range::output, rank, out.blocks()));
  }
}

}  // namespace coppice::detail
