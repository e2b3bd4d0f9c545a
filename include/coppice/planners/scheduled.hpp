#pragma once

#include <coppice/planners/detail/bundles.hpp>
#include <coppice/planners/planner.hpp>
#include <coppice/schedulers/concept.hpp>
#include <coppice/schedulers/switch_graph.hpp>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace coppice {

/// A network as a link scheduler sees it. Each place is a switch, and switch 0 stands for the
/// core. Links are cables, and a place is also joined to its parent unless links lead there.
inline switch_graph switches_of(const network& net) {
  const detail::topology& model = topology_of(net);
  switch_graph graph{.switches = static_cast<int>(model.places().size())};
  for (int rank = 0; rank < net.size(); ++rank) graph.switch_of.push_back(model.place_of(rank));
  std::vector<int> island(graph.switches);
  std::iota(island.begin(), island.end(), 0);
  const auto join = [&](int a, int b) {
    graph.links.push_back({a, b});
    const int kept = island[a];
    const int absorbed = island[b];
    std::replace(island.begin(), island.end(), absorbed, kept);
  };
  for (const auto& link : model.graph().links()) {
    if (link.tail < link.head && link.bandwidth != rate{0}) join(link.tail, link.head);
  }
  for (int id = 1; id < graph.switches; ++id) {
    const int parent = model.places()[id].parent;
    if (island[parent] != island[id]) join(parent, id);
  }
  return graph;
}

namespace detail {

/// An allgather that follows a link schedule.
class block_schedule final : public recipe {
 public:
  explicit block_schedule(std::vector<block_transfer> transfers)
      : transfers_(std::move(transfers)) {}

  void lower(builder& out) const override {
    const int ranks = out.net().size();
    const auto is_rank = [&](int id) { return id >= 0 && id < ranks; };
    place_own_blocks(out);
    int step = -1;
    for (const block_transfer& next : transfers_) {
      if (!is_rank(next.from) || !is_rank(next.to) ||
          !std::all_of(next.blocks.begin(), next.blocks.end(), is_rank)) {
        fail(errc::invalid_schedule, {"step ", next.step, " of a link schedule names no rank"});
      }
      if (std::exchange(step, next.step) != next.step) {
        out.totals().end_round();
        out.totals().begin_round();
      }
      const range_list blocks = blocks_of(byte_range::output, next.blocks, out.blocks());
      out.add(
          {.from = next.from, .to = next.to, .source = blocks, .target = blocks, .in_turn = true});
    }
  }

 private:
  std::vector<block_transfer> transfers_;
};

}  // namespace detail

/// Runs an allgather as a link scheduler says. Each rank makes its sends in turn.
template <link_scheduler Scheduler>
struct scheduled {
  [[no_unique_address]] Scheduler scheduler{};
  std::uint64_t segment = 0;  ///< In bytes. With 0, a block is passed on once all of it has come.

  detail::planned plan(const network& net, const call& what, int kept) const {
    if (what.kind != collective::allgather) {
      detail::fail(errc::unsupported,
                   {"a link scheduler plans allgather, not ", name_of(what.kind)});
    }
    return detail::build(detail::block_schedule(scheduler(switches_of(net))), topology_of(net),
                         what, segment == 0 ? detail::whole_message : segment, kept, "scheduled");
  }
};

}  // namespace coppice
