// Pictures of a schedule on its network. With many ranks, they show places instead.
#pragma once

#include <coppice/detail/packing/bound.hpp>
#include <coppice/network/network.hpp>
#include <coppice/schedule/detail/render_dot.hpp>
#include <coppice/schedule/detail/render_svg.hpp>
#include <coppice/schedule/schedule.hpp>
#include <coppice/schedule/simulate.hpp>

#include <string>

namespace coppice {
namespace detail {

template <class Writer>
std::string render(const schedule& plan, const network& net) {
  const prediction predicted = simulate(plan, net);
  const call& what = plan.what;
  const time_bound bound =
      bound_of(topology_of(net), what.kind, whole_bytes(what, net.size()), what.root);
  const scene shown{plan, net, predicted, bound.time, bound.limit};
  return Writer(shown).write();
}

}  // namespace detail

/// The schedule's trees, for Graphviz.
inline std::string to_dot(const schedule& plan, const network& net) {
  return detail::render<detail::dot_writer>(plan, net);
}

/// The network with the schedule's trees, its busiest links, and a simulated timeline.
inline std::string to_svg(const schedule& plan, const network& net) {
  return detail::render<detail::svg_writer>(plan, net);
}

}  // namespace coppice
