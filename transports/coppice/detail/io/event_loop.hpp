// The one place where the library sleeps: an epoll set of all descriptors, and timers. It is not
// Asio's, because `communicator::descriptor` and a thread that sleeps without the job's lock need
// the set's own descriptor, and Asio keeps that private.
#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/io/owned_descriptor.hpp>
#include <coppice/detail/io/system_cause.hpp>
#include <coppice/error.hpp>

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <utility>

namespace coppice::detail::io {

using std::chrono::milliseconds;
using std::chrono::seconds;

/// Of a system call that makes or watches a descriptor.
inline int checked(int result) {
  if (result < 0) fail(errc::system, {"cannot wait for a descriptor: ", system_cause(errno)});
  return result;
}

/// By way of a copy, so that the function may replace itself, or destroy its owner.
template <class Function, class... Arguments>
void call_if_set(const Function& hook, Arguments&&... arguments) {
  if (const Function copy = hook) copy(std::forward<Arguments>(arguments)...);
}

/// It outlives its watches and timers, which any callback may destroy. Running allocates nothing.
class event_loop {
 public:
  /// Calls a function for as long as a descriptor is ready. It must go before the descriptor.
  class watch {
   public:
    watch(event_loop& loop, std::function<void(std::uint32_t)> on_ready)
        : loop_(loop), on_ready_(std::move(on_ready)) {}

    watch(const watch&) = delete;
    watch& operator=(const watch&) = delete;
    ~watch() { clear(); }

    /// `events` are epoll's. With none, not even an error is reported.
    void set(int descriptor, std::uint32_t events) {
      if (events == events_) return;
      if (events == 0) return clear();
      epoll_event wanted{events, {this}};
      const int how = events_ == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
      checked(::epoll_ctl(loop_.descriptor(), how, descriptor, &wanted));
      descriptor_ = descriptor;
      events_ = events;
    }

    void clear() noexcept {
      if (std::exchange(events_, 0) == 0) return;
      ::epoll_ctl(loop_.descriptor(), EPOLL_CTL_DEL, descriptor_, nullptr);
      for (int i = 0; i < loop_.count_; ++i) {
        if (loop_.ready_[i].data.ptr == this) loop_.ready_[i].data.ptr = nullptr;
      }
    }

   private:
    friend event_loop;

    event_loop& loop_;
    std::function<void(std::uint32_t)> on_ready_;
    int descriptor_ = -1;
    std::uint32_t events_ = 0;
  };

  class timer {
   public:
    using queue = std::multimap<instant, timer*>;

    timer(event_loop& loop, std::function<void()> on_due)
        : loop_(loop),
          on_due_(std::move(on_due)),
          idle_(loop.timers_.extract(loop.timers_.emplace(instant{}, this))) {}

    timer(const timer&) = delete;
    timer& operator=(const timer&) = delete;
    ~timer() { cancel(); }

    bool is_set() const { return idle_.empty(); }

    bool was_due_before(instant time) const { return is_set() && entry_->first < time; }

    /// An earlier time stands.
    void set(instant when) {
      enqueue(when);
      loop_.wake_at(when);
    }

    void set_in(duration time) { set(clock::now() + time); }

    /// For the loop's next turn. It takes no system call.
    void set_now() {
      enqueue(clock::now());
      loop_.timers_due_ = true;
    }

    void cancel() noexcept {
      if (is_set()) idle_ = loop_.timers_.extract(entry_);
    }

   private:
    friend event_loop;

    void enqueue(instant when) {
      if (is_set() && entry_->first <= when) return;
      cancel();
      idle_.key() = when;
      entry_ = loop_.timers_.insert(std::exchange(idle_, {}));
    }

    event_loop& loop_;
    std::function<void()> on_due_;
    queue::node_type idle_;  // its entry, while that is not in the queue
    queue::iterator entry_;
  };

  event_loop() {
    // By edge, so that neither is ever read.
    woken_.set(bell_.get(), EPOLLIN | EPOLLET);
    alarmed_.set(alarm_.get(), EPOLLIN | EPOLLET);
  }

  /// Readable when there is work, once `poll` has found none.
  int descriptor() const { return set_.get(); }

  /// Whether nothing is due that the descriptor does not show.
  bool is_idle() const { return !timers_due_; }

  /// Ends a wait. Any thread may call it, and so may a signal handler.
  void wake() { ::eventfd_write(bell_.get(), 1); }

  /// Gives one turn to each that is ready, and says whether any was.
  bool poll() { return run(0); }

  /// Likewise, after sleeping until one is or the time has come; or, now and then, less.
  void wait(instant until) {
    wake_at(until);
    run(timers_due_ ? 0 : -1);
  }

 private:
  /// An alarm that is too early is left alone, since setting one costs a system call.
  void wake_at(instant when) {
    if (when >= alarm_at_) return;
    alarm_at_ = when;
    const std::int64_t at = std::max<duration>(when.time_since_epoch(), duration{1}).count();
    const itimerspec once{{}, {at / 1'000'000'000, at % 1'000'000'000}};
    ::timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &once, nullptr);
  }

  /// Timers come last, so that a rank that has been computing first hears what came meanwhile.
  bool run(int timeout) {
    count_ = ::epoll_wait(set_.get(), ready_.data(), ready_.size(), timeout);
    for (int i = 0; i < count_; ++i) {
      const std::uint32_t events = ready_[i].events;
      if (auto* const one = static_cast<watch*>(ready_[i].data.ptr))
        call_if_set(one->on_ready_, events);
    }
    const bool any = std::exchange(count_, 0) > 0;
    if (!std::exchange(timers_due_, false)) return any;
    for (const instant now = clock::now(); !timers_.empty() && timers_.begin()->first < now;) {
      timer& due = *timers_.begin()->second;
      due.cancel();
      call_if_set(due.on_due_);
    }
    if (!timers_.empty() && !timers_due_) wake_at(timers_.begin()->first);
    return true;
  }

  owned_descriptor set_{checked(::epoll_create1(EPOLL_CLOEXEC))};
  owned_descriptor bell_{checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))};
  owned_descriptor alarm_{checked(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK))};
  std::array<epoll_event, 64> ready_{};
  int count_ = 0;
  timer::queue timers_;
  instant alarm_at_ = instant::max();
  bool timers_due_ = false;
  watch woken_{*this, nullptr};
  watch alarmed_{*this, [this](std::uint32_t /*events*/) {
                   alarm_at_ = instant::max();
                   timers_due_ = true;
                 }};
};

using watch = event_loop::watch;
using timer = event_loop::timer;

}  // namespace coppice::detail::io
