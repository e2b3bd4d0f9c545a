// `coppice run`: the ranks of a job as processes, on this machine or on others.
#pragma once

#include <coppice/units.hpp>

#include <optional>
#include <string>
#include <vector>

#include "hosts.hpp"

namespace coppice::command {

struct run_options {
  int ranks = 0;                      ///< With 0, one for each slot of the hosts.
  std::vector<run_host> hosts;        ///< With none, the ranks are this process's descendants.
  std::vector<std::string> rsh;       ///< With none, ssh.
  std::string folder;                 ///< Where ranks start on the hosts.
  std::vector<std::string> exported;  ///< Each is NAME or NAME=VALUE.
  std::optional<bool> label;
  /// How long a host may take to answer, and either end of a connection may be silent.
  duration timeout = std::chrono::seconds{60};
  /// How long ranks get to end by themselves, after a failure and again after a signal.
  duration grace = std::chrono::seconds{2};
  bool keep_going = false;           ///< A failure does not end the other ranks.
  std::vector<std::string> program;  ///< With its arguments.
};

/// Returns 0, or the exit code of the first rank to fail (128 + the signal, if one ended it). No
/// process of the job outlives the call, or the caller.
int run(const run_options& options);

}  // namespace coppice::command
