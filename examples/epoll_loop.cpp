// A plain epoll loop drives the library, which starts no thread. At each tick of the program's own
// timer, it starts an allreduce.
//
// coppice run -n 4 epoll_loop
#include <coppice/connect.hpp>

#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <system_error>
#include <vector>

using namespace std::chrono_literals;

int checked(int result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

void watch(int epoll, int descriptor) {
  epoll_event wish{EPOLLIN, {.fd = descriptor}};
  checked(::epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &wish));
}

/// How long the library lets this thread sleep, in milliseconds. The last thing before a sleep.
int longest_sleep(coppice::communicator& comm) {
  if (!comm.arm()) return 0;
  const auto now = std::chrono::steady_clock::now();
  const auto until = std::clamp(comm.next_deadline(), now, now + 1h);
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(until - now).count());
}

int main() try {
  constexpr std::size_t rounds = 5;
  std::vector<std::vector<int>> sums(rounds);
  std::size_t started = 0;
  std::size_t finished = 0;
  coppice::communicator comm = coppice::connect();  // last, so that no call outlives its buffer

  const int timer = checked(::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
  const itimerspec every_10_ms{{0, 10'000'000}, {0, 10'000'000}};
  checked(::timerfd_settime(timer, 0, &every_10_ms, nullptr));
  const int epoll = checked(::epoll_create1(EPOLL_CLOEXEC));
  watch(epoll, timer);
  watch(epoll, comm.descriptor());

  while (finished < rounds) {
    epoll_event ready{};
    if (::epoll_wait(epoll, &ready, 1, longest_sleep(comm)) < 0 && errno != EINTR) checked(-1);
    if (std::uint64_t ticks = 0; ::read(timer, &ticks, sizeof ticks) > 0) {
      std::vector<int>& data = sums[started++];
      data.assign(300'000, static_cast<int>(started) * comm.rank());
      comm.iallreduce(data, std::plus{}).then([&](std::error_code /*code*/) { ++finished; });
      const itimerspec never{};
      if (started == rounds) checked(::timerfd_settime(timer, 0, &never, nullptr));
    }
    comm.poll();  // runs the callbacks, and throws if the job has failed
  }

  std::printf("rank %d has the sums", comm.rank());
  for (const std::vector<int>& data : sums) std::printf(" %d", data.back());
  std::puts("");
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
