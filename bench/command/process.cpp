#include "process.hpp"

#include <coppice/detail/base/quantities.hpp>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace coppice::command {
namespace {

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const std::string pid = entry.path().filename();
    std::string stat;  // "pid (name) state parent ...", where the name may hold anything
    if (!detail::is_digit(pid.front()) ||
        !std::getline(std::ifstream(entry.path() / "stat"), stat, '\0')) {
      continue;
    }
    const std::size_t parent = stat.rfind(')') + std::strlen(") S ");
    if (parent < stat.size() && std::stoi(stat.substr(parent)) == getpid())
      found.push_back(std::stoi(pid));
  }
  return found;
}

/// Returns the child's end of a new pipe.
int pipe_for_child(detail::owned_descriptor& ours, bool child_reads) {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  ours = detail::owned_descriptor(ends[child_reads ? 1 : 0]);
  checked(fcntl(ours.get(), F_SETFL, O_NONBLOCK), "make a pipe");
  return ends[child_reads ? 0 : 1];
}

/// Returns only if it fails. `streams` has -1 where the child keeps the launcher's.
void become(child_wishes& wishes, const std::array<int, 3>& streams,
            const launcher_state& launcher) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (wishes.detached) {
    setsid();
  } else {
    setpgid(0, launcher.group());  // so that the terminal treats it as part of the command
  }
  for (int number = 0; number < 3; ++number) {
    if (streams[number] >= 0 && dup2(streams[number], number) < 0) return;
  }
  launcher.restore();
  std::vector<char*> arguments(wishes.command.size() + 1);
  for (std::size_t i = 0; i < wishes.command.size(); ++i) arguments[i] = wishes.command[i].data();
  execvp(arguments.front(), arguments.data());
}

}  // namespace

int exit_code(int status) {
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

std::string signal_text(int number) {
  return detail::concat({"signal ", number, " (", strsignal(number), ")"});
}

std::string ending_of(int status) {
  return WIFSIGNALED(status) ? "was ended by " + signal_text(WTERMSIG(status))
                             : detail::concat({"exited with code ", WEXITSTATUS(status)});
}

run_clock::time_point after(duration time) {
  const run_clock::time_point now = run_clock::now();
  return time < no_deadline - now ? now + time : no_deadline;
}

void kill_descendants() {
  for (bool any = true; any;) {
    std::vector<pid_t> killed;
    for (const pid_t pid : children()) {
      if (kill(pid, SIGKILL) == 0) killed.push_back(pid);
    }
    for (const pid_t pid : killed) waitpid(pid, nullptr, 0);
    any = !killed.empty();
  }
}

launcher_state::launcher_state() : group_(getpgrp()) {
  constexpr std::array relayed{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
  sigemptyset(&awaited_);
  sigaddset(&awaited_, SIGCHLD);
  for (const int number : relayed) sigaddset(&awaited_, number);
  sigprocmask(SIG_BLOCK, &awaited_, &blocked_);
  std::signal(SIGCHLD, SIG_DFL);
  for (const int number : relayed) {
    const bool under_nohup = std::signal(number, SIG_DFL) == SIG_IGN && number == SIGHUP;
    if (under_nohup) std::signal(number, SIG_IGN);
    if (under_nohup) sigdelset(&awaited_, number);
  }
  // Each rank may need three pipes, and none may get the number of a stream that was closed.
  checked(getrlimit(RLIMIT_NOFILE, &files_), "read the limit on files");
  const rlimit most{files_.rlim_max, files_.rlim_max};
  setrlimit(RLIMIT_NOFILE, &most);
  for (int number = 0; number < 3; ++number) {
    if (fcntl(number, F_GETFD) < 0) checked(open("/dev/null", O_RDWR), "open /dev/null");
  }
}

void launcher_state::restore() const {
  sigprocmask(SIG_SETMASK, &blocked_, nullptr);
  setrlimit(RLIMIT_NOFILE, &files_);
}

child_process start_child(child_wishes wishes, const launcher_state& launcher) {
  child_process child;
  std::array streams{-1, -1, -1};
  if (wishes.detached) {
    streams[0] = pipe_for_child(child.input, true);
  } else if (!wishes.reads_input) {
    streams[0] = checked(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
  }
  if (wishes.piped_output) {
    streams[1] = pipe_for_child(child.output, false);
    streams[2] = pipe_for_child(child.errors, false);
  }
  std::array<int, 2> failure{};  // closes at a successful exec, and carries errno otherwise
  checked(pipe2(failure.data(), O_CLOEXEC), "make a pipe");
  child.pid = checked(fork(), "start a process");
  int cause = 0;
  if (child.pid == 0) {
    become(wishes, streams, launcher);
    cause = errno;
    _exit(write(failure[1], &cause, sizeof cause) < 0 ? 126 : 127);
  }
  for (const int end : {streams[0], streams[1], streams[2], failure[1]}) {
    if (end >= 0) close(end);
  }
  const bool failed = read(failure[0], &cause, sizeof cause) > 0;
  close(failure[0]);
  if (failed) {
    detail::fail(errc::system,
                 {"cannot run \"", wishes.command.front(), "\": ", std::strerror(cause)});
  }
  return child;
}

}  // namespace coppice::command
