#pragma once

#include <coppice/schedulers/concept.hpp>
#include <coppice/schedulers/detail/switch_tree.hpp>

#include <algorithm>
#include <utility>
#include <vector>

namespace coppice::schedulers {

/// At step t, node i sends node i + 2^t the blocks i, i - 1, ... that it lacks, in one message.
/// That takes ceil(log2 P) steps.
struct combining {
  std::vector<block_transfer> operator()(const switch_graph& graph) const {
    detail::require_well_formed(graph);
    const int p = graph.nodes();
    std::vector<block_transfer> transfers;
    for (int t = 0, held = 1; held < p; ++t, held *= 2) {
      for (int i = 0; i < p; ++i) {
        std::vector<int> blocks(std::min(held, p - held));
        for (int back = 0; back < std::ssize(blocks); ++back) blocks[back] = (i - back + p) % p;
        transfers.push_back({t, i, (i + held) % p, std::move(blocks)});
      }
    }
    return transfers;
  }
};

}  // namespace coppice::schedulers
