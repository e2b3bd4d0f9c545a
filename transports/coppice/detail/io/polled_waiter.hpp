#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/io/event_loop.hpp>
#include <coppice/detail/io/owned_descriptor.hpp>
#include <coppice/detail/io/quiet_thread.hpp>

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <thread>
#include <utility>

namespace coppice::detail {

class polled_waiter final : public waiter {
 public:
  explicit polled_waiter(int pipes)
      : pipes_(pipes), bell_(io::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) {}

  int descriptor() override {
    if (both_) return both_.get();
    owned_descriptor set(io::checked(::epoll_create1(EPOLL_CLOEXEC)));
    for (const int member : {pipes_, bell_.get()}) {
      epoll_event wanted{.events = EPOLLIN, .data = {}};
      io::checked(::epoll_ctl(set.get(), EPOLL_CTL_ADD, member, &wanted));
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
    return io::quiet_thread(std::move(work));
  }

 private:
  void wait_for(int pipes, instant until) const {
    const auto left =
        std::clamp<duration>(until - clock::now(), duration{0}, std::chrono::hours(1)).count();
    const timespec longest{left / 1'000'000'000, left % 1'000'000'000};
    std::array<pollfd, 2> watched{{{pipes, POLLIN, 0}, {bell_.get(), POLLIN, 0}}};
    ::ppoll(watched.data(), watched.size(), &longest, nullptr);
  }

  int pipes_;
  owned_descriptor bell_;
  owned_descriptor both_;
};

}  // namespace coppice::detail
