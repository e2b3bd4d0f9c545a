#pragma once

#include <vector>

namespace coppice {

/// What a link scheduler sees: nodes on crossbar switches, which are joined by full-duplex links.
struct switch_graph {
  struct cable {
    int a = 0;
    int b = 0;
  };

  int switches = 1;
  std::vector<int> switch_of{};  ///< By node.
  std::vector<cable> links{};

  int nodes() const { return static_cast<int>(switch_of.size()); }
};

/// One message of an allgather. A node's own block has its number.
struct block_transfer {
  int step = 0;  ///< Steps fix an order, and are no barriers.
  int from = 0;
  int to = 0;
  std::vector<int> blocks{};

  friend bool operator==(const block_transfer&, const block_transfer&) = default;
};

}  // namespace coppice
