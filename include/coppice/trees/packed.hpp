// Several trees at once, each with a share of the data, at nearly the best rate there is.
#pragma once

#include <coppice/core/error.hpp>
#include <coppice/network/packing/search.hpp>
#include <coppice/network/packing/shortlist.hpp>
#include <coppice/network/resource_graph.hpp>

#include <span>
#include <vector>

namespace coppice::trees {

/// The results are the same, bit for bit, under every compiler and flag. A demand that the graph
/// cannot meet is `errc::invalid_network`.
struct packed {
  /// The most slices for one demand. 0 stands for four per node.
  int most_trees = 0;

  /// The last of the alternatives: the one with the best rate.
  packing operator()(const resource_graph& graph, std::span<const demand> demands) const {
    return std::move(alternatives(graph, demands).back());
  }

  /// One to five packings by rising rate. Each beats every other in rate, delay or number of trees.
  [[gnu::noinline]] std::vector<packing> alternatives(const resource_graph& graph,
                                                      std::span<const demand> demands) const {
    if (most_trees < 0) {
      detail::fail(errc::invalid_argument, {"a demand cannot have ", most_trees, " trees"});
    }
    const detail::packer::problem in(graph, demands);
    const int most = std::min(most_trees > 0 ? most_trees : 4 * graph.nodes, packing::whole / 4);
    detail::packer::search search(in, most);
    std::vector<packing> found = search.candidates();
    for (packing& each : found) each.bound = search.bound();
    return detail::packer::shortlist(std::move(found));
  }
};

}  // namespace coppice::trees
