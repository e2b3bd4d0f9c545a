// Runs a job's engine, on whichever threads come by. Of those that wait, one works or sleeps on the
// pipes, and the others sleep until it has news.
#pragma once

#include <coppice/detail/base/fork.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/engine/engine.hpp>
#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/job/callback_queue.hpp>
#include <coppice/detail/job/job_lock.hpp>
#include <coppice/detail/job/ticket.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace coppice::detail {

class pump : public event_source {
 public:
  /// Holds the lock. Those who sleep are then woken, since their plans may be out of date.
  using access = std::unique_lock<pump>;

  /// Holds it for one who changes nothing.
  using inspection = std::scoped_lock<job_lock>;

  using shared_count = std::shared_ptr<std::atomic<int>>;

  /// Lets go of the lock for a while.
  class unlocked {
   public:
    explicit unlocked(pump& job) : job_(job) { job.unlock(); }
    unlocked(const unlocked&) = delete;
    unlocked& operator=(const unlocked&) = delete;
    ~unlocked() { job_.lock_.lock(); }

   private:
    pump& job_;
  };

  bool is_inherited() const {
    return generation_ != fork_generation.load(std::memory_order_relaxed);
  }

  /// Comes before any lock, which a thread that the child does not have may hold.
  void check_process() const {
    if (is_inherited())
      fail(errc::closed, {"the communicator belongs to the process that this one was forked from"});
  }

  job_lock& mutex() {
    check_process();
    return lock_;
  }

  void lock() { mutex().lock(); }

  void unlock() {
    if (asleep_ || armed_) rouse();
    lock_.unlock();
  }

  void poll() override {
    const inspection held(mutex());
    poll_in_turn();
  }

  int descriptor() override {
    const inspection held(mutex());
    return waiter_for(loop_).descriptor();
  }

  bool arm() override {
    const inspection held(mutex());
    waiter_for(loop_).hush();
    armed_ = false;
    armed_until_ = instant::max();
    if (!working_ && !asleep_ && !engine_.is_stopped()) {
      if (advance(now())) return false;
      armed_until_ = engine_.next_deadline();
      if (guarded([&] { return !pipes_->arm(armed_until_); })) return false;
      engine_.listen_until(armed_until_);
    }
    return armed_ = has_no_news();
  }

  instant next_deadline() override {
    const inspection held(mutex());
    return armed_ ? armed_until_ : engine_.next_deadline();
  }

  void stand_in(const std::atomic<bool>& done, duration longest, duration spell) override {
    const access held(*this);
    const instant time = now();
    relieved_until_ = time + spell;
    if (spell <= duration{0}) recalled_.notify_all();
    auto is_done = [&] { return done.load(); };
    if (longest > duration{0}) work_until(condition::of(is_done, time + longest), false);
  }

  // The rest is for one who has the lock.

  engine& core() { return engine_; }
  transport_set& pipes() { return *pipes_; }
  instant now() const { return pipes_->now(); }
  instant last_poll() const { return last_poll_; }
  std::uint64_t endings() const { return endings_; }  // of calls and of callbacks
  bool is_idle() const { return engine_.is_idle() && due_.empty(); }

  /// After an exception the engine may be anywhere, so the rank leaves the job.
  template <class Work>
  bool guarded(Work work) {
    try {
      return work();
    } catch (const std::exception& why) {
      const engine_context& context = engine_.context();
      engine_.stop(false);
      engine_.groups().expel(
          context.blame(errc::system, context.rank, {"could not go on: ", why.what()}));
      return true;
    }
  }

  void finish(ticket& call) {
    call.unfinished = 0;
    ++endings_;
    if (asleep_) rouse();
    if (!call.itself) return;
    news_ = true;
    if (std::exchange(armed_, false)) loop_->ring();
    std::shared_ptr<ticket> last = std::move(call.itself);
    if (call.next) due_.push(std::move(last));
  }

  void note_thread() {
    const std::thread::id me = std::this_thread::get_id();
    const std::thread::id last = std::exchange(user_, me);
    several_users_ |= last != me && last != std::thread::id{};
  }

