#pragma once

#include <coppice/collective.hpp>
#include <coppice/error.hpp>
#include <coppice/network/network.hpp>
#include <coppice/planners/any_planner.hpp>
#include <coppice/planners/detail/builder.hpp>
#include <coppice/schedule/schedule.hpp>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace coppice {
namespace detail {

/// Planners take an uneven collective for its even twin with counts, if all ranks know those.
constexpr collective planned_as(collective kind) {
  return kind == collective::alltoallv ? kind : even_twin(kind);
}

/// Sets `count` to the mean, so that what planners reckon by size holds for uneven blocks too.
inline void take_counts(call& what, int ranks) {
  const std::size_t n = ranks;
  const std::size_t needed = what.kind == collective::alltoallv ? n * n : n;
  if (what.counts.size() != needed) {
    fail(errc::invalid_argument, {name_of(what.kind), " among ", ranks, " ranks needs ", needed,
                                  " counts, not ", what.counts.size()});
  }
  wide total = 0;
  for (const std::uint64_t count : what.counts) total += count;
  what.count = static_cast<std::uint64_t>(std::min<wide>((total + n - 1) / n, 2 * whole_message));
  what.kind = planned_as(what.kind);
}

/// The call in the one form that planners know, once it is seen to make sense.
inline call normalized(call what, int ranks) {
  if (what.kind == collective::barrier) return barrier_call;
  if (what.kind == collective::send_receive || what.kind > collective::exclusive_scan) {
    fail(errc::invalid_argument, {name_of(what.kind), " is not planned"});
  }
  if (is_uneven(what.kind)) {
    take_counts(what, ranks);
  } else if (!what.counts.empty()) {
    fail(errc::invalid_argument, {name_of(what.kind), " takes one count, not one for each rank"});
  }
  if (what.element_size == 0) fail(errc::invalid_argument, {"the element size is 0"});
  if (wide{what.count} * what.element_size > whole_message / static_cast<unsigned>(ranks)) {
    fail(errc::invalid_argument, {what.count, " elements are too many for ", ranks, " ranks"});
  }
  if (!has_root(what.kind)) what.root = 0;
  if (what.root < 0 || what.root >= ranks) {
    fail(errc::invalid_argument, {"root ", what.root, " is not among ", ranks, " ranks"});
  }
  if (!reduces(what.kind)) what.order = operand_order::any;
  if (is_scan(what.kind) && what.order == operand_order::any) what.order = operand_order::ranks;
  return what;
}

/// Names the plan for the call as it was made, and gives it counts of its own.
inline schedule as_asked(schedule plan, const call& what) {
  if (!is_uneven(what.kind)) return plan;
  plan.counts =
      std::make_shared<std::vector<std::uint64_t>>(what.counts.begin(), what.counts.end());
  plan.what.kind = what.kind;
  plan.what.count = what.count;
  plan.what.counts = *plan.counts;
  return plan;
}

}  // namespace detail

/// Every rank's part of a call. It needs no job: see `verify` and `simulate`.
template <planner Planner>
schedule make_schedule(const Planner& how, const network& net, const call& what) {
  const call normal = detail::normalized(what, net.size());
  return detail::as_asked(how.plan(net, normal, detail::builder::everyone).plan, what);
}

}  // namespace coppice
