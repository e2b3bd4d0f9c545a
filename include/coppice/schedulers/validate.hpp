#pragma once

#include <coppice/error.hpp>
#include <coppice/schedulers/detail/switch_tree.hpp>
#include <coppice/schedulers/switch_graph.hpp>

#include <algorithm>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace coppice::detail {

[[noreturn]] inline void fail_transfer(const block_transfer& transfer, const std::string& fault) {
  fail(errc::invalid_schedule, {"at step ", transfer.step, ", the message from node ",
                                transfer.from, " to node ", transfer.to, " ", fault});
}

/// Throws unless the transfers are ordered by step, and each joins two of the nodes.
inline void require_ordered(int nodes, std::span<const block_transfer> transfers) {
  int step = 0;
  for (const block_transfer& transfer : transfers) {
    if (transfer.step < step) fail_transfer(transfer, concat({"is listed after step ", step}));
    step = transfer.step;
    if (std::min(transfer.from, transfer.to) < 0 || std::max(transfer.from, transfer.to) >= nodes ||
        transfer.from == transfer.to) {
      fail_transfer(transfer, concat({"does not join two of the ", nodes, " nodes"}));
    }
  }
}

}  // namespace coppice::detail

namespace coppice::schedulers {

/// Throws `errc::invalid_schedule`, naming the first fault, unless the transfers are a valid
/// allgather as `link_scheduler` defines it.
inline void validate(const switch_graph& graph, std::span<const block_transfer> transfers) {
  using detail::concat, detail::fail_transfer;
  constexpr int never = std::numeric_limits<int>::max();
  const int p = graph.nodes();
  detail::require_well_formed(graph);
  detail::require_ordered(p, transfers);

  std::vector<std::vector<int>> got_at(p, std::vector<int>(p, never));
  for (int node = 0; node < p; ++node) got_at[node][node] = -1;
  std::vector<int> last_send(p, -1);
  std::vector<int> last_receive(p, -1);
  for (const block_transfer& transfer : transfers) {
    const auto& [step, from, to, blocks] = transfer;
    if (last_send[from] == step) fail_transfer(transfer, "is its sender's second");
    if (last_receive[to] == step) fail_transfer(transfer, "is its receiver's second");
    last_send[from] = last_receive[to] = step;
    if (blocks.empty()) fail_transfer(transfer, "has no blocks");
    for (const int block : blocks) {
      if (block < 0 || block >= p || got_at[from][block] >= step) {
        fail_transfer(transfer, concat({"has block ", block, ", which its sender does not hold"}));
      }
      if (got_at[to][block] != never) {
        fail_transfer(transfer, concat({"has block ", block, ", which its receiver holds"}));
      }
      got_at[to][block] = step;
    }
  }
  for (int node = 0; node < p; ++node) {
    for (int block = 0; block < p; ++block) {
      if (got_at[node][block] != never) continue;
      detail::fail(errc::invalid_schedule, {"node ", node, " never gets block ", block});
    }
  }
}

}  // namespace coppice::schedulers
