#pragma once

#include <csignal>
#include <thread>
#include <utility>

namespace coppice::detail::io {

/// Starts a thread that takes none of the process's signals.
template <class Work>
std::thread quiet_thread(Work work) {
  struct signals_blocked {
    signals_blocked() {
      sigset_t all;
      ::sigfillset(&all);
      ::pthread_sigmask(SIG_SETMASK, &all, &before);
    }

    ~signals_blocked() { ::pthread_sigmask(SIG_SETMASK, &before, nullptr); }

    sigset_t before{};
  } const for_now;
  return std::thread(std::move(work));
}

}  // namespace coppice::detail::io
