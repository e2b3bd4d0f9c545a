// A process cannot tidy up after its own SIGKILL, so there are two. The one that the user started
// only relays signals. Its child, the supervisor, starts the ranks, adopts whatever they orphan,
// and ends it all when the job or its parent ends.
#include "run.hpp"

#include <coppice/detail/io/security.hpp>
#include <coppice/error.hpp>

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>

namespace coppice::command {
namespace {

using clock = std::chrono::steady_clock;

constexpr std::array relayed_signals{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

template <class Result>
Result checked(Result result, const char* action) {
  if (result < 0) detail::fail(errc::system, {"cannot ", action, ": ", std::strerror(errno)});
  return result;
}

void report(const std::string& message) { std::fprintf(stderr, "coppice: %s\n", message.c_str()); }

int exit_code(int status) {
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/// Keeps a free port until this process ends. The socket doesn't listen, so rank 0 can bind beside
/// it with SO_REUSEADDR, while the kernel gives the port to nobody who asks for a free one.
int reserve_port() {
  const int holder = checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");
  const int on = 1;
  checked(setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "share a port");
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  checked(bind(holder, reinterpret_cast<sockaddr*>(&address), size), "find a free port");
  checked(getsockname(holder, reinterpret_cast<sockaddr*>(&address), &size), "find a free port");
  return ntohs(address.sin_port);
}

void set_variable(const std::string& name, const std::string& value) {
  checked(setenv(name.c_str(), value.c_str(), 1), "set a variable");
  unsetenv(("COPPICE_" + name).c_str());  // it would override ours
}

/// Other users of the machine can reach the ranks' ports, but cannot read their environment.
void provide_key() {
  for (const char* name : {"COPPICE_KEY", "COPPICE_KEY_FILE"}) {
    if (const char* value = std::getenv(name); value && *value != '\0') return;
  }
  checked(setenv("COPPICE_KEY", detail::io::make_key().c_str(), 1), "set a variable");
  checked(setenv("COPPICE_GATEWAYS", "off", 0), "set a variable");  // none can have this key
}

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const pid_t pid = std::atoi(entry.path().filename().c_str());
    std::string stat;  // "pid (name) state parent ...", where the name may hold anything
    if (pid <= 0 || !std::getline(std::ifstream(entry.path() / "stat"), stat, '\0')) continue;
    const std::size_t parent = stat.rfind(')') + std::strlen(") S ");
    if (parent < stat.size() && std::atoi(&stat[parent]) == getpid()) found.push_back(pid);
  }
  return found;
}

/// For a subreaper: as each generation dies, the next becomes its children.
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

/// Blocks the signals that both processes wait for.
class signal_queue {
 public:
  signal_queue() {
    sigemptyset(&awaited_);
    sigaddset(&awaited_, SIGCHLD);
    for (const int number : relayed_signals) sigaddset(&awaited_, number);
    sigprocmask(SIG_BLOCK, &awaited_, &original_);
    std::signal(SIGCHLD, SIG_DFL);
    for (const int number : relayed_signals) {
      const bool under_nohup = std::signal(number, SIG_DFL) == SIG_IGN && number == SIGHUP;
      if (under_nohup) std::signal(number, SIG_IGN);
      if (under_nohup) sigdelset(&awaited_, number);
    }
  }

  /// The next signal. Its number is 0 if the wait ended without one.
  siginfo_t next(std::optional<clock::time_point> deadline = {}) const {
    timespec wait{};
    if (deadline) {
      const duration left = std::max<duration>(*deadline - clock::now(), duration{0});
      wait = {left.count() / 1'000'000'000, left.count() % 1'000'000'000};
    }
    siginfo_t info{};
    return sigtimedwait(&awaited_, &info, deadline ? &wait : nullptr) > 0 ? info : siginfo_t{};
  }

  void restore() const { sigprocmask(SIG_SETMASK, &original_, nullptr); }

 private:
  sigset_t awaited_{};
  sigset_t original_{};
};

class supervisor {
 public:
  supervisor(const run_options& options, const signal_queue& signals, pid_t parent)
      : options_(options), signals_(signals), parent_(parent) {
    checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
    checked(prctl(PR_SET_PDEATHSIG, SIGCHLD), "watch the parent process");
    setpgid(0, 0);  // out of reach of a SIGKILL for the job's whole group
    sigset_t on_writing;
    sigemptyset(&on_writing);
    sigaddset(&on_writing, SIGPIPE);
    sigaddset(&on_writing, SIGTTOU);
    sigprocmask(SIG_BLOCK, &on_writing, nullptr);
  }

