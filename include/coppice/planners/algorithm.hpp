// The library's algorithms by name, for commands and COPPICE_ALGORITHM.
#pragma once

#include <coppice/planners/automatic.hpp>
#include <coppice/planners/pipelined.hpp>
#include <coppice/planners/plogp_planner.hpp>
#include <coppice/planners/scheduled.hpp>
#include <coppice/schedulers/combining.hpp>
#include <coppice/schedulers/link_scheduling.hpp>
#include <coppice/schedulers/ring.hpp>
#include <coppice/schedulers/simultaneous.hpp>
#include <coppice/schedulers/switch_ring.hpp>
#include <coppice/schedulers/two_switch.hpp>
#include <coppice/segmenters/fixed.hpp>
#include <coppice/segmenters/plogp.hpp>
#include <coppice/trees/binomial.hpp>
#include <coppice/trees/chain.hpp>
#include <coppice/trees/fastest_node_first.hpp>
#include <coppice/trees/flat.hpp>
#include <coppice/trees/grow.hpp>
#include <coppice/trees/k_ary.hpp>
#include <coppice/trees/lp_grow.hpp>
#include <coppice/trees/lp_prune.hpp>
#include <coppice/trees/magpie.hpp>
#include <coppice/trees/multilevel.hpp>
#include <coppice/trees/multiport_grow.hpp>
#include <coppice/trees/multiport_prune.hpp>
#include <coppice/trees/optimal.hpp>
#include <coppice/trees/refined_prune.hpp>
#include <coppice/trees/routed_binomial.hpp>
#include <coppice/trees/simple_prune.hpp>
#include <coppice/trees/spoc.hpp>

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace coppice {
namespace detail {

struct named_algorithm {
  using function = planned (*)(std::string_view name, const network&, const call&,
                               std::uint64_t segment, int kept);
  std::string_view name;
  std::string_view summary;
  unsigned collectives;  // a bit for each
  function plan;
};

constexpr unsigned bit_of(collective kind) { return 1U << static_cast<unsigned>(kind); }

struct named_tree final : pipeline_parts {
  using function = rank_tree (*)(const costs&, int, std::uint64_t);
  named_tree(function from, std::uint64_t fixed) : builder(from), segment(fixed) {}

  rank_tree tree_at(const costs& among, int root, std::uint64_t size) const override {
    return builder(among, root, size);
  }
  std::uint64_t segment_of(std::uint64_t bytes, std::uint64_t element_size,
                           segment_cost cost) const override {
    if (segment == 0) return segmenters::plogp{}(bytes, element_size, cost);
    return segmenters::fixed{segment}(bytes, element_size, cost);
  }

  function builder;
  std::uint64_t segment;
};

/// `Whole` trees were published for unsegmented messages.
template <tree_builder Builder, bool Whole>
planned by_tree(std::string_view name, const network& net, const call& what, std::uint64_t segment,
                int kept) {
  const auto builder = [](const costs& among, int root, std::uint64_t size) {
    return built_tree(Builder{}, among, root, size);
  };
  const named_tree parts(builder, Whole && segment == 0 ? whole_message : segment);
  return plan_pipeline(parts, net, what, kept, std::string(name));
}

inline planned by_family(std::string_view name, const network& net, const call& what,
                         std::uint64_t segment, int kept) {
  // Among one host's ranks there is nothing to pack.
  const bool any = name == "auto" || (name == "packed" && topology_of(net).hosts().size() == 1);
  return chooser(net, any ? std::string_view{} : name, segment).plan(what, kept);
}

template <link_scheduler Scheduler>
planned by_links(std::string_view name, const network& net, const call& what, std::uint64_t segment,
                 int kept) {
  if (what.kind != collective::allgather) return by_family(name, net, what, segment, kept);
  planned made = scheduled<Scheduler>{.segment = segment}.plan(net, what, kept);
  made.plan.algorithm = name;
  return made;
}

inline planned by_plogp(std::string_view /*name*/, const network& net, const call& what,
                        std::uint64_t segment, int kept) {
  return plogp_planner{segment}.plan(net, what, kept);
}

inline std::span<const named_algorithm> named_algorithms() {
  using namespace trees;
  using enum collective;
  constexpr unsigned all = bit_of(send_receive) - 1;
  constexpr unsigned on_trees = all & ~bit_of(alltoall);
  constexpr unsigned links = bit_of(allgather);
  constexpr unsigned rotating = links | bit_of(allreduce) | bit_of(reduce_scatter);
  constexpr unsigned parcels = bit_of(scatter) | bit_of(gather) | bit_of(alltoall);
  constexpr unsigned own_kinds =
      bit_of(alltoallv) | bit_of(inclusive_scan) | bit_of(exclusive_scan);
  // clang-format off
  static constexpr auto table = std::to_array<named_algorithm>({
      {"auto", "the default: the least predicted time", all | own_kinds, by_family},
      {"packed", "several trees or paths at once", all & ~bit_of(barrier), by_family},
      {"plogp", "degrees and segments by the P-LogP model", all, by_plogp},
      {"flat", "the root sends whole messages to all", on_trees, by_tree<flat, true>},
      {"chain", "a pipeline in rank order", on_trees, by_tree<chain, false>},
      {"binary", "a pipelined tree of degree 2", on_trees, by_tree<k_ary, false>},
      {"binomial", "whole messages, in rank order", on_trees, by_tree<binomial, true>},
      {"spoc", "binomial, with fast senders on top", on_trees, by_tree<spoc, true>},
      {"fnf", "fastest node first", on_trees, by_tree<fastest_node_first, true>},
      {"optimal", "the best tree for unequal senders", on_trees, by_tree<optimal, true>},
      {"multilevel", "binomial at each level", on_trees, by_tree<multilevel<binomial>, true>},
      {"magpie", "flat between sites, binomial inside", on_trees, by_tree<magpie, true>},
      {"simple-prune", "drops the slowest edges", on_trees, by_tree<simple_prune, false>},
      {"refined-prune", "relieves the busiest node", on_trees, by_tree<refined_prune, false>},
      {"grow", "adds the cheapest edge", on_trees, by_tree<grow, false>},
      {"multiport-grow", "grow, with overlapping sends", on_trees, by_tree<multiport_grow, false>},
      {"multiport-prune", "prune, with overlapping sends", on_trees, by_tree<multiport_prune, false>},
      {"routed-binomial", "binomial along the fastest paths", on_trees, by_tree<routed_binomial, false>},
      {"lp-prune", "drops what the optimum uses least", on_trees, by_tree<lp_prune, false>},
      {"lp-grow", "adds what the optimum uses most", on_trees, by_tree<lp_grow, false>},
      {"direct", "each block straight to its owner", rotating | parcels | bit_of(alltoallv), by_family},
      {"exchange", "leaders swap their sums", bit_of(allreduce) | bit_of(barrier), by_family},
      {"ring", "allgather in rank order; reductions by place", rotating, by_links<schedulers::ring>},
      {"simultaneous", "all ranks broadcast at once", links, by_links<schedulers::simultaneous>},
      {"combining", "doubles the blocks at each step", links, by_links<schedulers::combining>},
      {"switch-ring", "a ring in switch order", links, by_links<schedulers::switch_ring>},
      {"two-switch", "link scheduling on two switches", links, by_links<schedulers::two_switch>},
      {"link-scheduling", "shares no link within a step", links, by_links<schedulers::link_scheduling>},
  });
  // clang-format on
  return table;
}

}  // namespace detail

/// A planner chosen at run time, by the name that `coppice plan --list` gives it.
class algorithm {
 public:
  /// `segment` is in bytes. With 0, the algorithm segments as it was published.
  explicit algorithm(std::string_view name, std::uint64_t segment = 0) : segment_(segment) {
    std::string known;
    for (const detail::named_algorithm& entry : detail::named_algorithms()) {
      if (entry.name == name) entry_ = &entry;
      known += detail::concat({known.empty() ? "" : ", ", entry.name});
    }
    if (!entry_) {
      detail::fail(errc::invalid_argument, {"unknown algorithm \"", name, "\"; there are ", known});
    }
  }

  static std::vector<algorithm> all(std::uint64_t segment = 0) {
    std::vector<algorithm> list;
    for (const auto& entry : detail::named_algorithms()) list.emplace_back(entry.name, segment);
    return list;
  }

  std::string_view name() const { return entry_->name; }
  std::string_view summary() const { return entry_->summary; }
  bool plans(collective kind) const {
    return (entry_->collectives & detail::bit_of(detail::planned_as(kind))) != 0;
  }

  detail::planned plan(const network& net, const call& what, int kept) const {
    if (!plans(what.kind)) {
      detail::fail(errc::unsupported,
                   {"the algorithm ", name(), " cannot do ", name_of(what.kind)});
    }
    return entry_->plan(name(), net, what, segment_, kept);
  }

 private:
  const detail::named_algorithm* entry_ = nullptr;
  std::uint64_t segment_;
};

}  // namespace coppice
