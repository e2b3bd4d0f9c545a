// Several trees at once, each with a share of the data, at nearly the best rate there is.
#pragma once

#include <coppice/detail/packing/search.hpp>
#include <coppice/detail/packing/shortlist.hpp>
#include <coppice/error.hpp>
#include <coppice/network/costs.hpp>
#include <coppice/network/resource_graph.hpp>
#include <coppice/tree.hpp>
#include <coppice/trees/detail/one_port.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace coppice::trees {

/// Trees that share a broadcast.
struct packed_trees {
  struct part {
    tree shape;
    int share = 0;  ///< The shares sum to `packing::whole`.
  };

  std::vector<part> parts{};
  double rate = 0;   ///< Segments per second.
  double bound = 0;  ///< No set of trees has a higher rate.
};

/// The results are the same, bit for bit, under every compiler and flag. A demand that the graph
/// cannot meet is `errc::invalid_network`.
struct packed {
  /// The most slices for one demand. 0 stands for four per node.
  int most_trees = 0;

  /// The last of the alternatives: the one with the best rate.
  packing operator()(const resource_graph& graph, std::span<const demand> demands) const {
    return std::move(alternatives(graph, demands).back());
  }

  /// A broadcast in which a node makes one send and one receive at a time.
  packed_trees operator()(const costs& among, int root, std::uint64_t segment) const {
    const detail::one_port_broadcast model(among, root, segment);
    const packing best = (*this)(model.graph, {&model.wanted, 1});
    const auto per_second = [](detail::real rate) {
      return lesser(rate * 1e9, packing::unlimited).value();
    };
    packed_trees result{{}, per_second(best.rate), per_second(best.bound)};
    for (const packing::slice& slice : best.slices[0]) {
      tree shape(among.size(), root);
      for (const int e : slice.out) shape.attach(model.edges[e].from, model.edges[e].to);
      result.parts.push_back({std::move(shape), slice.share});
    }
    return result;
  }

  /// One to five packings by rising rate. Each beats every other in rate, delay or number of trees.
  [[gnu::noinline]] std::vector<packing> alternatives(const resource_graph& graph,
                                                      std::span<const demand> demands) const {
    if (most_trees < 0) {
      detail::fail(errc::invalid_argument, {"a demand cannot have ", most_trees, " trees"});
    }
    const detail::packer::problem in(graph, demands);
    const int most = std::min(most_trees > 0 ? most_trees : 4 * graph.nodes, packing::whole / 4);
    return detail::packer::shortlist(detail::packer::search(in, most).candidates());
  }
};

}  // namespace coppice::trees
