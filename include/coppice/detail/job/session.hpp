// One communicator's calls: it plans them for its own ranks, and hands them to the job's driver.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/job/dispatcher.hpp>
#include <coppice/detail/job/driver.hpp>
#include <coppice/detail/job/job.hpp>
#include <coppice/detail/job/membership.hpp>
#include <coppice/detail/job/repeated_call.hpp>
#include <coppice/detail/job/started_call.hpp>

#include <algorithm>
#include <exception>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

class session final : public backend {
 public:
  /// Of a whole job.
  session(int rank, network net, const session_settings& settings,
          std::unique_ptr<transport_set> pipes)
      : rank_(rank), net_(std::move(net)), members_(net_.size()) {
    std::iota(members_.begin(), members_.end(), 0);
    open(std::make_shared<shared_job>(rank, net_, settings, std::move(pipes)), 0);
  }

  session(const session&) = delete;
  session& operator=(const session&) = delete;

  ~session() override {
    try {
      end(true);
    } catch (...) {  // NOLINT(bugprone-empty-catch): close() is there for those who want to know
    }
    *handle_ = nullptr;
  }

  void run(std::span<const invocation> calls, const options& how) override {
    run(calls, how, nullptr);
  }

  request start(std::span<const invocation> calls, const options& how,
                std::shared_ptr<void> kept) override {
    const auto call = std::make_shared<started_call>(job_->runner, std::move(kept));
    const driver::turn held(*driver_);
    const std::span<const ready_call> parts = plan(calls, how);
    return call->begin(name_of(calls.front()), parts, *group_, deadline_of(how));
  }

  prepared_call prepare(const invocation& made, const options& how,
                        std::shared_ptr<void> kept) override {
    auto steps = std::make_unique<repeated>(handle_, made, how, std::move(kept));
    const driver::turn held(*driver_);
    steps->parts_for(*this);
    return prepared_call(std::move(steps));
  }

  void poll() override {
    const std::shared_ptr<driver> runner = job_->runner;  // a callback may destroy this
    const std::shared_ptr<session*> self = handle_;
    const driver::glance held(runner->lock());
    check_open("poll");
    runner->poll_in_turn();
    if (!*self || !group_ || !group_->failure) return;
    ticket empty{"poll"};
    finish(empty, {}, instant::max());
  }

  void close() override { end(false); }
  std::shared_ptr<event_source> events() override { return job_->runner; }

  bool use_progress_thread(bool on) override {
    const driver::turn held(*driver_);
    check_open("use_progress_thread");
    return driver_->use_progress_thread(on);
  }

  std::unique_ptr<backend> subgroup(std::span<const int> ranks, std::uint32_t key) override {
    const std::uint64_t hash = checked_members(ranks, rank_, size(), key);
    const driver::turn held(*driver_);
    check_open("group");
    return among(ranks, mix(mix(group_->id, hash), ++made_[hash]));
  }

  std::unique_ptr<backend> split(int color, int order, const options& how) override {
    const split_wish mine{color, order};
    std::vector<split_wish> all(members_.size());
    const invocation gathering{collective::allgather, sizeof mine,
                               std::as_bytes(std::span(&mine, 1)),
                               std::as_writable_bytes(std::span(all))};
    run({&gathering, 1}, how);
    return subgroup(ranks_of_color(all, color), how.key);
  }

  std::unique_ptr<backend> shrink() override {
    check_fully_routed(net_);
    revoke();
    const driver::turn held(*driver_);
    check_open("shrink");
    survivors& agreement = driver_->core().shrinking();
    const std::uint64_t round = mix(~group_->id, ++shrinks_);
    agreement.begin(round, members_);
    driver_->wait([&] { return agreement.outcome(round) != nullptr; });
    std::vector<int> ranks;
    for (int rank = 0; rank < size(); ++rank) {
      if (agreement.outcome(round)->has(members_[rank])) ranks.push_back(rank);
    }
    if (!agreement.outcome(round)->has(state().rank)) {
      const auto why = state().casualties.find(state().rank);
      throw driver_->error_of("shrink", why != state().casualties.end()
                                            ? why->second
                                            : state().blame(errc::timed_out, state().rank,
                                                            {"came too late, and was left out"}));
    }
    state().log(log_level::info, {ranks.size(), " of ", size(), " ranks go on"});
    return among(ranks, mix(round, checked_members(ranks, rank_, size(), 0)));
  }

  void revoke() override {
    const driver::turn held(*driver_);
    if (!group_) return;
    state().raise(*group_,
                  state().blame(errc::cancelled, state().rank, {"revoked the communicator"}));
    static_cast<void>(settle("revoke"));
  }

