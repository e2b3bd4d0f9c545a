#pragma once

#include <coppice/core/collective.hpp>
#include <coppice/core/error.hpp>
#include <coppice/network/network.hpp>
#include <coppice/planners/any_planner.hpp>
#include <coppice/planners/detail/builder.hpp>
#include <coppice/schedule/schedule.hpp>

#include <utility>

namespace coppice {
namespace detail {

/// The call in the one form that planners know, once it is seen to make sense.
inline call normalized(call what, int ranks) {
  if (what.kind == collective::barrier) return barrier_call;
  if (what.kind >= collective::send_receive) {
    fail(errc::invalid_argument, {name_of(what.kind), " is not planned"});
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
  return what;
}

}  // namespace detail

/// Every rank's part of a call. It needs no job: see `verify` and `simulate`.
template <planner Planner>
schedule make_schedule(const Planner& how, const network& net, const call& what) {
  return how.plan(net, detail::normalized(what, net.size()), detail::builder::everyone).plan;
}

}  // namespace coppice