  /// Sends what a new request can, without waiting for a thread to wake. A rank that does nothing
  /// but start calls must hear its peers too.
  void nudge() {
    if (working_) return;
    const instant time = now();
    if (!asleep_ && time - last_poll_ >= longest_neglect) return work(time);
    advance(time);
  }

  /// Returns once `done()` holds, or at the limit. Any thread that has the lock may ask it.
  template <class Done>
  void wait(Done done, instant limit = instant::max()) {
    const int timed = limit == instant::max() ? 0 : 1;
    note_thread();
    std::atomic<int>* const among_kin = kin_waiting_.get();
    if (among_kin) ++*among_kin;
    ++waiting_;
    timed_waits_ += timed;
    work_until(condition::of(done, limit), true);
    timed_waits_ -= timed;
    --waiting_;
    if (among_kin) --*among_kin;
  }

  /// Something that threads may wait for has changed outside the engine.
  void announce() { changed_.notify_all(); }

  void poll_in_turn() {
    if (!working_ && !asleep_) {
      work(now());
      rouse();
    }
    run_callbacks();
  }

  void queue_callback(std::shared_ptr<ticket> ended) {
    due_.push(std::move(ended));
    rouse();
    if (engine_.is_stopped()) run_callbacks();  // nobody may come by again
  }

 protected:
  struct condition {
    bool (*holds)(void*);
    void* argument;
    instant limit = instant::max();

    template <class Done>
    static condition of(Done& done, instant limit = instant::max()) {
      return {[](void* self) { return (*static_cast<Done*>(self))(); }, &done, limit};
    }

    bool operator()() const { return holds(argument); }
  };

  pump(int rank, const network& net, const engine_settings& settings,
       std::unique_ptr<transport_set> pipes)
      : pipes_(std::move(pipes)), lock_(*pipes_), engine_(rank, net, settings, *pipes_) {
    followers_.reserve(8);
  }

  waiter& waiter_for(std::unique_ptr<waiter>& kept) {
    if (!kept) kept = pipes_->make_waiter();
    return *kept;
  }

  void rouse() {
    if (asleep_ && !std::exchange(rung_, true)) sleeper_->ring();
    if (std::exchange(armed_, false)) loop_->ring();
  }

  /// A request may have ended since the loop last looked at it.
  bool has_no_news() { return !std::exchange(news_, false) && due_.empty(); }

  /// Does what can be done now, within bounds.
  void work(instant time) {
    constexpr int most_rounds = 64;
    for (int round = 0; round < most_rounds; ++round, time = now()) {
      const bool happened = poll_pipes(time);
      if (!advance(time) && !happened) break;
    }
  }

  void work_until(const condition& done, bool may_linger) {
    instant time = now();
    if (!working_ && time - last_poll_ >= longest_neglect) poll_pipes(time);
    bool has_heard = true;
    for (instant busy_at = time;; time = now()) {
      bool more = !working_ && advance(time);
      more |= run_callbacks();
      if (done() || time >= done.limit) break;
      // A poll that found work may have left some, which is not to wait for another turn.
      more |= std::exchange(has_heard, false) && engine_.idling().takes_turns();
      if (more) busy_at = time;
      if (!working_ && (more || (may_linger && engine_.idling().lingers(time, time - busy_at)))) {
        has_heard = poll_pipes(time);
        if (has_heard) busy_at = time;
        give_way();
      } else if (working_ || asleep_ || engine_.is_stopped()) {
        follow(done);
      } else {
        sleep(done.limit);
        busy_at = last_poll_;
        give_way();  // a transport that refuses to sleep must not keep other threads out
      }
    }
    if (!followers_.empty() && !working_ && !asleep_) changed_.notify_all();
  }

  void give_way() {
    working_ = true;
    lock_.give_way();
    working_ = false;
  }

  void follow(const condition& done) {
    if (!working_ && asleep_) rouse();
    followers_.push_back(&done);
    if (done.limit == instant::max()) {
      changed_.wait(lock_);
    } else {
      changed_.wait_until(lock_, done.limit);
    }
    std::erase(followers_, &done);
  }

