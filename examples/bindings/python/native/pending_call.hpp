// A request that owns its buffers, and that any number of Python's threads may use.
#pragma once

#include <coppice/request.hpp>

#include <nanobind/nanobind.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <system_error>
#include <utility>

#include "waiting.hpp"

namespace binding {

/// Carries the news that calls have ended to a thread of Python's, so that the thread which moves
/// the data never waits for the GIL.
class ended_calls {
 public:
  void put(std::uint64_t token) {
    const std::scoped_lock held(mutex_);
    tokens_.push_back(token);
    filled_.notify_one();
  }

  std::uint64_t take() {
    const without_gil free;
    std::unique_lock held(mutex_);
    filled_.wait(held, [&] { return !tokens_.empty(); });
    const std::uint64_t token = tokens_.front();
    tokens_.pop_front();
    return token;
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<std::uint64_t> tokens_;
};

class pending_call {
 public:
  pending_call(coppice::request started, nb::object buffers, bool receives)
      : buffers_(std::move(buffers)), request_(std::move(started)), receives_(receives) {}

  pending_call(const pending_call&) = delete;
  pending_call& operator=(const pending_call&) = delete;

  /// The package keeps a call until it has ended, unless it is interrupted just as it starts one.
  // NOLINTNEXTLINE(bugprone-exception-escape): the buffers must not be freed while they are in use
  ~pending_call() { cancel(); }

  /// Returns whether it has ended. A thread that is waiting for it is doing the work already.
  bool test() {
    return locked(true, [&] { return request_.test(); });
  }

  /// Waits for one slice at most, and returns whether it has ended.
  bool wait(double seconds) {
    using time = std::chrono::duration<double>;
    return locked(false, [&] { return request_.wait_for(std::min<time>(time(seconds), slice)); });
  }

  bool withdraw() {
    bool withdrawn = false;
    locked(false, [&] { return receives_ && (withdrawn = request_.withdraw()) && finish(); });
    return withdrawn;
  }

  void cancel() {
    locked(false, [&] { return request_.cancel(), finish(); });
  }

  void report_to(ended_calls& queue, std::uint64_t token) {
    bool will_report = false;
    locked(false, [&] {
      request_.then([&queue, token](std::error_code /*code*/) { queue.put(token); });
      will_report = true;
      return false;
    });
    if (!will_report) queue.put(token);
  }

  /// In the child of a fork, where a thread that is gone may hold the lock.
  void disown() {
    if (ended_.exchange(true)) return;
    failure_ = std::make_exception_ptr(coppice::error(
        coppice::errc::closed, "the request belongs to the process that this one was forked from"));
  }

  /// Of a call that has ended.
  std::optional<coppice::received> outcome() const {
    if (failure_) std::rethrow_exception(failure_);
    return received_;
  }

 private:
  bool finish() { return request_.wait(), true; }

  /// `step` returns whether the call has ended, or throws its failure.
  template <class Step>
  bool locked(bool only_if_free, Step step) {
    if (!ended_) {
      const without_gil free;
      const std::unique_lock held = only_if_free ? std::unique_lock(mutex_, std::try_to_lock)  //
                                                 : lock_in_turn();
      if (held && !ended_) record(step);
    }
    if (!ended_) return false;
    buffers_.reset();
    return true;
  }

  /// A mutex is not fair, and one who waits takes it again after each slice.
  std::unique_lock<std::mutex> lock_in_turn() {
    const std::scoped_lock next(turnstile_);
    return std::unique_lock(mutex_);
  }

  template <class Step>
  void record(Step step) {
    try {
      if (!step()) return;
      if (receives_) received_ = request_.status();
    } catch (...) {
      failure_ = std::current_exception();
    }
    request_ = {};
    ended_ = true;
  }

  nb::object buffers_;  // under the GIL
  std::mutex turnstile_;
  std::mutex mutex_;
  coppice::request request_;
  bool receives_;
  std::atomic<bool> ended_ = false;  // what follows is constant from then on
  std::exception_ptr failure_;
  std::optional<coppice::received> received_;
};

}  // namespace binding