  std::optional<error> failure() override {
    const driver::glance held(driver_->lock());
    const std::optional<fault>& what = group_ ? group_->failure : last_failure_;
    if (!what) return std::nullopt;
    return error(what->code, what->cause, state().launch_rank(what->rank));
  }

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(members_.size()); }
  int job_rank(int rank) const override { return state().launch_rank(member("job_rank", rank)); }

  int job_size() const override { return job_->settings.launch_size; }

  /// What a companion learns holds for key 0 alone, whose calls all ranks make in one order.
  void use_network(network net) override {
    const driver::turn held(*driver_);
    check_open("use_network");
    if (group_->id == 0) {
      driver_->pipes().use_network(net);
      driver_->core().use_network(net);
    }
    driver_->core().short_path().forget(*group_);
    ++networks_;
    learnt_plans_.reset();
    learnt_.reset();
    if (learning_) return void(learnt_ = std::move(net));
    net_ = std::move(net);
    plans_.reset();
  }

  /// Closes the pipes, and goes on with others. All ranks must do so between the same two calls.
  void replace_transport(std::unique_ptr<transport_set> pipes) {
    driver_->core().trace(nullptr);
    job_->recorder.reset();
    close();
    plans_.reset();
    learnt_plans_.reset();
    open(std::make_shared<shared_job>(rank_, net_, job_->settings, std::move(pipes)), 0);
  }

  void observe(traffic_observer* observer) override {
    const driver::glance held(driver_->lock());
    if (group_) driver_->core().groups().observe(*group_, observer);
  }

  void accompany(std::unique_ptr<companion> follower) override {
    observe(nullptr);
    const driver::glance held(driver_->lock());
    companion_ = std::move(follower);
    if (group_) driver_->core().short_path().forget(*group_);
  }

  const network& job_network() const override { return learnt_ ? *learnt_ : net_; }

  plan_summary last_plan() const override {
    const driver::glance held(driver_->lock());
    if (!took_short_path_ && !last_plan_) return {};
    const prepared& plan =
        took_short_path_ ? driver_->core().short_path().last_plan() : *last_plan_;
    return {plan.algorithm, plan.segment};
  }

  transport_choice transport_to(int peer) const override {
    const int other = member("transport_to", peer);
    const driver::glance held(driver_->lock());
    return peer == rank_ ? transport_choice{} : driver_->pipes().choice_for(other);
  }

 private:
  using repeated = repeated_call<session>;
  friend repeated;

  /// Of a group. The lock must be held.
  session(const std::shared_ptr<shared_job>& job, std::uint64_t id, network net,
          std::vector<int> members)
      : net_(std::move(net)), members_(std::move(members)) {
    open(job, id);
  }

  void open(std::shared_ptr<shared_job> job, std::uint64_t id) {
    job_ = std::move(job);
    driver_ = job_->runner.get();
    group_ = &driver_->core().groups().add(id, members_);
    rank_ = group_->rank;
    ++job_->open_groups;
    took_short_path_ = false;
  }

  std::unique_ptr<backend> among(std::span<const int> ranks, std::uint64_t id) const {
    std::vector<int> members;
    for (const int rank : ranks) members.push_back(members_[rank]);
    return std::unique_ptr<backend>(new session(job_, id, net_.among(ranks), std::move(members)));
  }

  engine_state& state() const { return driver_->core().state(); }
  static instant deadline_of(const options& how) { return how.deadline.value_or(instant::max()); }

  int member(const char* name, int rank) const {
    if (rank >= 0 && rank < size()) return members_[rank];
    fail(errc::invalid_argument,
         {name, ": rank ", rank, " is out of range for a job of ", size(), " ranks"});
  }

  void check_open(std::string_view name) const {
    if (group_) return;
    if (last_failure_) throw driver_->error_of(name, *last_failure_);
    fail(errc::closed, {name, ": the communicator is closed"});
  }

  dispatcher& dispatcher_for(const options& how) {
    const bool adapted = learnt_ && how.key == 0;
    std::unique_ptr<dispatcher>& kept = adapted ? learnt_plans_ : plans_;
    if (!kept) {
      kept = std::make_unique<dispatcher>(rank_, adapted ? job_network() : net_,
                                          job_->settings.planning, job_->settings.reproducible,
                                          driver_->token());
    }
    return *kept;
  }

  /// If this throws, nothing has changed.
  std::span<const ready_call> plan(std::span<const invocation> calls, const options& how,
                                   const invocation* beside = nullptr) {
    const invocation& first = calls.front();
    check_open(name_of(first));
    dispatcher& plans = dispatcher_for(how);
    plans.prepare(calls, how);
    if (beside) plans.prepare_beside(*beside);
    if (job_->settings.checked && !first.multicast && first.kind != collective::send_receive) {
      plans.prepare_confirmation(how.key);
    }
    last_plan_ = plans.last_call() ? plans.last_call()->plan : nullptr;
    took_short_path_ = false;
    return {plans.pending().data(), plans.pending().size()};
  }

  void run(std::span<const invocation> calls, const options& how, repeated* planned) {
    const driver::turn held(*driver_);
    express::outcome so_far = express::outcome::unknown;
    try {
      if (group_)
        so_far = driver_->core().short_path().run(group_, calls, how, driver_->last_poll());
    } catch (...) {
      abandon();
      throw;
    }
    took_short_path_ = so_far != express::outcome::unknown;
    if (so_far == express::outcome::done || calls.empty()) return;
    took_short_path_ ? resume(calls.front(), how, so_far) : run_in_full(calls, how, planned);
  }

  void abandon() {
    driver_->core().groups().abandon(*group_);
    static_cast<void>(settle({}));
  }

  void resume(const invocation& made, const options& how, express::outcome so_far) {
    ticket call{name_of(made)};
    if (so_far == express::outcome::done_but_due) return finish(call, {}, instant::max());
    driver_->take_over(call, *group_, deadline_of(how));
    await(call);
  }

  void run_in_full(std::span<const invocation> calls, const options& how, repeated* planned) {
    const invocation& first = calls.front();
    const bool single = calls.size() == 1 && !first.multicast;
    const invocation* beside = nullptr;
    bool followed = false;
    if (companion_ && single && how.key == 0) {
      const call what = argument_checker(first, rank_, size()).check(false).what;
      const driver::pause unlocked(*driver_);
      followed = companion_->follows(what);
      if (followed) beside = companion_->begin(what);
    }
    const auto parts = planned && !beside ? planned->parts_for(*this) : plan(calls, how, beside);
    // A call that is followed, checked or traced never takes the short path, which so needs no
    // test.
    if (single && parts.size() == 1 && !followed && !job_->recorder) {
      driver_->core().short_path().learn(*group_, first, how, parts.front());
    }
    ticket call{name_of(first)};
    finish(call, parts, deadline_of(how));
    if (!followed) return;
    const driver::pause unlocked(*driver_);
    learning_ = true;
    companion_->end();
    learning_ = false;
  }

  void finish(ticket& call, std::span<const ready_call> parts, instant deadline) {
    driver_->start(call, parts, *group_, deadline);
    await(call);
  }

  void await(const ticket& call) {
    driver_->wait([&] { return call.unfinished == 0; });
    if (call.thrown) std::rethrow_exception(call.thrown);
  }

  /// Waits until a failure, if there is one, may be heard of, and returns it.
  std::exception_ptr settle(std::string_view name) {
    ticket empty{name};
    driver_->start(empty, {}, *group_, instant::max());
    driver_->wait([&] { return empty.unfinished == 0; });
    return empty.thrown;
  }

  void end(bool cancelling) {
    const driver::turn held(*driver_);
    if (!group_) return;
    group& mine = *group_;
    if (cancelling && mine.operations > 0) {
      state().raise(mine, state().blame(errc::cancelled, state().rank,
                                        {"destroyed its communicator in mid-call"}));
    }
    driver_->wait([&] { return mine.operations == 0; });
    const bool known = mine.reported;
    driver_->core().groups().leave(mine);
    const bool last = --job_->open_groups == 0;
    const std::exception_ptr trouble = last ? say_goodbye() : nullptr;
    driver_->core().groups().check_accounts(mine);
    const std::exception_ptr failed = settle("close");
    if (last) driver_->core().shut_down(!failed);
    last_failure_ = mine.failure;
    driver_->core().groups().remove(*std::exchange(group_, nullptr));
    if (last) driver_->poll_in_turn();
    if (failed && !known) std::rethrow_exception(failed);
    if (trouble) std::rethrow_exception(trouble);
  }

  /// Returns what kept the trace from being written.
  std::exception_ptr say_goodbye() {
    driver_->use_progress_thread(false);
    const std::exception_ptr trouble = job_->recorder ? write_trace() : nullptr;
    const bool failed = group_->failure.has_value();
    driver_->core().begin_close(clock::now());
    driver_->wait([&] { return driver_->core().has_closed() || (group_->failure && !failed); });
    return trouble;
  }

  std::exception_ptr write_trace() {
    driver_->core().trace(nullptr);
    ++job_->open_groups;  // so that no pair is the last
    try {
      const driver::pause unlocked(*driver_);
      job_->write_trace([&](int rank) {
        const driver::turn held(*driver_);
        const std::vector<int> pair{0, rank};
        return std::unique_ptr<backend>(
            new session(job_, mix(1, rank), state().net.among(pair), pair));
      });
      return nullptr;
    } catch (const error& why) {
      state().log(log_level::error, {why.what()});
      return std::current_exception();
    }
  }

  std::shared_ptr<shared_job> job_;
  driver* driver_ = nullptr;
  group* group_ = nullptr;  // null once closed
  bool took_short_path_ = false;
  int rank_ = 0;
  network net_;
  std::vector<int> members_;
  std::unique_ptr<dispatcher> plans_;
  std::shared_ptr<const prepared> last_plan_;
  std::uint64_t networks_ = 1;  // that it has planned for

  std::unique_ptr<companion> companion_;
  std::optional<network> learnt_;
  std::unique_ptr<dispatcher> learnt_plans_;
  bool learning_ = false;

  std::map<std::uint64_t, std::uint64_t> made_;  // how many groups, by their members and key
  std::uint64_t shrinks_ = 0;
  std::optional<fault> last_failure_;
  std::shared_ptr<session*> handle_ = std::make_shared<session*>(this);
};

}  // namespace coppice::detail
