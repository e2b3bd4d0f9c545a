// What is behind a communicator: it plans calls for its own ranks, and hands them to the job.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/job/carried_links.hpp>
#include <coppice/detail/job/driver.hpp>
#include <coppice/detail/job/group_life_cycle.hpp>
#include <coppice/detail/job/group_plans.hpp>
#include <coppice/detail/job/job.hpp>
#include <coppice/detail/job/membership.hpp>
#include <coppice/detail/job/message_calls.hpp>
#include <coppice/detail/job/recovery.hpp>
#include <coppice/detail/job/repeated_call.hpp>
#include <coppice/detail/job/started_call.hpp>
#include <coppice/detail/job/trace_file.hpp>

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

class job_group final : public backend,
                        public std::enable_shared_from_this<job_group>,
                        group_life_cycle {
 public:
  /// A job that not all of its ranks have committed to. Unless it is kept, it ends with no goodbye,
  /// for which a frozen rank would make the others wait.
  class tentative {
   public:
    explicit tentative(std::shared_ptr<job_group> whole) : whole_(std::move(whole)) {}
    tentative(const tentative&) = delete;
    tentative& operator=(const tentative&) = delete;

    ~tentative() {
      if (whole_) whole_->break_off();
    }

    job_group* get() const { return whole_.get(); }
    std::shared_ptr<job_group> keep() { return std::move(whole_); }

   private:
    std::shared_ptr<job_group> whole_;
  };

  /// Of a whole job.
  static std::shared_ptr<job_group> of_job(int rank, const network& net,
                                           const job_settings& settings,
                                           std::unique_ptr<transport_set> pipes) {
    std::vector<int> members(net.size());
    std::iota(members.begin(), members.end(), 0);
    auto made = std::make_shared<job_group>(std::move(members), rank, net);
    made->open(std::make_shared<job>(rank, net, settings, std::move(pipes)), 0);
    return made;
  }

  job_group(std::vector<int> members, int rank, network net)
      : group_life_cycle(std::move(members), rank), plans_(rank, std::move(net)) {}

  void run(std::span<const invocation> calls, const options& how) override {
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
          job_->runner, made.reduction.state ? keep_operator(lasting.emplace(made)) : nullptr);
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
    const std::shared_ptr<job_group> self = shared_from_this();  // a callback may destroy its owner
    const driver::inspection held(driver_->mutex());
    check_open("poll");
    driver_->poll_in_turn();
    if (state_ >= state::leaving || !group_.failure) return;
    if (const std::exception_ptr failed = settle("poll")) std::rethrow_exception(failed);
  }

  void close() override {
    const std::shared_ptr<job_group> self = shared_from_this();  // a callback may destroy its owner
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

  std::shared_ptr<backend> subgroup(std::span<const int> ranks, std::uint32_t key) override {
    const std::uint64_t kind = kind_of_group(ranks, size(), key);
    return or_skip("group", kind, [&] {
      check_members(ranks, rank(), size());
      return child("group", ranks, kind);
    });
  }

  /// All colors have one id, so that a rank at which the split fails knows which it has skipped.
  std::shared_ptr<backend> split(int color, int order, const options& how) override {
    const std::uint64_t kind = kind_of_group({}, size(), how.key);
    return or_skip("split", kind, [&] {
      const split_wish mine{color, order};
      std::vector<split_wish> all;
      invocation gathering{collective::allgather, sizeof mine, std::as_bytes(std::span(&mine, 1))};
      or_refuse({&gathering, 1}, how, [&] { all.resize(size()); });
      gathering.output = std::as_writable_bytes(std::span(all));
      run({&gathering, 1}, how);
      return child("split", ranks_of_color(all, color), kind);
    });
  }

  void begin_step() override {
    const driver::inspection held(driver_->mutex());
    check_open("run_step");
    driver_->begin_step(group_);
  }

  std::uint32_t agree(std::uint32_t flags, const recovery_options& how) override {
    const driver::access held = begin_recovery("agree");
    return recovery_.agree(*driver_, group_, flags, how.quorum);
  }

  std::shared_ptr<backend> shrink(const recovery_options& how) override {
    driver::access held = begin_recovery("shrink", "revoked the communicator");
    const recovery::outcome agreed = recovery_.shrink(*driver_, group_, how.quorum);
    held.unlock();
    return of_survivors(agreed);
  }

  /// With nobody waiting it stays the same group, so ranks at which it fails and ranks at which it
  /// does not can recover together, and no agreement is needed.
  std::shared_ptr<backend> grow(const recovery_options& how, std::uint64_t& handle) override {
    driver::access held = begin_recovery("grow");
    const std::shared_ptr<entrance> way_in = job_->way_in;
    held.unlock();
    if (is_anyone_waiting(way_in.get())) {
      if (std::shared_ptr<job_group> grown = admit(*way_in, how)) return grown;
    }
    held.lock();
    check_open("grow");
    handle = add_handle();
    return shared_from_this();
  }

  std::shared_ptr<backend> conclude_step(const std::exception_ptr& thrown,
                                         const recovery_options& how) override {
    {
      const driver::inspection ending(driver_->mutex());
      driver_->end_step(group_);
    }
    driver::access held = begin_recovery("run_step", thrown ? "failed in its step" : nullptr);
    const recovery::outcome agreed = recovery_.conclude_step(*driver_, group_, thrown, how.quorum);
    held.unlock();
    return agreed.survivors.empty() ? nullptr : of_survivors(agreed);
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

  std::optional<error> loss_of(int rank) override {
    const int other = member("loss_of", rank);
    const driver::inspection held(driver_->mutex());
    std::optional<fault> what = core().groups().loss_of(other);
    if (!what) what = recovery_.loss_of(context(), other);
    if (!what) return std::nullopt;
    return context().error_of({}, *what);
  }

  int rank() const override { return group_.rank; }
  int size() const override { return static_cast<int>(group_.members.size()); }
  int job_rank(int rank) const override { return context().launch_rank(member("job_rank", rank)); }
  int job_size() const override { return job_->settings.launch_size; }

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
    is_fully_routed_ = false;
  }

  /// See group_plans::use_for_inexact.
  void use_network_for_inexact(network net) {
    replan([&] { return plans_.use_for_inexact(std::move(net)), true; });
  }

  /// Closes the pipes, and goes on with others. All ranks must do so between the same two calls.
  void replace_transport(std::unique_ptr<transport_set> pipes) {
    core().trace(nullptr);
    job_->recorder.reset();
    close();
    group_ = {.members = group_.members, .rank = group_.rank};
    took_short_path_ = false;
    open(std::make_shared<job>(rank(), plans_.stated(), job_->settings, std::move(pipes)), 0);
  }

  void use_entrance(std::shared_ptr<entrance> way_in) {
    const driver::inspection held(driver_->mutex());
    job_->way_in = std::move(way_in);
  }

  /// The job's rank of each of its own.
  std::span<const int> members() const { return group_.members; }

  /// Its network before any rates were learnt, and whether it learns them.
  std::pair<network, bool> premises() {
    const std::unique_lock planning = lock_plans();
    return {plans_.stated(), plans_.steers()};
  }

  /// All ranks of a job that has grown call it. `before` is null at those who have joined.
  void inherit_links(job_group* before, instant deadline) {
    const network net = job_network();
    rate_table rates(net);
    const link_model known = before ? before->links_for(net) : link_model();
    {
      const driver::inspection held(driver_->mutex());
      core().use_measured_links(known);
      rates.fill(net, known, driver_->now().time_since_epoch(), true);
    }
    const invocation sharing = rates.sharing();
    run({&sharing, 1}, {.deadline = deadline, .key = own_key});
    if (rates.revise(net)) replan([&] { return plans_.learn(rates); });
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

 private:
  class prepared_routine final : public routine, public repeated_call {
   public:
    prepared_routine(std::shared_ptr<job_group> owner, const invocation& given, options chosen)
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
          last = std::make_shared<started_call>(owner_->job_->runner, operator_state);
      });
      return owner_->start(last, made, how, &plan);
    }

   private:
    void check_idle() const {
      const driver::inspection held(owner_->driver_->mutex());
      if (last && last->unfinished > 0)
        fail(errc::invalid_argument, {name_of(made), ": the prepared call is still running"});
    }

    std::shared_ptr<job_group> owner_;
  };

  static instant deadline_of(const options& how) { return how.deadline.value_or(instant::max()); }

  std::unique_lock<std::mutex> lock_plans() {
    driver_->check_process();
    return std::unique_lock(plans_.mutex());
  }

  int member(const char* name, int rank) const {
    if (rank >= 0 && rank < size()) return group_.members[rank];
    fail(errc::invalid_argument,
         {name, ": rank ", rank, " is out of range for a job of ", size(), " ranks"});
  }

  /// If `make` throws, the other members find that this rank has closed the group.
  template <class Make>
  std::shared_ptr<backend> or_skip(std::string_view name, std::uint64_t kind, Make make) {
    try {
      return make();
    } catch (...) {
      const driver::access held(*driver_);
      check_open(name);
      core().groups().next_id(group_, kind);
      throw;
    }
  }

  /// Children of one `kind` meet in the order in which they are made.
  std::shared_ptr<backend> child(std::string_view name, std::span<const int> ranks,
                                 std::uint64_t kind) {
    std::vector<int> members;
    for (const int each : ranks) members.push_back(group_.members[each]);
    const auto mine =
        static_cast<int>(std::find(ranks.begin(), ranks.end(), rank()) - ranks.begin());
    const std::unique_lock planning = lock_plans();
    auto made = std::make_shared<job_group>(std::move(members), mine, plans_.stated().among(ranks));
    made->plans_.inherit(plans_, ranks);
    const driver::access held(*driver_);
    check_open(name);
    made->open(job_, core().groups().next_id(group_, kind));
    driver_->tie_to_steps(made->group_);
    return made;
  }

  /// `change` returns whether it has made the plans out of date.
  template <class Change>
  void replan(Change change) {
    const std::unique_lock planning = lock_plans();
    if (!change()) return;
    const driver::inspection held(driver_->mutex());
    core().shortcuts().forget(group_);
  }

  // Making calls.

  void run(std::span<const invocation> calls, const options& how, kept_plan* kept) {
    if (calls.empty() || (calls.size() == 1 && run_on_short_path(calls.front(), how))) return;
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
  bool run_on_short_path(const invocation& made, const options& how) {
    using outcome = short_path::outcome;
    const driver::access held(*driver_);
    if (!begin_short_path(made, how)) return false;
    outcome so_far = outcome::done;
    try {
      so_far = core().shortcuts().go_on(driver_->last_poll(), true);
    } catch (...) {
      core().abandon(group_);
      static_cast<void>(settle({}));
      throw;
    }
    if (so_far == outcome::done) return true;
    ticket call{name_of(made)};
    const bool is_complete = so_far == outcome::done_but_due;
    if (!is_complete && may_end_unmatched(made, how, true))
      return false;  // it has done nothing yet
    driver_->take_over(call, group_, deadline_of(how), is_complete);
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
        driver_->park(call, deadline_of(how));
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
      driver_->start(call, parts.all, group_, deadline_of(how));
      cancel_if_released();
      return made;
    });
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

  void await(const ticket& call) {
    driver_->wait([&] { return call.unfinished == 0; });
    if (call.thrown) std::rethrow_exception(call.thrown);
  }

  // Recovery.

  /// With a `deed` to blame, the group is revoked first, so that all members come.
  driver::access begin_recovery(std::string_view name, const char* deed = nullptr) {
    if (const std::unique_lock planning = lock_plans(); !is_fully_routed_) {
      check_fully_routed(name, plans_.stated());
      is_fully_routed_ = true;
    }
    driver::access held(*driver_);
    check_open(name);
    if (deed) cancel(deed);
    check_open(name);
    return held;
  }

  std::shared_ptr<backend> of_survivors(const recovery::outcome& agreed) {
    {
      const driver::inspection held(driver_->mutex());
      context().log(log_level::info, {agreed.survivors.size(), " of ", size(), " ranks go on"});
    }
    return child("shrink", agreed.survivors,
                 mix(kind_of_group(agreed.survivors, size(), own_key), agreed.round));
  }

  // Growth.

  bool is_anyone_waiting(entrance* way_in) try {
    std::uint64_t nobody = way_in != nullptr && way_in->has_callers(*this) ? 0 : 1;
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(&nobody, 1));
    minimum least;
    const invocation asking{collective::allreduce,           sizeof nobody, bytes, bytes, 0,
                            reducer_of<std::uint64_t>(least)};
    run({&asking, 1}, {});
    return nobody == 0 && way_in != nullptr;
  } catch (const error&) {
    const driver::inspection held(driver_->mutex());
    if (group_.failure) throw context().error_of("grow", *group_.failure);
    throw;
  }

  /// Returns the new job at all members, or null at all.
  std::shared_ptr<job_group> admit(entrance& way_in, const recovery_options& how) {
    std::shared_ptr<job_group> made;
    const char* deed = nullptr;
    try {
      made = way_in.admit(*this);
    } catch (...) {
      deed = "failed while letting others in";
    }
    tentative grown(std::move(made));
    driver::access held = begin_recovery("grow", deed);
    if (!recovery_.conclude_growth(*driver_, group_, grown.get() != nullptr, how.quorum))
      return nullptr;
    const bool has_thread = driver_->has_progress_thread();
    const driver::shared_count waiters = driver_->outgrow();
    if (state_ < state::leaving) driver_->keep_answering();
    held.unlock();
    grown.get()->share_waiters(waiters);
    grown.get()->use_progress_thread(has_thread);
    // This lets the joiners' `connect` return. A loss from here on is the new job's own failure.
    std::error_code ignored;
    const invocation barrier;
    without_throwing(ignored, [&] { grown.get()->run({&barrier, 1}, {}); });
    return grown.keep();
  }

  void share_waiters(const driver::shared_count& waiters) {
    const driver::inspection held(driver_->mutex());
    driver_->share_waiters(waiters);
  }

  link_model links_for(const network& grown) {
    const network net = premises().first;
    const driver::inspection held(driver_->mutex());
    return carried_links(core().measured_links(), net, grown);
  }

  void break_off() noexcept {
    try {
      const driver::access held(*driver_);
      core().trace(nullptr);
      job_->recorder.reset();
      core().stop(false);
    } catch (...) {  // NOLINT(bugprone-empty-catch): it then ends as any job does
    }
    release();
  }

  std::exception_ptr write_trace() override {
    core().trace(nullptr);
    ++job_->open_groups;  // so that no pair is the last
    try {
      const driver::unlocked for_now(*driver_);
      gather_trace(*job_, [&](int other) {
        const std::vector<int> pair{0, other};
        auto made = std::make_shared<job_group>(pair, context().rank == 0 ? 0 : 1,
                                                context().net.among(pair));
        const driver::access held(*driver_);
        made->open(job_, mix(~std::uint64_t{0}, other));
        return made;
      });
      return nullptr;
    } catch (const error& why) {
      context().log(log_level::error, {why.what()});
      return std::current_exception();
    }
  }

  // Under the job's lock.
  bool took_short_path_ = false;
  std::shared_ptr<const prepared> last_plan_;

  // Under the plans' lock.
  group_plans plans_;
  bool is_fully_routed_ = false;
};

}  // namespace coppice::detail
