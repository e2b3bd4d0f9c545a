// A process cannot tidy up after its own SIGKILL, so there are two. The one that the user started
// only relays signals. Its child, the supervisor, starts the ranks, adopts whatever they orphan,
// and ends it all when the job or its parent ends.
//
// Each rank is one child of the supervisor: the program itself, or a remote shell that runs it.
#include "run.hpp"

#include <netinet/in.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <set>

#include "job_variables.hpp"
#include "output.hpp"
#include "process.hpp"
#include "remote_job.hpp"

namespace coppice::command {
namespace {

/// For hosts to confirm that nothing is left, and for a reader to take the last output.
constexpr std::chrono::seconds last_wait{5};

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

class supervisor final : public remote_job::owner {
 public:
  supervisor(const run_options& options, const launcher_state& launcher, pid_t parent)
      : options_(options),
        launcher_(launcher),
        parent_(parent),
        hosts_(place_ranks(options.hosts, options.ranks)),
        ranks_(hosts_.empty() ? static_cast<std::size_t>(options.ranks) : hosts_.size()),
        labels_(options.label.value_or(!hosts_.empty())),
        signals_(checked(signalfd(-1, &launcher.awaited(), SFD_CLOEXEC | SFD_NONBLOCK),
                         "wait for signals")) {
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
    const variables job = job_variables(options_, size());
    if (hosts_.empty()) {
      start_here(job);
    } else {
      remote_ = std::make_unique<remote_job>(options_, hosts_, job, *this);
    }
    while (is_wanted()) {
      const run_clock::time_point due = remote_ ? remote_->tend(out_.full()) : no_deadline;
      if (running_ == 0) break;
      wait(std::min(due, deadline_));
      if (run_clock::now() >= deadline_) escalate();
    }
    finish();
    return code_;
  }

  detail::owned_descriptor start(int rank, const child_wishes& wishes) override {
    child_process child = start_child(wishes, launcher_);
    const std::string host = remote_ ? "@" + hosts_[rank].name : "";
    const std::string label = labels_ ? detail::concat({"[", rank, host, "] "}) : "";
    const std::string mark = remote_ ? remote_->mark(rank) : "";
    ranks_[rank] = {child.pid,
                    {std::move(child.output), STDOUT_FILENO, label, mark},
                    {std::move(child.errors), STDERR_FILENO, label, mark}};
    ++running_;
    return std::move(child.input);
  }

  void kill_child(int rank) override {
    if (ranks_[rank].pid != 0) kill(ranks_[rank].pid, SIGKILL);
  }

  void note_failure(int code, const std::string& message) override {
    const bool is_first = code_ == 0;
    if (is_first) code_ = code;
    if (phase_ != phase::working) return;
    if (is_first && !options_.keep_going) deadline_ = after(options_.grace);
    if (is_first || options_.keep_going) report_once(message);
  }

  void report_once(const std::string& message) override {
    if (reported_.insert(message).second) out_.report(message);
  }

 private:
  /// How far the job has got in ending.
  enum class phase { working, signalled, killed, over };

  struct rank_child {
    pid_t pid = 0;  // 0 unless it is running
    line_relay output{};
    line_relay errors{};
  };

  int size() const { return static_cast<int>(ranks_.size()); }
  bool is_wanted() const { return getppid() == parent_ && phase_ != phase::over; }

  void start_here(const variables& job) {
    set_variables(job);
    set_variables(meeting_variables("127.0.0.1", std::to_string(reserve_port())));
    for (int rank = 0; rank < size() && is_wanted(); ++rank) {
      set_variables(rank_variables(rank, size(), hosts_));
      start(rank, {.command = options_.program, .reads_input = rank == 0, .piped_output = labels_});
    }
  }

  std::vector<pollfd> awaited() const {
    std::vector<pollfd> all;
    const auto watch = [&](int descriptor, short events) {
      if (descriptor >= 0) all.push_back({descriptor, events, 0});
    };
    watch(signals_, POLLIN);
    watch(out_.awaited(), POLLOUT);
    if (remote_ && remote_->wants_input()) watch(STDIN_FILENO, POLLIN);
    // Ranks that have been killed can say no more, and their hosts' last words are awaited.
    const bool reads = !out_.full() || phase_ == phase::killed;
    for (int rank = 0; rank < size(); ++rank) {
      // A shell gets no beats until it is known to have started its rank.
      const bool starts = remote_ && remote_->shell(rank).now() == remote_shell::stage::starting;
      if (remote_) watch(remote_->shell(rank).awaited(), POLLOUT);
      if (reads) watch(ranks_[rank].output.descriptor(), POLLIN);
      if (reads || starts) watch(ranks_[rank].errors.descriptor(), POLLIN);
    }
    return all;
  }

  /// Sleeps until something happens, and deals with it.
  void wait(run_clock::time_point until) {
    std::vector<pollfd> watched = awaited();
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - run_clock::now());
    poll(watched.data(), watched.size(), std::clamp<std::int64_t>(left.count(), 0, 3'600'000));
    std::set<int> ready;
    for (const pollfd& one : watched) {
      if (one.revents != 0) ready.insert(one.fd);
    }
    if (remote_ && ready.contains(STDIN_FILENO)) remote_->forward_input();
    for (int rank = 0; rank < size(); ++rank) {
      for (line_relay* stream : {&ranks_[rank].output, &ranks_[rank].errors}) {
        if (ready.contains(stream->descriptor())) relay(rank, *stream, false);
      }
    }
    take_signals();
    if (const int cause = out_.write_some(); cause != 0) lose_output(cause);
  }

