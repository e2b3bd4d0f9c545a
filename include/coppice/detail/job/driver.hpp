// Runs a job's engine in real time, on whichever threads come by. Of those that wait, one works or
// sleeps on the pipes, and the others sleep until it has news.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/engine/engine.hpp>
#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/job/job_lock.hpp>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <exception>
#include <memory>
#include <span>
#include <string_view>
#include <thread>
#include <utility>

namespace coppice::detail {

/// One call of the user's, which is one or more of the engine's operations.
struct ticket {
  std::string_view name{};
  std::size_t unfinished = 0;
  std::exception_ptr thrown{};
  std::error_code code{};
  std::unique_ptr<callback> next{};
  std::thread::id calling{};         // the thread that is in the callback
  std::shared_ptr<ticket> itself{};  // of a request, until it has ended
  std::shared_ptr<ticket> behind{};  // in the queue of callbacks
};

class driver final : public event_source, public std::enable_shared_from_this<driver> {
 public:
  /// Holds the lock. Those who sleep are then woken, since their plans may be out of date.
  class turn {
   public:
    explicit turn(driver& job) : job_(job) { job.lock_.lock(); }
    turn(const turn&) = delete;
    turn& operator=(const turn&) = delete;

    ~turn() {
      if (job_.asleep_ || job_.armed_) job_.rouse();
      job_.lock_.unlock();
    }

   private:
    driver& job_;
  };

  /// Lets go of the lock for a while.
  class pause {
   public:
    explicit pause(driver& job) : job_(job) {
      job.rouse();
      job.lock_.unlock();
    }

    pause(const pause&) = delete;
    pause& operator=(const pause&) = delete;
    ~pause() { job_.lock_.lock(); }

   private:
    driver& job_;
  };

  using glance = std::scoped_lock<job_lock>;  // for one who changes nothing

  driver(int rank, const network& net, const engine_settings& settings,
         std::unique_ptr<transport_set> pipes)
      : pipes_(std::move(pipes)), lock_(*pipes_), engine_(rank, net, settings, *pipes_) {}

  job_lock& lock() { return lock_; }

  void poll() override {
    const glance held(lock_);
    poll_in_turn();
  }

  int descriptor() override {
    const glance held(lock_);
    return waiter_for(loop_).descriptor();
  }

  bool arm() override {
    const glance held(lock_);
    waiter_for(loop_).hush();
    armed_ = false;
    armed_until_ = instant::max();
    if (!working_ && !asleep_ && !engine_.is_shut_down()) {
      if (advance(clock::now())) return false;
      armed_until_ = engine_.next_deadline();
      if (guarded([&] { return !pipes_->arm(armed_until_); })) return false;
    }
    return armed_ = has_no_news();
  }

  instant next_deadline() override {
    const glance held(lock_);
    return armed_ ? armed_until_ : engine_.next_deadline();
  }

  // The rest is for one who has the lock.

  engine& core() { return engine_; }
  instant last_poll() const { return last_poll_; }
  transport_set& pipes() { return *pipes_; }
  std::span<std::byte, 2> token() { return token_; }

  error error_of(std::string_view name, const fault& what) {
    return {what.code, concat({name, ": ", what.cause}), engine_.state().launch_rank(what.rank)};
  }

  /// With no calls, the ticket still shows a failure of the group.
  void start(ticket& call, std::span<const ready_call> parts, group& among, instant deadline) {
    note_thread();
    const instant now = clock::now();
    const commission whose{&among, &call, deadline};
    if (parts.empty()) {
      engine_.start_empty(whose, now);
      ++call.unfinished;
    }
    for (const ready_call& part : parts) {
      const std::size_t before = among.operations;
      try {
        engine_.start(part, whose, now);
        ++call.unfinished;
      } catch (...) {
        call.unfinished += among.operations - before;
        if (call.unfinished == 0) throw;
        call.thrown = std::current_exception();
        return engine_.groups().abandon(among);
      }
    }
  }

