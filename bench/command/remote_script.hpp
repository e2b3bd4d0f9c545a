// The two scripts that a host's `sh` reads from its input, so that no command line shows them.
//
// The shell answers on its standard error, in lines that begin with a mark:
//   address IP, client IP, name NAME   how SSH reached the host and from where, and its own name
//   ports HEX...                       those on which something listens
//   unresolved                         it does not know the name of rank 0's host
//   no-folder, no-program              it lacks the working folder, or the program
//   ready                              it waits for the second script
//   started PID, ended CODE            of the rank
//   output-whole                       on the standard output, after all that the rank wrote
//   fed                                the rank's pipe has taken the last input
//
// A shell reads ahead, so the launcher says no more until the rank has started. Then it sends:
//   rank PID, signal NAME, beat, done
//   input FORMAT                       for printf, or nothing at the end of the input
// When these lines end, or beats stay out, the shell kills the rank and all that it has started.
#pragma once

#include <coppice/units.hpp>

#include <string>
#include <string_view>
#include <vector>

#include "job_variables.hpp"

namespace coppice::command {

/// Either end of a connection gives up after this many silent beats.
inline constexpr int most_missed_beats = 4;

struct remote_program {
  std::vector<std::string> words{};
  variables environment{};
  std::string folder{};
  std::string meeting_host{};
  std::chrono::seconds beat{};
};

/// Looks the host over and starts nothing. `tag` names the rank among all that ever run.
std::string preparing_script(const remote_program& program, const std::string& tag,
                             bool lists_ports);
std::string starting_script(const remote_program& program, const variables& own);

/// The mark of the shell's answers.
std::string mark_of(const std::string& tag);
std::string input_line(std::string_view bytes);

}  // namespace coppice::command
