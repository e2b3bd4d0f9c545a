// `coppice run`: the ranks of a job as processes on this machine.
#pragma once

#include <coppice/units.hpp>

#include <string>
#include <vector>

namespace coppice::command {

struct run_options {
  int ranks = 1;
  /// How long ranks get to end by themselves, after a failure and again after a signal.
  duration grace = std::chrono::seconds{2};
  bool keep_going = false;           ///< A failure does not end the other ranks.
  std::vector<std::string> program;  ///< With its arguments.
};

/// Returns 0, or the exit code of the first rank to fail (128 + the signal, if one ended it). No
/// process of the job outlives the call, or the caller.
int run(const run_options& options);

}  // namespace coppice::command