  /// Of a call that the short path has begun, so that there is no way back.
  void take_over(ticket& call, group& among, instant deadline) {
    const std::size_t before = among.operations;
    guarded([&] { return engine_.take_over({&among, &call, deadline}, clock::now()), true; });
    call.unfinished = among.operations - before;
    if (call.unfinished == 0) start(call, {}, among, deadline);
  }

  /// Sends what a new request can, without waiting for a thread to wake.
  void nudge() {
    if (!working_) advance(clock::now());
  }

  /// Returns once `done()` holds.
  template <class Done>
  void wait(Done done) {
    note_thread();
    ++waiting_;
    work_until([](void* self) { return (*static_cast<Done*>(self))(); }, &done,
               engine_.state().settings.spin);
    --waiting_;
  }

  void poll_in_turn() {
    constexpr int most_rounds = 64;
    if (!working_ && !asleep_) {
      for (int round = 0; round < most_rounds; ++round) {
        const instant now = clock::now();
        const bool happened = poll_pipes(now);
        if (!advance(now) && !happened) break;
      }
      rouse();
    }
    run_callbacks();
  }

  void queue_callback(std::shared_ptr<ticket> ended) {
    enqueue(std::move(ended));
    rouse();
    if (engine_.is_shut_down()) run_callbacks();  // nobody may come by again
  }

  /// Returns whether it was on.
  bool use_progress_thread(bool on) {
    if (thread_.joinable() == on) return on;
    if (on) {
      thread_ = waiter_for(sleeper_).spawn([self = shared_from_this()] { self->serve(); });
      return false;
    }
    std::thread ending = std::move(thread_);
    changed_.notify_all();
    const pause unlocked(*this);
    ending.get_id() == std::this_thread::get_id() ? ending.detach() : ending.join();
    return true;
  }

 private:
  waiter& waiter_for(std::unique_ptr<waiter>& kept) {
    if (!kept) kept = pipes_->make_waiter();
    return *kept;
  }

  void rouse() {
    if (asleep_ && !std::exchange(rung_, true)) sleeper_->ring();
    if (std::exchange(armed_, false)) loop_->ring();
  }

  /// A request may have ended since the loop last looked at it.
  bool has_no_news() { return !std::exchange(news_, false) && due_ == 0; }

  void note_thread() {
    const std::thread::id me = std::this_thread::get_id();
    several_users_ |= std::exchange(user_, me) != me && std::exchange(used_, true);
  }

  void serve() {
    const turn held(*this);
    const auto dismissed = [](void* self) {
      return static_cast<driver*>(self)->thread_.get_id() != std::this_thread::get_id();
    };
    work_until(dismissed, this, duration{0});  // spinning would take the program's processor
  }

  void work_until(bool (*done)(void*), void* argument, duration spin) {
    instant now = clock::now();
    if (!working_ && now - last_poll_ >= longest_neglect) poll_pipes(now);
    for (instant busy_at = now;; now = clock::now()) {
      bool more = !working_ && advance(now);
      more |= run_callbacks();
      if (done(argument)) break;
      if (more) busy_at = now;
      if (!working_ && (more || now - busy_at < spin)) {
        if (poll_pipes(now)) busy_at = now;
        working_ = true;
        lock_.give_way();
        working_ = false;
      } else if (working_ || asleep_ || engine_.is_shut_down()) {
        follow();
      } else {
        sleep();
        busy_at = last_poll_;
      }
    }
    if (followers_ > 0 && !working_ && !asleep_) changed_.notify_all();
  }

  void follow() {
    if (!working_ && asleep_) rouse();
    ++followers_;
    changed_.wait(lock_);
    --followers_;
  }

  void sleep() {
    instant until = engine_.next_deadline();
    if (!lock_.is_shared() && !sleeper_) {
      guarded([&] { return pipes_->wait(until), true; });
      last_poll_ = clock::now();
      return;
    }
    // Waking for each packet of a wide-area transfer would take a tenth of the program's processor.
    const duration leisure = waiting_ == 0 && streaming_ ? engine_.leisure() : duration{0};
    const bool dozes = leisure >= std::chrono::microseconds(200);
    if (!guarded([&] { return waiter_for(sleeper_), !dozes && !pipes_->arm(until); })) {
      asleep_ = true;
      lock_.unlock();
      dozes ? sleeper_->doze(std::min(until, clock::now() + leisure)) : sleeper_->sleep(until);
      lock_.lock();
      asleep_ = false;
      if (std::exchange(rung_, false)) sleeper_->hush();
    }
    streaming_ = poll_pipes(clock::now());
  }

