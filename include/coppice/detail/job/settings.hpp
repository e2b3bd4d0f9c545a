#pragma once

#include <coppice/detail/engine/context.hpp>
#include <coppice/planners/any_planner.hpp>

#include <cstdint>
#include <string>

namespace coppice::detail {

/// What a job plans with when a call does not say.
struct planning_defaults {
  any_planner forced{};
  unsigned forced_for = 0;  // a bit for each collective
  std::uint64_t segment = 0;
  std::uint64_t window_budget = 0;  // 0: as the network needs
  bool reproducible = false;
};

struct job_settings {
  engine_settings engine{};
  planning_defaults planning{};
  bool checked = false;          // no collective returns before all ranks are seen to agree on it
  bool progress_thread = false;  // which start-up turns on when it is over
  std::string trace_file{};
  int launch_size = 0;  // of a job that started without some ranks, or has grown
};

}  // namespace coppice::detail
