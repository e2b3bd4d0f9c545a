// A request that the short path has begun stays there if the next use of the job is to wait for it.
// Any other use first hands it to the engine, as it takes the lock.
#pragma once

#include <coppice/detail/job/driver.hpp>
#include <coppice/detail/job/job_lock.hpp>
#include <coppice/detail/job/ticket.hpp>

#include <exception>
#include <memory>
#include <mutex>
#include <utility>

namespace coppice::detail {

class parking final : job_lock::chore {
 public:
  explicit parking(driver& job) : job_(job), lock_(job.mutex()) {}

  /// For one who has the lock of a job that is unattended.
  void park(std::shared_ptr<ticket> call, instant deadline) {
    job_.note_thread();
    call_ = call.get();
    deadline_ = deadline;
    call_->unfinished = 1;
    call_->itself = std::move(call);
    follow_short_path(false);
  }

  /// For one who is about to wait for a request with no limit, and does not have the lock.
  /// Returns whether it is then `done`.
  template <class Done>
  bool resume(const ticket& call, Done done) {
    job_.mutex().lock_as_it_is();
    const std::scoped_lock held(std::adopt_lock, lock_);
    if (call_ == &call) {
      lock_.leave(nullptr);
      follow_short_path(true);
    }
    return done();
  }

 private:
  void run() override { unpark(); }

  void follow_short_path(bool may_wait) {
    using outcome = short_path::outcome;
    outcome so_far = outcome::needs_engine;
    job_.guarded(
        [&] { return so_far = job_.core().shortcuts().go_on(job_.last_poll(), may_wait), true; });
    if (so_far == outcome::waiting) return lock_.leave(this);
    if (so_far == outcome::done) return job_.finish(*std::exchange(call_, nullptr));
    unpark();
    job_.nudge();
  }

  /// The engine was idle.
  void unpark() {
    ticket& call = *std::exchange(call_, nullptr);
    try {
      job_.take_over(call, *call.among, deadline_, false);
    } catch (...) {
      call.thrown = std::current_exception();
    }
    if (call.among->operations == 0) job_.finish(call);
  }

  driver& job_;
  job_lock& lock_;
  ticket* call_ = nullptr;
  instant deadline_{};
};

}  // namespace coppice::detail
