// How a group opens, fails and closes. The job closes with the last of its groups.
#pragma once

#include <coppice/detail/job/driver.hpp>
#include <coppice/detail/job/job.hpp>
#include <coppice/detail/job/recovery.hpp>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

/// All but `end` and `drop_handle` are for one who has the job's lock.
class group_life_cycle {
 public:
  virtual ~group_life_cycle() = default;

 protected:
  /// A group goes through these in order, whether or not it has failed.
  enum class state : std::uint8_t {
    open,
    draining,  // close() waits for its calls, and for those that start meanwhile
    leaving,   // it takes no more calls, and takes leave of its peers
    closed,
  };

  group_life_cycle(std::vector<int> members, int rank)
      : group_{.members = std::move(members), .rank = rank} {}

  engine& core() const { return driver_->core(); }
  const engine_context& context() const { return core().context(); }

  void check_open(std::string_view name) const {
    if (state_ < state::leaving) return;
    if (group_.failure) throw context().error_of(name, *group_.failure);
    fail(errc::closed, {name, ": the communicator is closed"});
  }

  void open(std::shared_ptr<job> whole, std::uint64_t id) {
    job_ = std::move(whole);
    driver_ = job_->runner.get();
    group_.id = id;
    core().add_group(group_);
    ++job_->open_groups;
    state_ = state::open;
  }

  /// Waits until a failure, if there is one, may be heard of, and returns it.
  std::exception_ptr settle(std::string_view name) {
    ticket empty{name};
    driver_->start(empty, {}, group_, instant::max());
    driver_->wait([&] { return empty.unfinished == 0; });
    return empty.thrown;
  }

  void cancel(const char* deed) {
    core().groups().raise(group_, context().blame(errc::cancelled, context().rank, {deed}));
    static_cast<void>(settle({}));
  }

  /// A callback may start a call even now.
  void cancel_if_released() {
    if (!released_ || group_.operations == 0) return;
    core().groups().raise(group_, context().blame(errc::cancelled, context().rank,
                                                  {"destroyed its communicator in mid-call"}));
  }

  void end(bool cancelling) {
    const driver::access held(*driver_);
    // The first to close may be waiting for this very callback.
    const bool in_callback = callback_queue::is_in_callback();
    if (state_ != state::open) {
      if (in_callback) return;
      const auto over = [&] { return state_ == state::closed && group_.callbacks == 0; };
      if (!over()) driver_->wait(over);
      return driver_->join_dismissed_thread();
    }
    state_ = state::draining;
    released_ = cancelling;
    cancel_if_released();
    driver_->wait([&] {
      return group_.operations == 0 && !recovery_.is_under_way() &&
             (in_callback || group_.callbacks == 0);
    });
    state_ = state::leaving;
    const bool last = --job_->open_groups == 0;
    std::exception_ptr trouble;
    try {
      trouble = take_leave(cancelling, last);
    } catch (...) {
      trouble = std::current_exception();
    }
    if (last) core().stop(!group_.failure);
    if (last) job_->way_in.reset();
    driver_->end_step(group_);
    core().remove_group(group_);
    state_ = state::closed;
    driver_->announce();
    if (last) driver_->poll_in_turn();
    if (trouble) std::rethrow_exception(trouble);
  }

  /// For one more communicator of this group.
  std::uint64_t add_handle() { return handles_.emplace_back(++last_handle_); }

  /// See backend::leave_to_others. A callback may destroy `has_left`, but drops its handle first.
  bool drop_handle(std::uint64_t handle, ending how, std::atomic<bool>& has_left) {
    const driver::access held(*driver_);
    try {
      if (how != ending::merged) end_requests(handle, how == ending::destroyed);
    } catch (...) {
      if (how == ending::closed) throw;
    }
    if (!is_one_of_several(handle)) return handle != handles_.front();
    std::erase(handles_, handle);
    has_left = true;
    return true;
  }

  std::shared_ptr<job> job_;
  driver* driver_ = nullptr;
  state state_ = state::closed;
  group group_;
  recovery recovery_;

 private:
  /// Returns what kept it from being written.
  virtual std::exception_ptr write_trace() = 0;

  bool is_one_of_several(std::uint64_t handle) const {
    return handles_.size() > 1 && std::ranges::binary_search(handles_, handle);
  }

  std::vector<std::shared_ptr<ticket>> requests_of(std::uint64_t handle) const {
    std::vector<std::shared_ptr<ticket>> found;
    for (const operation* op : core().operations_of(group_)) {
      const ticket& call = *static_cast<const ticket*>(op->owner);
      if (call.itself && call.handle == handle) found.push_back(call.itself);
    }
    return found;
  }

  /// As `end` does for the last communicator, so that the buffers are free either way.
  void end_requests(std::uint64_t handle, bool cancelling) {
    const bool in_callback = callback_queue::is_in_callback();
    const auto is_settled = [&] {
      return (in_callback || group_.callbacks == 0) && (!group_.failure || group_.operations == 0);
    };
    while (is_one_of_several(handle)) {
      const std::vector<std::shared_ptr<ticket>> pending = requests_of(handle);
      if (pending.empty() && is_settled()) return;
      if (cancelling && !pending.empty()) cancel("destroyed its communicator in mid-call");
      for (const auto& call : pending) driver_->wait([&] { return call->unfinished == 0; });
      driver_->wait(is_settled);
    }
  }

  /// Returns what the user has yet to hear of.
  std::exception_ptr take_leave(bool silently, bool last) {
    departures& leaving = core().leaving();
    const bool known = group_.reported;
    core().set_time(driver_->now());
    leaving.leave(group_, !silently && !last);
    driver_->wait([&] { return leaving.has_left(group_); });
    std::exception_ptr trouble = last ? say_goodbye() : nullptr;
    leaving.check_accounts(group_);
    std::exception_ptr failed = settle("close");
    if (failed && !known) {
      if (silently && group_.failure && group_.failure->code == errc::mismatch)
        leaving.keep_unreported(group_.id, *group_.failure);
      return failed;
    }
    if (const fault* const earlier = leaving.unreported(); last && earlier)
      return std::make_exception_ptr(context().error_of("close", *earlier));
    return trouble;
  }

  /// Returns what kept the trace from being written.
  std::exception_ptr say_goodbye() {
    driver_->use_progress_thread(false);
    std::exception_ptr trouble = job_->recorder ? write_trace() : nullptr;
    const bool failed = group_.failure.has_value();
    core().set_time(driver_->now());
    core().begin_closing();
    driver_->wait([&] { return core().has_closed() || (group_.failure && !failed); });
    return trouble;
  }

  std::vector<std::uint64_t> handles_{0};  // of its communicators, in rising order
  std::uint64_t last_handle_ = 0;
  bool released_ = false;  // its communicator is gone
};

}  // namespace coppice::detail
