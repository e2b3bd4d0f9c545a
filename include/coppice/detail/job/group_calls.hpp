// A group's calls: it plans them for its own ranks, and hands them to the job.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/job/driver.hpp>
#include <coppice/detail/job/group_life_cycle.hpp>
#include <coppice/detail/job/group_plans.hpp>
#include <coppice/detail/job/job.hpp>
#include <coppice/detail/job/message_calls.hpp>
#include <coppice/detail/job/repeated_call.hpp>
#include <coppice/detail/job/started_call.hpp>

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

class group_calls : public backend,
                    public std::enable_shared_from_this<group_calls>,
                    protected group_life_cycle {
 public:
  [[gnu::flatten]] void run(std::span<const invocation> calls, const options& how) final {
    run(calls, how, nullptr);
  }

  received receive(std::span<const invocation> calls, const options& how) override {
    ticket call{name_of_call(calls)};
    const submission made = submit(call, calls, how, nullptr, true);
    await(call);
    return call.message;
  }

  request start(const invocation& made, const options& how) override {
    std::optional<invocation> lasting;
    const auto call = or_refuse({&made, 1}, how, [&] {
      return std::make_shared<started_call>(
          *job_, made.reduction.state ? keep_operator(lasting.emplace(made)) : nullptr);
    });
    return start(call, lasting ? *lasting : made, how, nullptr);
  }

  prepared_call prepare(const invocation& made, const options& how) override {
    check_messages({&made, 1}, how.key, rank(), size());
    auto steps = std::make_unique<prepared_routine>(shared_from_this(), made, how);
    const std::unique_lock planning = lock_plans();
    plans_.refresh(steps->plan, job_->settings, steps->made, how);
    const driver::inspection held(driver_->mutex());
    check_open(name_of(made));
    return prepared_call(std::move(steps));
  }

  void refuse(std::span<const invocation> calls, std::uint32_t key) override {
    const driver::access held(*driver_);
    check_open(name_of_call(calls));
    try {
      std::vector<int> ranks;
      for (const invocation& made : planned_among(calls)) {
        const std::optional<call_channel> channel = channel_of(made, key, rank(), size(), ranks);
        if (channel) core().refuse(group_, channel->id, channel->peer);
        if (job_->settings.checked && group_plans::is_for_all(made))
          core().refuse(group_, check_channel(key), -1);
      }
    } catch (const std::bad_alloc&) {
      core().abandon(group_);
    }
    driver_->nudge();
  }

  void poll() override {
    const std::shared_ptr<group_calls> self =
        shared_from_this();  // a callback may destroy its owner
    const driver::inspection held(driver_->mutex());
    check_open("poll");
    driver_->poll_in_turn();
    if (state_ >= state::leaving || !group_.failure) return;
    if (const std::exception_ptr failed = settle("poll")) std::rethrow_exception(failed);
  }

  void close() override {
    const std::shared_ptr<group_calls> self =
        shared_from_this();  // a callback may destroy its owner
    end(false);
  }

  void release() noexcept override {
    try {
      if (!driver_->is_inherited()) end(true);
    } catch (...) {  // NOLINT(bugprone-empty-catch): close() is there for those who want to know
    }
  }

  bool leave_to_others(std::uint64_t handle, ending how, std::atomic<bool>& has_left) override {
    return !driver_->is_inherited() && drop_handle(handle, how, has_left);
  }

  std::shared_ptr<event_source> events() override { return job_->runner; }

  bool use_progress_thread(bool on) override {
    const driver::access held(*driver_);
    check_open("use_progress_thread");
    const bool was_on = driver_->use_progress_thread(on);
    if (state_ < state::leaving) driver_->keep_answering();
    return was_on;
  }

  void revoke() override {
    if (driver_->is_inherited()) return;  // a stream's destructor calls this
    const driver::access held(*driver_);
    if (state_ < state::leaving) cancel("revoked the communicator");
  }

  std::optional<error> failure() override {
    const driver::inspection held(driver_->mutex());
    if (!group_.failure) return std::nullopt;
    return context().error_of({}, *group_.failure);
  }

  int rank() const override { return group_.rank; }
  int size() const override { return static_cast<int>(group_.members.size()); }
  int job_rank(int rank) const override { return context().launch_rank(member("job_rank", rank)); }
  int job_size() const override { return job_->settings.launch_size; }
  duration timeout() const override { return context().settings.timeout; }

  void use_network(network net) override {
    const std::unique_lock planning = lock_plans();
    const driver::access held(*driver_);
    check_open("use_network");
    if (group_.id == 0) {
      driver_->pipes().use_network(net);
      core().use_network(net);
    }
    core().shortcuts().forget(group_);
    plans_.use(std::move(net));
  }

  /// See group_plans::use_for_inexact.
  void use_network_for_inexact(network net) {
    replan([&] { return plans_.use_for_inexact(std::move(net)), true; });
  }

  void warn(std::string_view line) {
    const driver::inspection held(driver_->mutex());
    context().log(log_level::warning, {line});
  }

  void observe(traffic_observer* observer) override {
    const driver::inspection held(driver_->mutex());
    if (state_ != state::closed) core().observe(group_, observer);
  }

  void steer(bool on) override {
    replan([&] { return plans_.steer(on), true; });
  }

  network job_network() const override {
    std::unique_lock planning(plans_.mutex(), std::defer_lock);
    if (!driver_->is_inherited()) planning.lock();
    return plans_.believed();
  }

  plan_summary last_plan() const override {
    const driver::inspection held(driver_->mutex());
    if (!took_short_path_ && !last_plan_) return {};
    const prepared& plan = took_short_path_ ? core().shortcuts().last_plan() : *last_plan_;
    return {plan.algorithm, plan.segment};
  }

  transport_choice transport_to(int peer) const override {
    const int other = member("transport_to", peer);
    const driver::inspection held(driver_->mutex());
    return peer == rank() ? transport_choice{} : driver_->pipes().choice_for(other);
  }

  std::vector<link_reading> links() const override {
    const driver::inspection held(driver_->mutex());
    std::vector<link_reading> all = driver_->pipes().links();
    for (link_reading& one : all) one.peer = group_.rank_of(one.peer);
    std::erase_if(all, [](const link_reading& one) { return one.peer < 0; });
    return all;
  }

 protected:
  group_calls(std::vector<int> members, int rank, network net)
      : group_life_cycle(std::move(members), rank), plans_(rank, std::move(net)) {}

  std::unique_lock<std::mutex> lock_plans() {
    driver_->check_process();
    return std::unique_lock(plans_.mutex());
  }

  int member(const char* name, int rank) const {
    if (rank >= 0 && rank < size()) return group_.members[rank];
    fail(errc::invalid_argument,
         {name, ": rank ", rank, " is out of range for a job of ", size(), " ranks"});
  }

  /// `change` returns whether it has made the plans out of date.
  template <class Change>
  void replan(Change change) {
    const std::unique_lock planning = lock_plans();
    if (!change()) return;
    const driver::inspection held(driver_->mutex());
    core().shortcuts().forget(group_);
  }

  /// If `begin` throws, the calls keep their places in the order of calls all the same.
  template <class Begin>
  std::invoke_result_t<Begin> or_refuse(std::span<const invocation> calls, const options& how,
                                        Begin begin) {
    try {
      return begin();
    } catch (...) {
      refuse(calls, how.key);
      throw;
    }
  }

  group_plans plans_;             // under a lock of their own
  bool took_short_path_ = false;  // under the job's

 private:
  class prepared_routine final : public routine, public repeated_call {
   public:
    prepared_routine(std::shared_ptr<group_calls> owner, const invocation& given, options chosen)
        : repeated_call(given, std::move(chosen)), owner_(std::move(owner)) {}

    void run(optional_deadline deadline) override {
      how.deadline = deadline;
      if (last.use_count() > 1) owner_->or_refuse({&made, 1}, how, [&] { check_idle(); });
      owner_->run({&made, 1}, how, &plan);
    }

    request start(optional_deadline deadline) override {
      how.deadline = deadline;
      owner_->or_refuse({&made, 1}, how, [&] {
        check_idle();
        if (last.use_count() != 1)
          last = std::make_shared<started_call>(*owner_->job_, operator_state);
      });
      return owner_->start(last, made, how, &plan);
    }

   private:
    void check_idle() const {
      const driver::inspection held(owner_->driver_->mutex());
      if (last && last->unfinished > 0)
        fail(errc::invalid_argument, {name_of(made), ": the prepared call is still running"});
    }

    std::shared_ptr<group_calls> owner_;
  };

  static instant deadline_of(const options& how) { return how.deadline.value_or(instant::max()); }

  void run(std::span<const invocation> calls, const options& how, kept_plan* kept) {
    if (calls.empty() || (calls.size() == 1 && run_on_short_path(calls.front(), how))) return;
    run_in_engine(calls, how, kept);
  }

  [[gnu::noinline]] void run_in_engine(std::span<const invocation> calls, const options& how,
                                       kept_plan* kept) {
    ticket call{name_of(calls.front())};
    submission made = submit(call, calls, how, kept, true);
    await(call);
    made.held.unlock();
    if (made.rates) replan([&] { return plans_.learn(*made.rates); });
  }

  bool begin_short_path(const invocation& made, const options& how) {
    return took_short_path_ =
               state_ < state::leaving && core().shortcuts().begin(group_, made, how);
  }

  /// A receive could be withdrawn, and a user's operator could throw.
  static bool may_be_parked(const invocation& made) {
    return made.reduction.state == nullptr && (made.kind != collective::send_receive || made.sends);
  }

  /// Returns whether the call took it, and is complete.
  [[gnu::flatten]] bool run_on_short_path(const invocation& made, const options& how) {
    const std::scoped_lock held(*driver_);
    if (!begin_short_path(made, how)) return false;
    try {
      if (core().shortcuts().go_on(driver_->last_poll(), true) == short_path::outcome::done)
        return true;
    } catch (...) {
      abandon_short_path();
      throw;
    }
    return leave_short_path(made, how);
  }

  [[gnu::noinline]] void abandon_short_path() {
    core().abandon(group_);
    static_cast<void>(settle({}));
  }

  [[gnu::noinline]] bool leave_short_path(const invocation& made, const options& how) {
    ticket call{name_of(made)};
    if (!core().shortcuts().is_complete() && may_end_unmatched(made, how, true))
      return false;  // it has done nothing yet
    driver_->take_over(call, group_, deadline_of(how), true);
    await(call);
    return true;
  }

  request start(const std::shared_ptr<started_call>& call, const invocation& made,
                const options& how, kept_plan* kept) {
    static_cast<ticket&>(*call) = {.name = name_of_call({&made, 1}),
                                   .among = {shared_from_this(), &group_},
                                   .handle = made.handle};
    call->withdrawn = false;
    if (may_be_parked(made)) {
      const driver::access held(*driver_);
      if (state_ == state::open && driver_->is_unattended() && begin_short_path(made, how)) {
        job_->parked.park(call, deadline_of(how));
        return request(call);
      }
    }
    submission started = submit(*call, {&made, 1}, how, kept, false);
    call->memory = std::move(started.rates);
    if (call->unfinished > 0) call->itself = call;
    driver_->nudge();
    return request(call);
  }

  struct submission {
    driver::access held;
    std::shared_ptr<rate_table> rates{};
  };

  /// The one way into the engine, for every form of call. It returns with the job's lock held.
  submission submit(ticket& call, std::span<const invocation> calls, const options& how,
                    kept_plan* kept, bool blocking) {
    check_messages(calls, how.key, rank(), size());
    return or_refuse(calls, how, [&] {
      const std::unique_lock planning = lock_plans();
      group_plans::parts& parts = plans_.plan(job_->settings, planned_among(calls), how, kept);
      submission made{driver::access(*driver_), std::move(parts.rates)};
      check_open(call.name);
      if (made.rates) {
        // Another request's callback could start a call before this one has ended.
        made.rates->fill(plans_.believed(), core().measured_links(),
                         driver_->now().time_since_epoch(), blocking && driver_->is_idle());
      }
      // A call that is checked or traced never takes the short path, which so needs no
      // test for those.
      // Nor is one learnt while another runs, which may still be sending from the path's scratch.
      const bool may_be_short = (blocking || may_be_parked(calls.front())) && core().is_idle();
      if (may_be_short && calls.size() == 1 && parts.all.size() == 1 && !calls.front().multicast &&
          !parts.learns && !job_->recorder) {
        core().shortcuts().learn(group_, calls.front(), how, parts.all.front());
      }
      last_plan_ = parts.all.empty() ? nullptr : parts.all.back().plan;
      took_short_path_ = false;
      add_matching(parts.all, calls.back(), how, blocking, group_, context().net);
      driver_->start(call, parts.all, group_, deadline_of(how), blocking);
      cancel_if_released();
      return made;
    });
  }

  void await(const ticket& call) {
    driver_->wait([&] { return call.unfinished == 0; });
    if (call.thrown) std::rethrow_exception(call.thrown);
  }

  std::shared_ptr<const prepared> last_plan_;  // under the job's lock
};

}  // namespace coppice::detail
