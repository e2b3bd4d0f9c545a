// Any collective but alltoall and scans, over the trees that one source gives.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/error.hpp>
#include <coppice/planners/detail/forest.hpp>
#include <coppice/planners/detail/ordered_tree.hpp>

#include <utility>
#include <vector>

namespace coppice::detail {

/// `shape` if reducing over it keeps the order that the call needs, and otherwise a tree that does.
inline rank_tree fit_for_order(rank_tree shape, const topology& net, operand_order order) {
  if (order == operand_order::serial) return serial_chain(net.size());
  if (order == operand_order::any || keeps_rank_order(shape, net.size())) return shape;
  return ordered_tree(net, shape.root, 2);
}

/// `tree_at(root)` gives a rank_tree over all ranks.
template <class TreeAt>
forest over_one_tree(const topology& net, const call& what, TreeAt tree_at) {
  if (even_twin(what.kind) == collective::alltoall || is_scan(what.kind)) {
    fail(errc::unsupported, {"an ", name_of(what.kind), " cannot run over a tree"});
  }
  const bool serial_everywhere =
      what.order == operand_order::serial && what.kind == collective::allreduce;
  const rank_tree shape = tree_at(serial_everywhere ? net.size() - 1 : what.root);
  forest::group all{.slices = {{}}};
  forest::slice& only = all.slices.front();
  if (reduces(what.kind)) only.in = fit_for_order(shape, net, what.order);
  if (what.kind == collective::gather) only.in = shape;
  if (what.kind == collective::allgather) all.gathering = shape;
  if (has_blocks(what.kind)) {
    for (int rank = 0; rank < net.size(); ++rank) all.ranks.push_back(rank);
  }
  only.out = shape;
  forest result;
  result.groups.push_back(std::move(all));
  return result;
}

}  // namespace coppice::detail
