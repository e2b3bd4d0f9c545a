// Calls that run while the program does something else.
#pragma once

#include <coppice/error.hpp>

#include <chrono>
#include <concepts>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <system_error>
#include <utility>

namespace coppice {
namespace detail {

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
  virtual void wait() = 0;
  virtual void cancel() = 0;
  virtual void then(std::unique_ptr<callback> next, const std::shared_ptr<running_call>& self) = 0;

  /// Its request is gone.
  virtual void release(bool cancelling) = 0;

  /// Once it has ended.
  virtual std::exception_ptr failure() const = 0;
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
  void wait() {
    if (call_) call_->wait();
    throw_if_failed();
  }

  void wait(std::error_code& code) {
    detail::without_throwing(code, [&] { wait(); });
  }

  /// Unless the call has ended, ends it and its communicator, at all ranks, with errc::cancelled.
  /// The buffers are free on return.
  void cancel() {
    if (call_) call_->cancel();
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
  void swap(request& other) noexcept {
    call_.swap(other.call_);
    std::swap(has_callback_, other.has_callback_);
  }

  void throw_if_failed() const {
    if (call_ && call_->failure()) std::rethrow_exception(call_->failure());
  }

  std::shared_ptr<detail::running_call> call_;
  int exceptions_ = std::uncaught_exceptions();
  bool has_callback_ = false;
};

namespace detail {

using optional_deadline = std::optional<std::chrono::steady_clock::time_point>;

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
