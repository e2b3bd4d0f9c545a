#pragma once

#include <coppice/detail/engine/transport_set.hpp>

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace coppice::detail {

/// A mutex whose holder can see that others want it. A lone thread may sleep holding it, which
/// saves two system calls for each wait; the first thread to find it taken wakes that one.
class job_lock {
 public:
  class chore {
   public:
    virtual ~chore() = default;
    virtual void run() = 0;
  };

  explicit job_lock(transport_set& pipes) : pipes_(pipes) {}

  void lock() {
    lock_as_it_is();
    if (chore_) [[unlikely]]
      std::exchange(chore_, nullptr)->run();
  }

  void lock_as_it_is() {
#ifdef __GLIBCXX__
    if (__gnu_cxx::__is_single_threaded() && !is_held_alone())
      return held_alone_.store(true, std::memory_order_relaxed);
#endif
    if (is_held_alone() || !mutex_.try_lock()) knock();
  }

  /// For whoever calls `lock` next. Null for none.
  void leave(chore* undone) { chore_ = undone; }

  void unlock() {
    is_held_alone() ? held_alone_.store(false, std::memory_order_release) : mutex_.unlock();
  }

  bool is_shared() const { return shared_.load(); }

  /// Lets one who is waiting have it first. A mutex is not fair, and a transfer may take hours.
  void give_way() {
    if (knocking_.load(std::memory_order_relaxed) == 0) return;
    const unsigned before = entries_.load();
    unlock();
    while (knocking_.load() > 0 && entries_.load() == before) std::this_thread::yield();
    lock();
  }

 private:
  /// A process's only thread does without the mutex. Any thread that it starts meanwhile sees the
  /// flag, which is never set again while that one lives.
  bool is_held_alone() const { return held_alone_.load(std::memory_order_acquire); }

  [[gnu::noinline]] void knock() {
    if (!shared_.exchange(true)) pipes_.wake();
    ++knocking_;
    while (is_held_alone()) std::this_thread::yield();
    mutex_.lock();
    ++entries_;
    --knocking_;
  }

  transport_set& pipes_;
  std::mutex mutex_;
  chore* chore_ = nullptr;
  std::atomic<bool> held_alone_ = false;
  std::atomic<bool> shared_ = false;
  std::atomic<int> knocking_ = 0;
  std::atomic<unsigned> entries_ = 0;
};

}  // namespace coppice::detail
