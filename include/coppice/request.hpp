// Calls that run while the program does something else.
#pragma once

#include <coppice/error.hpp>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

namespace coppice {

/// As the peer of `receive_some` or `probe`, it matches every rank.
inline constexpr int any_rank = -1;

/// The message that a receive has taken, or that a probe has found.
struct received {
  int rank = any_rank;    ///< Its sender, or any_rank if there is no message.
  std::size_t count = 0;  ///< In the buffer's elements.
  std::uint32_t key = 0;

  friend bool operator==(const received&, const received&) = default;
};

class request;

namespace detail {

using time_point = std::chrono::steady_clock::time_point;

/// A wait of centuries has no end.
inline time_point time_after(std::chrono::duration<double> wait) {
  const time_point now = std::chrono::steady_clock::now();
  if (wait.count() <= 0) return now;
  if (!(wait < (time_point::max() - now) / 2)) return time_point::max();
  return now + std::chrono::ceil<time_point::duration>(wait);
}

/// Runs `work`, and gives the library's failures as a code. Others, such as an operator's, pass.
template <class Work>
void without_throwing(std::error_code& code, Work work) {
  code.clear();
  try {
    work();
  } catch (const error& failure) {
    code = failure.code();
  }
}

class callback {
 public:
  virtual ~callback() = default;
  virtual void call(std::error_code code, const std::exception_ptr& failure) noexcept = 0;
};

template <class Function>
class callback_of final : public callback {
 public:
  explicit callback_of(Function function) : function_(std::move(function)) {}

  // NOLINTNEXTLINE(bugprone-exception-escape): a callback must not throw
  void call(std::error_code code, const std::exception_ptr& failure) noexcept override {
    if constexpr (std::invocable<Function&, std::error_code>) {
      function_(code);
    } else {
      function_(failure);
    }
  }

 private:
  Function function_;
};

class running_call {
 public:
  virtual ~running_call() = default;

  virtual bool test() = 0;
  virtual bool wait_until(time_point limit) = 0;
  virtual void cancel() = 0;
  virtual bool withdraw() = 0;

  /// Returns one that has ended, looking from `first` on, which is this one's place.
  virtual std::optional<std::size_t> wait_among(std::span<const request> all, std::size_t first,
                                                time_point limit) = 0;
  virtual void then(std::unique_ptr<callback> next, const std::shared_ptr<running_call>& self) = 0;

  /// Its request is gone.
  virtual void release(bool cancelling) = 0;

  /// Once it has ended.
  virtual std::exception_ptr failure() const = 0;
  virtual received status() const = 0;
};

}  // namespace detail

/// A call that has started. Its buffers are in use until it has ended, well or not.
class [[nodiscard]] request {
 public:
  /// One that has ended.
  request() = default;
  explicit request(std::shared_ptr<detail::running_call> call) : call_(std::move(call)) {}

  request(request&& other) noexcept { swap(other); }

  request& operator=(request other) noexcept {
    swap(other);
    return *this;
  }

  /// Waits, unless there is a callback; or cancels, if an exception is passing.
  ~request() {
    if (call_ && !has_callback_) call_->release(std::uncaught_exceptions() > exceptions_);
  }

  /// Does what can be done now, and says whether the call has ended. If it failed, this throws.
  bool test() {
    if (call_ && !call_->test()) return false;
    throw_if_failed();
    return true;
  }

  bool test(std::error_code& code) {
    bool ended = true;
    detail::without_throwing(code, [&] { ended = test(); });
    return ended;
  }

  /// Returns once the call has ended and its callback has run.
  void wait() { wait_until(detail::time_point::max()); }

  void wait(std::error_code& code) {
    detail::without_throwing(code, [&] { wait(); });
  }

  /// Returns false if the call is still running then, which does it no harm.
  bool wait_until(detail::time_point limit) {
    if (call_ && !call_->wait_until(limit)) return false;
    throw_if_failed();
    return true;
  }

  bool wait_for(std::chrono::duration<double> limit) {
    return wait_until(detail::time_after(limit));
  }

  /// The message of a receive or a probe that has ended. If it failed, this throws.
  received status() const {
    const received found = call_ ? call_->status() : received{};
    throw_if_failed();
    return found;
  }

  /// Ends a receive or a probe that nothing has matched, and returns whether it was one. Its buffer
  /// is then untouched and free, and the communicator goes on. Any other call is left as it is.
  bool withdraw() {
    const auto call = call_;  // its callback, or a thread that waits for it, may end the request
    return call && call->withdraw();
  }

