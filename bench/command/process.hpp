// Starting, signalling and ending the processes of `coppice run` on this machine.
#pragma once

#include <coppice/detail/io/owned_descriptor.hpp>
#include <coppice/error.hpp>
#include <coppice/units.hpp>

#include <sys/resource.h>
#include <sys/types.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <string>
#include <vector>

namespace coppice::command {

using run_clock = std::chrono::steady_clock;

inline constexpr run_clock::time_point no_deadline = run_clock::time_point::max();

run_clock::time_point after(duration time);

template <class Result>
Result checked(Result result, const char* action) {
  if (result < 0) detail::fail(errc::system, {"cannot ", action, ": ", std::strerror(errno)});
  return result;
}

/// As a shell reports a status of `waitpid`.
int exit_code(int status);
std::string ending_of(int status);
std::string signal_text(int number);

/// Of the signals that a launcher passes on.
inline bool ends_job(int number) { return number != SIGUSR1 && number != SIGUSR2; }

/// For a subreaper: as each generation dies, the next becomes its children.
void kill_descendants();

/// Blocks the signals that a launcher waits for, and keeps what its children should get back.
class launcher_state {
 public:
  launcher_state();

  const sigset_t& awaited() const { return awaited_; }
  pid_t group() const { return group_; }
  void restore() const;

 private:
  sigset_t awaited_{};
  sigset_t blocked_{};
  rlimit files_{};
  pid_t group_;
};

struct child_wishes {
  std::vector<std::string> command{};
  bool reads_input = false;   ///< The launcher's. Otherwise it has none, or a pipe if `detached`.
  bool piped_output = false;  ///< Otherwise it has the launcher's.
  bool detached = false;      ///< From the terminal and its signals.
};

/// The descriptors are the launcher's ends of pipes, and do not block.
struct child_process {
  pid_t pid = 0;
  detail::owned_descriptor input{};
  detail::owned_descriptor output{};
  detail::owned_descriptor errors{};
};

/// Throws if the command cannot be run. The child dies with this process.
child_process start_child(child_wishes wishes, const launcher_state& launcher);

}  // namespace coppice::command
