// Preloaded into a library that busy-polls, this lets it sleep.
//
// MPI waits by calling poll() or epoll_wait() with no timeout in a loop. With many ranks on few
// cores, that measures the CPU scheduler. After a run of empty calls, this sleeps until one of the
// descriptors of that run is ready. Shared memory wakes nobody, so all traffic must be on sockets.
#undef _FORTIFY_SOURCE  // it would define poll() inline
#include <poll.h>
#include <sys/epoll.h>

#include <array>
#include <cstddef>
#include <ctime>

namespace {

class idler {
 public:
  void watch(int fd, short events) {
    std::size_t at = 0;
    while (at < count_ && watched_[at].fd != fd) ++at;
    if (at == watched_.size()) return;
    watched_[at] = {fd, events, 0};
    if (at == count_) ++count_;
  }

  int settle(int ready) {
    constexpr int spins = 12;
    constexpr timespec nap{0, 10'000'000};
    if (ready == 0 && ++empty_calls_ < spins) return 0;
    if (ready == 0) ppoll(watched_.data(), count_, &nap, nullptr);
    count_ = empty_calls_ = 0;
    return ready;
  }

 private:
  std::array<pollfd, 1024> watched_{};
  std::size_t count_ = 0;
  int empty_calls_ = 0;
};

thread_local idler this_thread;

}  // namespace

// glibc declares the descriptors write-only, though poll() reads them.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

extern "C" int poll(pollfd* fds, nfds_t nfds, int timeout) {
  const timespec limit{timeout / 1000, timeout % 1000 * 1'000'000L};
  const int ready = ppoll(fds, nfds, timeout < 0 ? nullptr : &limit, nullptr);
  if (timeout != 0) return ready;
  for (nfds_t i = 0; ready == 0 && i < nfds; ++i) this_thread.watch(fds[i].fd, fds[i].events);
  return this_thread.settle(ready);
}

extern "C" int epoll_wait(int epfd, epoll_event* events, int maxevents, int timeout) {
  const int ready = epoll_pwait(epfd, events, maxevents, timeout, nullptr);
  if (timeout != 0) return ready;
  this_thread.watch(epfd, POLLIN);
  return this_thread.settle(ready);
}
