#include "reporter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "text.hpp"

namespace cp {
namespace {

constexpr int wake_signal = SIGURG;  // which is otherwise ignored

std::string name_of_signal(int number) {
  if (number == SIGINT) return "SIGINT";
  return number == SIGTERM ? "SIGTERM" : "SIGHUP";
}

/// A shell stops its script only if the program dies of the signal.
[[noreturn]] void die_of(int number) {
  sigset_t one;
  ::sigemptyset(&one);
  ::sigaddset(&one, number);
  ::pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
  std::raise(number);
  std::_Exit(128 + number);  // the first process of a container is immune
}

}  // namespace

reporter::reporter(bool json) : json_(json) {
  ::sigemptyset(&signals_);
  ::sigaddset(&signals_, wake_signal);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited{};
    ::sigaction(number, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) ::sigaddset(&signals_, number);  // as under nohup
  }
  ::pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  watcher_ = std::thread([this] { await_signal(); });
}

reporter::~reporter() {
  {
    const std::scoped_lock lock(mutex_);
    concluded_ = true;
  }
  ::pthread_kill(watcher_.native_handle(), wake_signal);
  watcher_.join();
}

void reporter::update(const summary& so_far) {
  const std::scoped_lock lock(mutex_);
  so_far_ = so_far;
}

void reporter::conclude(const summary& whole) {
  const std::scoped_lock lock(mutex_);
  concluded_ = true;
  print(whole);
}

void reporter::await_signal() {
  for (int number = 0; ::sigwait(&signals_, &number) == 0;) {
    const std::scoped_lock lock(mutex_);
    if (number == wake_signal && concluded_) return;
    if (number == wake_signal) continue;
    if (concluded_) die_of(number);
    if (::isatty(STDERR_FILENO) == 1) std::fputs("\r\033[K", stderr);  // the progress bar
    const std::string cause = "interrupted by " + name_of_signal(number);
    if (so_far_) {
      so_far_->give_up(cause);
      print(*so_far_);
    } else {
      say(cause);
    }
    die_of(number);
  }
}

void reporter::print(summary whole) const {
  whole.bytes_sent = bytes_sent;
  whole.seconds = whole.elapsed();
  whole.print();
  if (json_ && (std::puts(whole.json().c_str()) < 0 || std::fflush(stdout) != 0)) {
    say("cannot write the summary to standard output");
  }
}

}  // namespace cp