  int run() {
    set_variable("WORLD_SIZE", std::to_string(options_.ranks));
    set_variable("MASTER_ADDR", "127.0.0.1");
    set_variable("MASTER_PORT", std::to_string(reserve_port()));
    // It shows a rank that RANK comes from here, and not from a script.
    checked(setenv("COPPICE_RUN_ID", std::to_string(getpid()).c_str(), 1), "set a variable");
    // Either would have the ranks meet elsewhere.
    unsetenv("TORCHELASTIC_USE_AGENT_STORE");
    unsetenv("COPPICE_MEETING_FILE");
    provide_key();
    for (int rank = 0; rank < options_.ranks && getppid() == parent_; ++rank) start(rank);
    while (running_ > 0 && getppid() == parent_) {
      const siginfo_t info = signals_.next(deadline_);
      if (info.si_signo == SIGCHLD) {
        reap(info.si_pid);  // of several that have ended, the signal names the first
        reap(-1);
      } else if (info.si_signo != 0) {
        pass_on(info);
      } else if (deadline_ && clock::now() >= *deadline_) {
        if (ending_signal_ != 0) return code_ != 0 ? code_ : 128 + ending_signal_;
        signal_ranks(SIGTERM);
        await_end(SIGTERM);
      }
    }
    return code_;
  }

 private:
  void start(int rank) {
    set_variable("RANK", std::to_string(rank));
    std::array<int, 2> failure{};  // closes at a successful exec, and carries errno otherwise
    checked(pipe2(failure.data(), O_CLOEXEC), "make a pipe");
    const pid_t pid = checked(fork(), "start a process");
    int cause = 0;
    if (pid == 0) {
      become_rank(rank);
      cause = errno;
      _exit(write(failure[1], &cause, sizeof cause) < 0 ? 126 : 127);
    }
    close(failure[1]);
    const bool failed = read(failure[0], &cause, sizeof cause) > 0;
    close(failure[0]);
    if (failed) {
      detail::fail(errc::system,
                   {"cannot run \"", options_.program.front(), "\": ", std::strerror(cause)});
    }
    pids_.push_back(pid);
    ++running_;
  }

  /// Returns only if it fails.
  void become_rank(int rank) const {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpgid(0, job_group_);  // so that the terminal treats it as part of the command
    if (rank > 0 && !std::freopen("/dev/null", "r", stdin)) return;
    signals_.restore();
    std::vector<std::string> words = options_.program;
    std::vector<char*> arguments(words.size() + 1);
    for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
    execvp(arguments.front(), arguments.data());
  }

  void reap(pid_t which) {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(which, &status, WNOHANG)) > 0;) {
      const auto found = std::ranges::find(pids_, pid);
      if (found == pids_.end()) continue;  // an adopted orphan
      *found = 0;
      --running_;
      if (code_ == 0 && exit_code(status) != 0) note_failure(found - pids_.begin(), status);
    }
  }

  void note_failure(std::ptrdiff_t rank, int status) {
    code_ = exit_code(status);
    if (ending_signal_ != 0) return;
    if (!options_.keep_going) deadline_ = clock::now() + options_.grace;
    report(WIFSIGNALED(status)
               ? detail::concat({"rank ", rank, " was ended by signal ", WTERMSIG(status), " (",
                                 strsignal(WTERMSIG(status)), ")"})
               : detail::concat({"rank ", rank, " exited with code ", code_}));
  }

  void pass_on(const siginfo_t& info) {
    const bool ranks_have_it = info.si_code == SI_QUEUE && info.si_value.sival_int != 0;
    if (!ranks_have_it) signal_ranks(info.si_signo);
    const bool ends = info.si_signo != SIGUSR1 && info.si_signo != SIGUSR2;
    if (ends && ending_signal_ == 0) await_end(info.si_signo);
  }

  void signal_ranks(int number) const {
    for (const pid_t pid : pids_) {
      if (pid != 0) kill(pid, number);
    }
  }

  void await_end(int number) {
    ending_signal_ = number;
    deadline_ = clock::now() + options_.grace;
  }

  const run_options& options_;
  const signal_queue& signals_;
  pid_t parent_;
  pid_t job_group_ = getpgrp();
  std::vector<pid_t> pids_;  // by rank, and 0 once it has ended
  int running_ = 0;
  int code_ = 0;
  int ending_signal_ = 0;
  std::optional<clock::time_point> deadline_;
};

[[noreturn]] void supervise(const run_options& options, const signal_queue& signals, pid_t parent) {
  int code = 1;
  try {
    code = supervisor(options, signals, parent).run();
  } catch (const std::exception& failure) {
    report(failure.what());
  }
  kill_descendants();
  _exit(code);
}

}  // namespace

int run(const run_options& options) {
  const signal_queue signals;
  checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
  const pid_t self = getpid();
  const pid_t child = checked(fork(), "start a process");
  if (child == 0) supervise(options, signals, self);

  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const siginfo_t info = signals.next();
    if (info.si_signo == 0 || info.si_signo == SIGCHLD) continue;
    // The terminal sends Ctrl-C and Ctrl-\ to the ranks too, and they should get it once.
    const bool from_keyboard = info.si_code == SI_KERNEL && info.si_signo != SIGHUP;
    sigqueue(child, info.si_signo, {.sival_int = from_keyboard ? 1 : 0});
  }
  if (WIFSIGNALED(status)) kill_descendants();
  return exit_code(status);
}

}  // namespace coppice::command
