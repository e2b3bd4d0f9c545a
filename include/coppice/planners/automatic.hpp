#pragma once

#include <coppice/planners/detail/chooser.hpp>
#include <coppice/planners/planner.hpp>

namespace coppice {

/// The default: of the plans that it knows, the one with the least predicted time.
struct automatic {
  std::uint64_t segment = 0;  ///< In bytes. With 0, it is chosen too.

  detail::planned plan(const network& net, const call& what, int kept) const {
    return detail::chooser(net, {}, segment).plan(what, kept);
  }
};

}  // namespace coppice
