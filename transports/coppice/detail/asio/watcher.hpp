// Drives a job from an Asio execution context, for as long as a call is awaited there.
#pragma once

#include <coppice/detail/call/backend.hpp>

#include <coppice/detail/io/before_asio.hpp>

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/system_executor.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <memory>
#include <mutex>
#include <system_error>

namespace coppice::detail {

class asio_watcher : public std::enable_shared_from_this<asio_watcher> {
 public:
  asio_watcher(const boost::asio::any_io_executor& executor, std::shared_ptr<event_source> job)
      : job_(std::move(job)), readable_(executor), timer_(executor) {
    // Asio closes what it is given.
    const int copy = ::fcntl(job_->descriptor(), F_DUPFD_CLOEXEC, 0);
    boost::system::error_code refusal(copy < 0 ? errno : 0, boost::system::system_category());
    if (!refusal) readable_.assign(copy, refusal);  // NOLINT(*-unused-return-value)
    if (!refusal) return;
    if (copy >= 0) ::close(copy);
    fail(errc::system, {"Asio cannot watch the job: ", refusal.message()});
  }

  /// Has the context poll the job soon.
  void wake() {
    const std::scoped_lock held(mutex_);
    if (readable_.is_open() && !std::exchange(woken_, true)) turn_at(clock::time_point::min());
  }

  /// Afterwards the context has no work of this watcher's.
  void stop() {
    const std::scoped_lock held(mutex_);
    boost::system::error_code ignored;
    readable_.close(ignored);  // NOLINT(*-unused-return-value)
    timer_.cancel();
  }

 private:
  using clock = std::chrono::steady_clock;

  /// A job has one alarm, so another loop that watches it may take a signal and then go away.
  static constexpr std::chrono::milliseconds longest_sleep{50};

  /// Runs on the thread that saw the event, and not in the strand of whoever made the watcher.
  auto next_turn(bool for_descriptor) {
    return boost::asio::bind_executor(
        boost::asio::system_executor(),
        [self = shared_from_this(), for_descriptor](const boost::system::error_code& code) {
          if (code != boost::asio::error::operation_aborted) self->turn(for_descriptor);
        });
  }

  void turn_at(clock::time_point when) {
    timer_.expires_at(when);
    timer_.async_wait(next_turn(false));
  }

  void turn(bool for_descriptor) {
    job_->poll();
    const std::scoped_lock held(mutex_);
    watching_ = watching_ && !for_descriptor;
    if (!readable_.is_open()) return;
    woken_ = !job_->arm();
    if (woken_) return turn_at(clock::time_point::min());  // after the handlers that are ready
    turn_at(std::min(job_->next_deadline(), clock::now() + longest_sleep));
    if (std::exchange(watching_, true)) return;
    readable_.async_wait(boost::asio::posix::descriptor_base::wait_read, next_turn(true));
  }

  std::shared_ptr<event_source> job_;
  std::mutex mutex_;  // guards all below
  boost::asio::posix::stream_descriptor readable_;
  boost::asio::steady_timer timer_;
  bool watching_ = false;
  bool woken_ = false;
};

}  // namespace coppice::detail
