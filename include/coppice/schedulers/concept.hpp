#pragma once

#include <coppice/schedulers/switch_graph.hpp>

#include <concepts>
#include <vector>

namespace coppice {

/// Yields every transfer of an allgather among the nodes of a switch graph.
///
/// Its laws, which `check_link_scheduler` tests:
/// - Valid: the transfers are ordered by step. Every node gets every foreign block exactly once,
///   sends only blocks that it held before that step, and sends and receives at most one message
///   per step.
/// - Deterministic: equal graphs give equal transfers, in every process.
/// - Honest refusal: on a connected graph it throws only `coppice::error` with the code
///   `unsupported`, and never for one or two nodes on one switch.
///
/// Sharing no link is a merit and not a law: `schedulers::find_contention` tells.
template <class Scheduler>
concept link_scheduler = requires(const Scheduler& schedule, const switch_graph& graph) {
  { schedule(graph) } -> std::same_as<std::vector<block_transfer>>;
};

}  // namespace coppice
