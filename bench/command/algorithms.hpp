// The planners behind a thin header, so that the command compiles them once.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/error.hpp>
#include <coppice/network/network.hpp>
#include <coppice/planners/any_planner.hpp>
#include <coppice/schedule/schedule.hpp>
#include <coppice/schedule/simulate.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace coppice::command {

struct named_planner {
  std::string_view name;
  std::string_view summary{};
  std::vector<collective> collectives{};
  any_planner planner{};

  bool plans(collective kind) const;
};

/// A way to do a call, and what it would take.
struct alternative {
  std::string algorithm;
  std::string variant{};
  std::uint64_t segment = 0;
  duration time{0};
  bool estimated = false;  ///< By the planner's formula, because simulating would take long.
  bool chosen = false;
  std::string refusal{};  ///< If not empty, why there is no such plan.
};

/// The planned collectives, in the library's order.
std::vector<collective> all_collectives();

/// By its function's name, in which a hyphen may stand for the underscore. A multicast is a
/// broadcast. `others` are the command's further choices, for the message.
collective collective_named(std::string name, std::string_view others = {});

/// A `segment` of 0 leaves it to the algorithm.
named_planner planner_named(std::string_view name, std::uint64_t segment);
std::vector<named_planner> all_planners(std::uint64_t segment);

/// Whether an algorithm merely declined the case.
bool is_refusal(const error& why);

schedule schedule_by(const named_planner& how, const network& net, const call& what);

struct default_choice {
  schedule plan;
  prediction estimate{};  ///< Only for a plan that is too large to build, and so has no ranks.
  std::vector<alternative> candidates{};  ///< The chosen one's time is left to the caller.
};

default_choice choose_by_default(const network& net, const call& what, std::uint64_t segment,
                                 bool needs_steps);

}  // namespace coppice::command
