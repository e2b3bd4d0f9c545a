// The input of the tree packer: a directed graph whose edges load shared resources.
#pragma once

#include <vector>

namespace coppice {

struct resource_graph {
  /// Sending one unit over an edge occupies `resource` for `time`.
  struct use {
    int resource = 0;
    double time = 0;
  };

  /// Two nodes may be joined by several edges.
  struct edge {
    int from = 0;
    int to = 0;
    std::vector<use> uses{};
    double delay = 0;  ///< What the edge adds to a pipeline's fill. Only ratios matter.
  };

  int nodes = 0;
  int resources = 0;
  std::vector<edge> edges{};
};

/// `amount` units that have to move. Several demands load the same resources at once.
struct demand {
  enum class shape {
    out_tree,    ///< From `root` to every node.
    in_tree,     ///< From every node to `root`, merging on the way.
    in_and_out,  ///< In to a root and out again. Each slice may have its own; `root` is unused.
    path,        ///< From `root` to `target`.
  };

  shape kind = shape::out_tree;
  int root = 0;
  int target = 0;
  double amount = 1;
};

/// Each demand, cut into slices that travel their own ways.
struct packing {
  static constexpr int whole = 4096;
  static constexpr double unlimited = 0x1p200;  ///< The rate when nothing is loaded.

  struct slice {
    int share = 0;  ///< Positive; a demand's shares sum to `whole`.
    int root = 0;
    std::vector<int> in{};   ///< The edges of the in-tree, in the data's direction, in any order.
    std::vector<int> out{};  ///< The edges of the out-tree, or of the path from first to last.
  };

  std::vector<std::vector<slice>> slices{};  ///< By demand.
  double rate = 0;                           ///< 1 / the largest load, from the integer shares.
  double bound = 0;                          ///< A proof: no packing has a higher rate.
  double delay = 0;                          ///< The largest sum of delays that any data meets.
};

}  // namespace coppice