  void relay(int rank, line_relay& stream, bool all) {
    for (const std::string& message : stream.relay(out_, all)) remote_->hear(rank, message);
  }

  void take_signals() {
    for (signalfd_siginfo info{}; read(signals_, &info, sizeof info) > 0;) {
      const auto number = static_cast<int>(info.ssi_signo);
      if (number == SIGCHLD) {
        reap(static_cast<pid_t>(info.ssi_pid));  // of several that have ended, it names the first
        reap(-1);
        continue;
      }
      const bool ranks_have_it = info.ssi_code == SI_QUEUE && info.ssi_int != 0 && !remote_;
      if (!ranks_have_it) signal_ranks(number);
      if (!ends_job(number)) continue;
      interrupted_ = true;
      if (phase_ == phase::working) await_end(number);
      if (phase_ == phase::over) deadline_ = run_clock::now();
    }
  }

  void reap(pid_t which) {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(which, &status, WNOHANG)) > 0;) {
      const auto found = std::ranges::find(ranks_, pid, &rank_child::pid);
      if (found == ranks_.end()) continue;  // an adopted orphan
      const auto rank = static_cast<int>(found - ranks_.begin());
      found->pid = 0;
      --running_;
      relay(rank, found->output, true);
      relay(rank, found->errors, true);
      if (remote_) {
        remote_->note_end(rank, status);
      } else if (exit_code(status) != 0) {
        note_failure(exit_code(status), detail::concat({"rank ", rank, " ", ending_of(status)}));
      }
    }
  }

  /// Ranks that wrote there themselves would get an error or SIGPIPE.
  void lose_output(int cause) {
    if (cause != EPIPE)
      report_once(detail::concat({"cannot write the output: ", std::strerror(cause)}));
    if (code_ == 0) code_ = cause == EPIPE ? 128 + SIGPIPE : 1;
    if (phase_ == phase::working) escalate();
  }

  void signal_ranks(int number) {
    if (remote_) {
      if (!remote_->signal(number) && code_ == 0) code_ = 128 + number;
      return;
    }
    for (const rank_child& child : ranks_) {
      if (child.pid != 0) kill(child.pid, number);
    }
  }

  void await_end(int number) {
    phase_ = phase::signalled;
    ending_signal_ = number;
    deadline_ = after(options_.grace);
  }

  void escalate() {
    if (phase_ == phase::working) {
      signal_ranks(SIGTERM);
      return await_end(SIGTERM);
    }
    if (code_ == 0) code_ = 128 + ending_signal_;
    phase_ = remote_ && phase_ == phase::signalled ? phase::killed : phase::over;
    deadline_ = after(last_wait);
    if (remote_) remote_->hang_up();
  }

  /// Ends what is left, and then waits for the reader of the output.
  void finish() {
    remote_.reset();
    kill_descendants();
    for (rank_child& child : ranks_) {
      child.pid = 0;
      for (line_relay* stream : {&child.output, &child.errors}) {
        stream->relay(out_, true);
        stream->close(out_);
      }
    }
    phase_ = phase::over;
    deadline_ = interrupted_ ? after(last_wait) : no_deadline;
    while (!out_.empty() && getppid() == parent_ && run_clock::now() < deadline_) wait(deadline_);
    if (!out_.empty() && code_ == 0) code_ = 1;
  }

  const run_options& options_;
  const launcher_state& launcher_;
  pid_t parent_;
  std::vector<run_host> hosts_;  // by rank, or empty
  std::vector<rank_child> ranks_;
  bool labels_;
  int signals_;
  std::unique_ptr<remote_job> remote_;
  output_queue out_;
  std::set<std::string> reported_;
  int running_ = 0;
  int code_ = 0;
  phase phase_ = phase::working;
  int ending_signal_ = 0;
  bool interrupted_ = false;
  run_clock::time_point deadline_ = no_deadline;
};

[[noreturn]] void supervise(const run_options& options, const launcher_state& launcher,
                            pid_t parent) {
  int code = 1;
  try {
    code = supervisor(options, launcher, parent).run();
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "coppice: %s\n", failure.what());
    kill_descendants();
  }
  _exit(code);
}

}  // namespace

int run(const run_options& options) {
  const launcher_state launcher;
  checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
  const pid_t self = getpid();
  const pid_t child = checked(fork(), "start a process");
  if (child == 0) supervise(options, launcher, self);

  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t info{};
    if (sigwaitinfo(&launcher.awaited(), &info) <= 0 || info.si_signo == SIGCHLD) continue;
    // The terminal sends Ctrl-C and Ctrl-\ to local ranks too, and they should get it once.
    const bool from_keyboard = info.si_code == SI_KERNEL && info.si_signo != SIGHUP;
    sigqueue(child, info.si_signo, {.sival_int = from_keyboard ? 1 : 0});
  }
  if (WIFSIGNALED(status)) kill_descendants();
  return exit_code(status);
}

}  // namespace coppice::command