  bool poll_pipes(instant now) {
    last_poll_ = now;
    return !engine_.is_shut_down() && guarded([&] { return pipes_->poll(); });
  }

  bool advance(instant now) {
    engine_.state().blocked = waiting_ > 0 && !several_users_;
    const bool shrinking = !engine_.shrinking().idle() || engine_.state().closing;
    const bool more =
        guarded([&] { return engine_.advance(now, [&](const operation& op) { ended(op); }); });
    if (shrinking && followers_ > 0) changed_.notify_all();
    return more;
  }

  /// After an exception the engine may be anywhere, so the rank leaves the job.
  template <class Work>
  bool guarded(Work work) {
    try {
      return work();
    } catch (const std::exception& why) {
      engine_state& state = engine_.state();
      engine_.shut_down(false);
      state.expel(state.blame(errc::system, state.rank, {"could not go on: ", why.what()}));
      return true;
    }
  }

  void ended(const operation& op) {
    ticket& call = *static_cast<ticket*>(op.owner);
    if (const std::optional<fault>& what = op.among->failure; op.failed && what) {
      op.among->reported = true;
      call.code = what->code;
      if (op.thrown) call.thrown = op.thrown;
      if (!call.thrown) call.thrown = std::make_exception_ptr(error_of(call.name, *what));
    }
    if (--call.unfinished > 0) return;
    if (followers_ > 0) changed_.notify_all();
    if (asleep_) rouse();
    if (!call.itself) return;
    news_ = true;
    if (std::exchange(armed_, false)) loop_->ring();
    std::shared_ptr<ticket> last = std::move(call.itself);
    if (call.next) enqueue(std::move(last));
  }

  void enqueue(std::shared_ptr<ticket> call) {
    std::shared_ptr<ticket>& end = first_due_ ? last_due_->behind : first_due_;
    end = std::move(call);
    last_due_ = end.get();
    ++due_;
  }

  /// Only those that are due now, since they may bring on others for ever. Returns whether any ran.
  bool run_callbacks() {
    if (due_ == 0) return false;
    for (std::size_t count = due_; count > 0 && due_ > 0; --count) {
      --due_;
      const std::shared_ptr<ticket> call = std::move(first_due_);
      first_due_ = std::move(call->behind);
      std::unique_ptr<callback> next = std::move(call->next);
      call->calling = std::this_thread::get_id();
      if (followers_ > 0) changed_.notify_all();  // one of them is to take over the pipes
      {
        const pause unlocked(*this);
        next->call(call->code, call->thrown);
        next.reset();
      }
      call->calling = {};
      if (followers_ > 0) changed_.notify_all();
      rouse();
    }
    return true;
  }

  std::unique_ptr<transport_set> pipes_;
  job_lock lock_;
  engine engine_;
  instant last_poll_{};
  std::array<std::byte, 2> token_{};  // every barrier's input and output

  std::condition_variable_any changed_;
  std::unique_ptr<waiter> sleeper_;
  std::thread thread_;
  int waiting_ = 0;  // the user's threads
  int followers_ = 0;
  bool working_ = false;  // a thread has let go of the lock only to give way
  bool asleep_ = false;
  bool rung_ = false;
  bool streaming_ = false;  // something came during the last sleep
  std::thread::id user_;
  bool used_ = false;
  bool several_users_ = false;

  std::unique_ptr<waiter> loop_;
  instant armed_until_ = instant::max();
  bool armed_ = false;
  bool news_ = false;

  std::shared_ptr<ticket> first_due_;
  ticket* last_due_ = nullptr;
  std::size_t due_ = 0;
};

}  // namespace coppice::detail
