// What `coppice run` tells ranks through their environment.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hosts.hpp"
#include "run.hpp"

namespace coppice::command {

/// One that has no value is to be unset.
using variables = std::map<std::string, std::optional<std::string>>;

/// Why `word` is no argument for --export; empty if it is one.
std::string fault_of_export(const std::string& word);

/// Puts the variables into this process's environment.
void set_variables(const variables& all);

/// Those that all ranks share, but for the meeting's. It sets what the user exports in this process
/// first, so that both ways to give a variable have the same effect.
variables job_variables(const run_options& options, int size);

/// `placed` has each rank's host, or is empty if all `size` are on this machine.
variables rank_variables(int rank, int size, const std::vector<run_host>& placed);

variables meeting_variables(const std::string& address, const std::string& port);

}  // namespace coppice::command