  void sleep(instant limit) {
    instant until = std::min(engine_.next_deadline(), limit);
    engine_.listen_until(until);
    if (!lock_.is_shared() && !sleeper_) {
      guarded([&] { return pipes_->wait(until), true; });
      last_poll_ = now();
      return;
    }
    // Waking for each packet of a wide-area transfer would take a tenth of the program's processor.
    const duration slack = waiting_ == 0 && streaming_ ? engine_.read_slack() : duration{0};
    const bool dozes = slack >= std::chrono::microseconds(200);
    if (!guarded([&] { return waiter_for(sleeper_), !dozes && !pipes_->arm(until); })) {
      asleep_ = true;
      const instant doze_until = std::min(until, now() + slack);
      lock_.unlock();
      dozes ? sleeper_->doze(doze_until) : sleeper_->sleep(until);
      lock_.lock();
      asleep_ = false;
      if (std::exchange(rung_, false)) sleeper_->hush();
    }
    streaming_ = poll_pipes(now());
  }

  bool poll_pipes(instant time) {
    last_poll_ = time;
    return !engine_.is_stopped() && guarded([&] { return pipes_->poll(); });
  }

  bool advance(instant time) {
    const bool blocked = waiting_ > 0 && timed_waits_ == 0 && !several_users_;
    const bool more = guarded(
        [&] { return engine_.advance(time, blocked, [&](const operation& op) { ended(op); }); });
    if (std::any_of(followers_.begin(), followers_.end(), [](auto* done) { return (*done)(); }))
      changed_.notify_all();
    return more;
  }

  void note_failure(ticket& call, group& among) {
    if (!among.failure) return;
    among.reported = true;
    call.code = among.failure->code;
    if (std::exchange(call.dismissed, false) || !call.thrown)
      call.thrown = std::make_exception_ptr(engine_.context().error_of(call.name, *among.failure));
  }

  void note_dismissal(ticket& call, const fault& why) {
    call.dismissed = true;
    call.code = why.code;
    call.thrown = std::make_exception_ptr(engine_.context().error_of(call.name, why));
  }

  void ended(const operation& op) {
    ticket& call = *static_cast<ticket*>(op.owner);
    if (call.last_part == &op) call.last_part = nullptr;
    if (op.failed && op.thrown) call.thrown = op.thrown;
    if (op.failed) note_failure(call, *op.among);
    if (!op.failed && op.dismissal) note_dismissal(call, *op.dismissal);
    if (!op.failed && op.found.rank != any_rank) call.message = op.found;
    if (--call.unfinished == 0) finish(call);
  }

  /// Only those that are due now, since they may bring on others for ever. Returns whether any ran.
  bool run_callbacks() {
    if (due_.empty()) return false;
    for (std::size_t count = due_.size(); count > 0 && !due_.empty(); --count) {
      const std::shared_ptr<ticket> call = due_.pop();
      changed_.notify_all();  // one of the followers is to take over the pipes
      callback_queue::run<unlocked>(*call, *this);
      ++endings_;
      changed_.notify_all();
      rouse();
    }
    return true;
  }

  std::unique_ptr<transport_set> pipes_;
  job_lock lock_;
  engine engine_;
  instant last_poll_{};
  unsigned generation_ = fork_generation.load();

  std::condition_variable_any changed_;
  std::vector<const condition*> followers_;
  std::unique_ptr<waiter> sleeper_;
  shared_count kin_waiting_;  // the user's threads, in the jobs that have grown out of each other
  int waiting_ = 0;           // the user's threads
  int timed_waits_ = 0;       // those of them that will go on in any case
  bool working_ = false;      // a thread has let go of the lock only to give way
  bool asleep_ = false;
  bool rung_ = false;
  instant relieved_until_{};  // the progress thread is, by one who stands in
  std::condition_variable_any recalled_;
  bool streaming_ = false;  // something came during the last sleep
  std::thread::id user_;
  bool several_users_ = false;

  std::unique_ptr<waiter> loop_;
  instant armed_until_ = instant::max();
  bool armed_ = false;
  bool news_ = false;

  callback_queue due_;
  std::uint64_t endings_ = 0;
};

}  // namespace coppice::detail
