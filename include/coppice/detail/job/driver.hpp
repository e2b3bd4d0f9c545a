// Starts a job's calls in its engine, and keeps the job's own thread.
#pragma once

#include <coppice/detail/job/pump.hpp>

#include <atomic>
#include <chrono>
#include <memory>
#include <span>
#include <thread>
#include <utility>
#include <vector>

namespace coppice::detail {

class driver final : public pump, public std::enable_shared_from_this<driver> {
 public:
  /// A forked child never destroys it, since its connections and threads are the parent's.
  static std::shared_ptr<driver> make(int rank, const network& net, const engine_settings& settings,
                                      std::unique_ptr<transport_set> pipes) {
    return {new driver(rank, net, settings, std::move(pipes)), [](driver* doomed) {
              static std::atomic<driver*> inherited = nullptr;  // for leak checkers to find
              if (!doomed->is_inherited()) return delete doomed;
              doomed->next_inherited_ = inherited.exchange(doomed);
            }};
  }

  // The rest is for one who has the lock.

  /// With no parts, the ticket still shows a failure of the group. If this throws, nothing has
  /// begun.
  void start(ticket& call, std::span<const ready_call> parts, group& among, instant deadline,
             bool blocking = false) {
    const ready_call nothing;
    if (parts.empty()) parts = {&nothing, 1};
    reserved_.clear();
    reserved_.reserve(parts.size());
    try {
      for (const ready_call& part : parts) reserved_.push_back(&engine_.reserve(part, among));
    } catch (...) {
      for (operation* op : reserved_) engine_.give_back(*op);
      throw;
    }
    call.last_part = reserved_.back();
    note_thread();
    launch(call, among, [&] {
      for (operation* op : reserved_) {
        op->blocking = blocking;
        engine_.start(*op, &call, deadline);
      }
    });
  }

  /// Of a call that the short path has begun, so that there is no way back. One that it has
  /// completed still shows a failure of the group.
  void take_over(ticket& call, group& among, instant deadline, bool blocking) {
    launch(call, among, [&] {
      const short_path& path = engine_.shortcuts();
      if (path.is_complete())
        return engine_.start(engine_.reserve({}, among), &call, instant::max());
      operation& op = engine_.reserve(path.so_far().call, among);
      op.blocking = blocking;
      engine_.take_over(op, &call, deadline);
    });
  }

  /// Whether nothing will use the engine before the lock is next taken.
  bool is_unattended() const {
    return waiting_ == 0 && !working_ && !asleep_ && !armed_ && !thread_.joinable() &&
           steps_.empty() && due_.empty();
  }

  /// Another rank may leave its step before it makes a call in one of the step's other groups.
  void begin_step(group& among) { steps_.emplace_back(std::this_thread::get_id(), &among); }

  void tie_to_steps(group& used) {
    for (const auto& [thread, stepping] : steps_) {
      if (thread == std::this_thread::get_id() && stepping != &used)
        engine_.groups().tie(used, *stepping);
    }
  }

  void end_step(group& among) {
    std::erase_if(steps_, [&](const auto& each) { return each.second == &among; });
    among.dependents.clear();
  }

  bool has_progress_thread() const { return thread_.joinable() && !only_answers_; }

  /// Returns whether it was on.
  bool use_progress_thread(bool on) {
    const bool was_on = has_progress_thread();
    if (std::exchange(only_answers_, false)) changed_.notify_all();
    if (thread_.joinable() == on) return was_on;
    if (on) {
      thread_ = waiter_for(sleeper_).spawn([self = shared_from_this()] { self->serve(); });
      return false;
    }
    if (dismissed_.joinable()) dismissed_.detach();
    dismissed_ = std::move(thread_);
    changed_.notify_all();
    recalled_.notify_all();
    join_dismissed_thread();
    return was_on;
  }

  /// Returns what the job that this one has grown into is to `share_waiters` with.
  shared_count outgrow() {
    if (!kin_waiting_) kin_waiting_ = std::make_shared<std::atomic<int>>(0);
    is_outgrown_ = true;
    changed_.notify_all();
    return kin_waiting_;
  }

  void share_waiters(shared_count waiters) { kin_waiting_ = std::move(waiters); }

  /// Peers that close a job wait for an answer, while this rank may be waiting for them in another.
  /// So a thread answers for a job that is outgrown, and for a grown one while the program waits in
  /// its kin. Unlike a progress thread, it runs none of the program's callbacks or operators.
  void keep_answering() {
    if (thread_.joinable() || !kin_waiting_) return;
    use_progress_thread(true);
    only_answers_ = true;
  }

  /// One that was dismissed by its own callback is left for a later caller.
  void join_dismissed_thread() {
    if (!dismissed_.joinable() || dismissed_.get_id() == std::this_thread::get_id()) return;
    std::thread ending = std::move(dismissed_);
    const unlocked for_now(*this);
    ending.join();
  }

  ~driver() override {
    if (dismissed_.joinable()) dismissed_.detach();
  }

 private:
  driver(int rank, const network& net, const engine_settings& settings,
         std::unique_ptr<transport_set> pipes)
      : pump(rank, net, settings, std::move(pipes)) {}

  template <class Begin>
  void launch(ticket& call, group& among, Begin begin) {
    engine_.set_time(now());
    const std::size_t before = among.operations;
    guarded([&] {
      tie_to_steps(among);
      return begin(), true;
    });
    call.unfinished = among.operations - before;
    if (call.unfinished == 0) note_failure(call, among);
  }

  void serve() {
    const access held(*this);
    const auto dismissed = [this, me = std::this_thread::get_id()] {
      return thread_.get_id() != me;
    };
    while (only_answers_ && !dismissed()) {
      if ((is_outgrown_ || *kin_waiting_ > 0) && !working_ && !asleep_ && engine_.is_idle()) {
        work(now());
        rouse();
      }
      if (kin_waiting_.use_count() == 1) {
        changed_.wait(lock_);
      } else {
        changed_.wait_for(lock_, std::chrono::milliseconds(50));
      }
    }
    while (!dismissed()) {
      auto is_off = [&] { return dismissed() || relieved_until_ != instant{}; };
      // Spinning would take the program's processor.
      work_until(condition::of(is_off), false);
      while (!dismissed() && now() < relieved_until_)
        recalled_.wait_until(lock_, instant(relieved_until_));
      relieved_until_ = {};
    }
  }

  std::vector<operation*> reserved_;
  std::vector<std::pair<std::thread::id, group*>> steps_;  // that are under way
  driver* next_inherited_ = nullptr;
  std::thread thread_;
  std::thread dismissed_;
  bool only_answers_ = false;  // of `thread_`
  bool is_outgrown_ = false;
};

}  // namespace coppice::detail
