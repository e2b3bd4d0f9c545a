#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/io/owned_descriptor.hpp>
#include <coppice/error.hpp>

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <functional>
#include <system_error>
#include <thread>
#include <utility>

namespace coppice::detail {

class polled_waiter final : public waiter {
 public:
  explicit polled_waiter(int pipes)
      : pipes_(pipes), bell_(made(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) {}

  int descriptor() override {
    if (both_) return both_.get();
    owned_descriptor set(made(::epoll_create1(EPOLL_CLOEXEC)));
    for (const int member : {pipes_, bell_.get()}) {
      epoll_event wanted{.events = EPOLLIN, .data = {}};
      made(::epoll_ctl(set.get(), EPOLL_CTL_ADD, member, &wanted));
    }
    return (both_ = std::move(set)).get();
  }

  void ring() override { ::eventfd_write(bell_.get(), 1); }

  void hush() override {
    eventfd_t rings = 0;
    ::eventfd_read(bell_.get(), &rings);
  }

  void sleep(instant until) override { wait_for(pipes_, until); }
  void doze(instant until) override { wait_for(-1, until); }

  std::thread spawn(std::function<void()> work) override {
    const signals_blocked for_now;
    return std::thread(std::move(work));
  }

 private:
  struct signals_blocked {
    signals_blocked() {
      sigset_t all;
      ::sigfillset(&all);
      ::pthread_sigmask(SIG_SETMASK, &all, &before);
    }

    ~signals_blocked() { ::pthread_sigmask(SIG_SETMASK, &before, nullptr); }

    sigset_t before{};
  };

  void wait_for(int pipes, instant until) const {
    const auto left =
        std::clamp<duration>(until - clock::now(), duration{0}, std::chrono::hours(1)).count();
    const timespec longest{left / 1'000'000'000, left % 1'000'000'000};
    std::array<pollfd, 2> watched{{{pipes, POLLIN, 0}, {bell_.get(), POLLIN, 0}}};
    ::ppoll(watched.data(), watched.size(), &longest, nullptr);
  }

  static int made(int result) {
    if (result >= 0) return result;
    fail(errc::system,
         {"cannot make a descriptor to wait on: ", std::system_category().message(errno)});
  }

  int pipes_;
  owned_descriptor bell_;
  owned_descriptor both_;
};

}  // namespace coppice::detail
