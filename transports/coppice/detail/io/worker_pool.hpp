#pragma once

#include <coppice/detail/io/event_loop.hpp>
#include <coppice/detail/io/quiet_thread.hpp>

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace coppice::detail::io {

/// Shares the heavy work of a loop's turn among threads. The loop's own thread takes part, and
/// waits for the others before it goes on, so nothing else that it owns needs a lock.
class worker_pool {
 public:
  class task {
   public:
    virtual ~task() = default;

    /// On any thread, beside other tasks. `scratch` is that thread's, and keeps its size.
    virtual void work(std::vector<std::byte>& scratch) = 0;

    /// Afterwards, in the loop. It may destroy tasks.
    virtual void finish() = 0;
  };

  /// `threads` counts the loop's. The others start when there is first work for them.
  worker_pool(event_loop& loop, std::size_t threads)
      : most_(threads), end_of_turn_(loop, [this] { run_batch(); }) {}

  worker_pool(const worker_pool&) = delete;
  worker_pool& operator=(const worker_pool&) = delete;

  ~worker_pool() {
    {
      const std::scoped_lock held(mutex_);
      stopping_ = true;
    }
    has_work_.notify_all();
    for (std::thread& one : workers_) one.join();
  }

  /// A light task is done at once, since waking a thread would take longer.
  void run(task& one, bool is_heavy) {
    if (is_heavy && most_ > 1) {
      if (std::ranges::find(batch_, &one) == batch_.end()) batch_.push_back(&one);
      return end_of_turn_.set_now();
    }
    one.work(scratch_);
    one.finish();
  }

  /// A task that is destroyed must call this.
  void forget(task& one) noexcept { std::ranges::replace(batch_, &one, nullptr); }

 private:
  void run_batch() {
    std::erase(batch_, nullptr);
    hire(std::min(batch_.size(), most_));
    std::unique_lock held(mutex_);
    untaken_ = unfinished_ = batch_.size();
    for (std::size_t more = 1; more < std::min(untaken_, most_); ++more) has_work_.notify_one();
    work(held, scratch_);
    is_done_.wait(held, [this] { return unfinished_ == 0; });
    held.unlock();
    while (!batch_.empty()) {
      task* const one = batch_.back();
      batch_.pop_back();
      if (one) one->finish();
    }
    if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
  }

  /// A process that may have no more threads goes on with those that it has.
  void hire(std::size_t threads) try {
    workers_.reserve(threads);
    while (workers_.size() + 1 < threads) workers_.push_back(quiet_thread([this] { serve(); }));
  } catch (const std::system_error&) {
    most_ = workers_.size() + 1;
  }

  void serve() {
    std::vector<std::byte> scratch;
    for (std::unique_lock held(mutex_); !stopping_; work(held, scratch))
      has_work_.wait(held, [this] { return stopping_ || untaken_ > 0; });
  }

  void work(std::unique_lock<std::mutex>& held, std::vector<std::byte>& scratch) {
    while (untaken_ > 0) {
      task* const one = batch_[--untaken_];
      held.unlock();
      std::exception_ptr thrown;
      try {
        one->work(scratch);
      } catch (...) {
        thrown = std::current_exception();
      }
      held.lock();
      if (thrown) thrown_ = thrown;
      if (--unfinished_ == 0) is_done_.notify_one();
    }
  }

  std::size_t most_;
  std::vector<task*> batch_;
  std::vector<std::byte> scratch_;
  std::vector<std::thread> workers_;
  timer end_of_turn_;

  std::mutex mutex_;  // guards the rest
  std::condition_variable has_work_;
  std::condition_variable is_done_;
  std::size_t untaken_ = 0;
  std::size_t unfinished_ = 0;
  std::exception_ptr thrown_;
  bool stopping_ = false;
};

}  // namespace coppice::detail::io
