// A child of fork() must hold none of the library's descriptors: a socket that it kept open would
// hide its parent's death from the other ranks.
#pragma once

#include <coppice/detail/base/fork.hpp>

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstddef>
#include <mutex>
#include <vector>

namespace coppice::detail {

/// Descriptors are opened and closed under its lock, which a fork takes too.
class fork_guard {
 public:
  /// Never destroyed, since a communicator may be closed while the process exits.
  static fork_guard& of_process() {
    static auto* const guard = new fork_guard;
    return *guard;
  }

  /// `make` returns a new descriptor or -1, and does not block.
  template <class Make>
  int open(Make make) {
    const std::scoped_lock held(lock_);
    const int number = make();
    if (number < 0) return number;
    if (ours_.size() <= static_cast<std::size_t>(number)) ours_.resize(2 * number + 1024);
    ours_[number] = true;
    return number;
  }

  void close(int number) {
    const std::scoped_lock held(lock_);
    ours_[number] = false;
    ::close(number);
  }

 private:
  fork_guard() {
    ::pthread_atfork([] { of_process().lock_.lock(); }, [] { of_process().lock_.unlock(); },
                     [] { of_process().enter_child(); });
  }

  /// The numbers stay taken, so that their owners cannot later close something of the child's.
  void enter_child() {
    ++fork_generation;
    int inert = -1;
    for (int number = 0; number < std::ssize(ours_); ++number) {
      if (!ours_[number]) continue;
      ours_[number] = false;
      ::close(number);
      const int made = inert < 0 ? ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : inert;
      if (made != number) ::dup3(made, number, O_CLOEXEC);
      if (made != number && inert < 0) ::close(made);
      inert = number;
    }
    lock_.unlock();
  }

  std::mutex lock_;
  std::vector<bool> ours_;
};

}  // namespace coppice::detail