  /// Unless the call has ended, ends it and its communicator, at all ranks, with errc::cancelled.
  /// The buffers are free on return.
  void cancel() {
    if (const auto call = call_) call->cancel();  // a copy, as in withdraw()
  }

  /// `function` takes a std::error_code or a std::exception_ptr, and must not throw. It runs once,
  /// with no lock held, after the call has ended: on the progress thread, or in a call that polls
  /// or waits.
  template <class Function>
    requires std::invocable<Function&, std::error_code> ||
             std::invocable<Function&, std::exception_ptr>
  void then(Function function) {
    if (!call_ || has_callback_) {
      detail::fail(errc::invalid_argument, {"then: the request is empty, or has a callback"});
    }
    call_->then(std::make_unique<detail::callback_of<Function>>(std::move(function)), call_);
    has_callback_ = true;
  }

 private:
  friend std::optional<std::size_t> wait_any_until(std::span<request> all,
                                                   detail::time_point limit);

  /// Null if `wait_any` has nothing to say of it.
  friend detail::running_call* unreported_call(const request& one) {
    return one.is_reported_ ? nullptr : one.call_.get();
  }

  void swap(request& other) noexcept {
    std::swap(is_reported_, other.is_reported_);
    call_.swap(other.call_);
    std::swap(has_callback_, other.has_callback_);
  }

  void throw_if_failed() const {
    if (call_ && call_->failure()) std::rethrow_exception(call_->failure());
  }

  std::shared_ptr<detail::running_call> call_;
  int exceptions_ = std::uncaught_exceptions();
  bool has_callback_ = false;
  bool is_reported_ = false;
};

/// As `wait_any`, but returns nothing if all are still running at the limit.
inline std::optional<std::size_t> wait_any_until(std::span<request> all, detail::time_point limit) {
  // To go on from the last one is fair, and quick where they end in order.
  thread_local std::size_t last = 0;
  for (std::size_t step = 1; step <= all.size(); ++step) {
    const std::size_t first = (last + step) % all.size();
    detail::running_call* const call = unreported_call(all[first]);
    if (!call) continue;
    const std::optional<std::size_t> ended = call->wait_among(all, first, limit);
    if (ended) all[last = *ended].is_reported_ = true;
    return ended;
  }
  return all.size();
}

inline std::optional<std::size_t> wait_any_for(std::span<request> all,
                                               std::chrono::duration<double> limit) {
  return wait_any_until(all, detail::time_after(limit));
}

/// Returns the index of one that has ended, well or not: its `wait` or `status` tells which. It
/// skips empty requests and those that it has returned before, and returns the size if none is
/// left.
inline std::size_t wait_any(std::span<request> all) {
  return wait_any_until(all, detail::time_point::max()).value_or(all.size());
}

/// As `wait_all`, but returns false if some are still running at the limit.
inline bool wait_all_until(std::span<request> all, detail::time_point limit) {
  std::exception_ptr first;
  for (request& each : all) {
    try {
      if (!each.wait_until(limit)) return false;
    } catch (...) {
      if (!first) first = std::current_exception();
    }
  }
  if (first) std::rethrow_exception(first);
  return true;
}

inline bool wait_all_for(std::span<request> all, std::chrono::duration<double> limit) {
  return wait_all_until(all, detail::time_after(limit));
}

/// Waits until all have ended, and then throws the failure of the first that has one.
inline void wait_all(std::span<request> all) { wait_all_until(all, detail::time_point::max()); }

inline void wait_all(std::span<request> all, std::error_code& code) {
  detail::without_throwing(code, [&] { wait_all(all); });
}

namespace detail {

using optional_deadline = std::optional<time_point>;

class routine {
 public:
  virtual ~routine() = default;
  virtual void run(optional_deadline deadline) = 0;
  virtual request start(optional_deadline deadline) = 0;
};

}  // namespace detail

/// A call that is checked and planned once, and then made often, on the same buffers. One thread at
/// a time may use it.
class prepared_call {
 public:
  explicit prepared_call(std::unique_ptr<detail::routine> routine) : routine_(std::move(routine)) {}

  /// The run before must have ended.
  request start(detail::optional_deadline deadline = {}) { return usable().start(deadline); }

  void run(detail::optional_deadline deadline = {}) { usable().run(deadline); }

  void run(std::error_code& code) {
    detail::without_throwing(code, [&] { run(); });
  }

 private:
  detail::routine& usable() const {
    if (!routine_) detail::fail(errc::closed, {"the prepared call was moved from"});
    return *routine_;
  }

  std::unique_ptr<detail::routine> routine_;
};

}  // namespace coppice
