// The blocking side of a communicator: it waits on the engine, and turns its faults into errors.
#pragma once

#include <coppice/runtime/detail/backend.hpp>
#include <coppice/runtime/detail/dispatcher.hpp>
#include <coppice/runtime/detail/engine.hpp>
#include <coppice/runtime/detail/transport.hpp>
#include <coppice/runtime/log.hpp>

#include <algorithm>
#include <memory>
#include <memory_resource>
#include <string_view>
#include <utility>

namespace coppice::detail {

struct session_settings {
  engine_settings engine{};
  planning_defaults planning{};
  bool reproducible = false;
  bool checked = false;  // no collective returns before all ranks are seen to agree on it
  bool progress_thread = false;
  std::string trace_file{};
  std::pmr::memory_resource* memory = nullptr;  // for scratch
  log_sink log{};
  // Of a job that started without some ranks: each rank's number at launch, and how many those
  // were.
  std::vector<int> launch_ranks{};
  int launch_size = 0;
};

class session final : public backend {
 public:
  session(int rank, network net, const session_settings& settings, std::unique_ptr<transport> pipes)
      : rank_(rank),
        net_(std::move(net)),
        settings_(settings.engine),
        pipes_(std::move(pipes)),
        engine_(std::make_unique<engine>(rank, net_, settings_, *pipes_)),
        dispatcher_(rank, net_, settings.planning, settings.reproducible) {}

  session(const session&) = delete;
  session& operator=(const session&) = delete;

  ~session() override {
    try {
      if (!ended_) close();
    } catch (...) {  // NOLINT(bugprone-empty-catch): close() is there for those who want to know
    }
  }

  void run(std::span<const invocation> calls, const options& how) override {
    express::outcome so_far{};
    try {
      so_far = short_path_->run(calls, how, last_poll_);
    } catch (...) {
      abandon();
      throw;
    }
    took_short_path_ = so_far != express::outcome::unknown;
    if (so_far != express::outcome::done) run_in_full(calls, how, so_far);
  }

  void poll() override {
    check_usable("poll");
    guarded("poll", [&] {
      constexpr int most_rounds = 64;
      for (int round = 0; round < most_rounds && !engine_->failure(); ++round) {
        const instant now = clock::now();
        const bool happened = poll_pipes(now);
        if (!engine_->advance(now) && !happened) break;
      }
    });
  }

  void close() override {
    if (ended_) return;
    guarded("close", [&] {
      const instant now = clock::now();
      poll_pipes(now);
      engine_->begin_close(now);
      wait_until_idle(now, instant::max());
      engine_->check_accounts();
      // A peer that is merely busy has all that it needs from this rank, and is left in peace.
      const auto& failure = engine_->failure();
      end(failure && failure->code != errc::timed_out);
    });
  }

  void use_network(network net) override {
    net_ = std::move(net);
    pipes_->use_network(net_);
    engine_->use_network(net_);
    dispatcher_.use_network(net_);
  }

  /// Closes the pipes, and goes on with others. All ranks must do so between the same two calls.
  void replace_transport(std::unique_ptr<transport> pipes) {
    close();
    engine_ = std::make_unique<engine>(rank_, net_, settings_, *pipes);
    engine_->observe(observer_);
    short_path_ = &engine_->short_path();
    pipes_ = std::move(pipes);
    ended_ = took_short_path_ = false;
  }

  void observe(traffic_observer* observer) override { engine_->observe(observer_ = observer); }

  void accompany(std::unique_ptr<companion> follower) override {
    observe(nullptr);
    companion_ = std::move(follower);
    short_path_->forget();
  }

  const network& job_network() const override { return net_; }

  plan_summary last_plan() const override {
    const ready_call* full = dispatcher_.last_call();
    if (!took_short_path_ && !full) return {};
    const prepared& plan = took_short_path_ ? short_path_->last_plan() : *full->plan;
    return {plan.algorithm, plan.segment};
  }

  transport_choice transport_to(int peer) const override {
    if (peer < 0 || peer >= net_.size()) {
      fail(errc::invalid_argument,
           {"transport_to: peer ", peer, " is out of range for a job of ", net_.size(), " ranks"});
    }
    return peer == rank_ ? transport_choice{} : pipes_->choice_for(peer);
  }

 private:
  void run_in_full(std::span<const invocation> calls, const options& how, express::outcome so_far) {
    if (calls.empty()) return;
    const std::string_view name = name_of(calls.front());
    bool followed = false;
    if (so_far == express::outcome::unknown) {
      check_usable(name);
      dispatcher_.prepare(calls, how);
      if (calls.size() == 1 && !calls.front().multicast) {
        // A call that is followed never takes the short path, which so needs no test of its own.
        const ready_call& only = *dispatcher_.last_call();
        followed = companion_ && how.key == 0 && companion_->follows(only.plan->what);
        if (!followed) short_path_->learn(calls.front(), how, only);
      }
    }
    guarded(name, [&] {
      if (followed) {
        const invocation* const extra = companion_->begin(dispatcher_.last_call()->plan->what);
        if (extra) dispatcher_.prepare_beside(*extra);
      }
      const instant now = clock::now();
      if (so_far == express::outcome::unknown) dispatcher_.start(*engine_, now);
      if (so_far == express::outcome::interrupted) engine_->take_over(now);
      if (now - last_poll_ >= longest_neglect) poll_pipes(now);
      wait_until_idle(now, how.deadline.value_or(instant::max()));
      if (followed && !engine_->failure()) companion_->end();
    });
  }

  void check_usable(std::string_view name) const {
    if (const auto& failure = engine_->failure()) {
      throw error(failure->code, concat({name, ": ", failure->cause}), failure->rank);
    }
    if (ended_) fail(errc::closed, {name, ": the communicator is closed"});
  }

  /// However `work` fails, the transport lets go of the user's buffers before the user hears.
  template <class Work>
  void guarded(std::string_view name, Work work) {
    try {
      work();
    } catch (...) {
      abandon();
      throw;
    }
    if (!engine_->failure()) return;
    end(true);
    check_usable(name);
  }

  void abandon() {
    engine_->raise(
        {errc::peer_failed, rank_, engine_->name_of(rank_) + " threw an exception in mid-call"});
    end(true);
  }

  void end(bool tell) {
    if (!std::exchange(ended_, true)) engine_->shut_down(tell);
  }

  bool poll_pipes(instant now) {
    last_poll_ = now;
    return pipes_->poll();
  }

  void wait_until_idle(instant now, instant deadline) {
    for (instant busy_at = now;; now = clock::now()) {
      const bool more = engine_->advance(now);
      if (engine_->failure() || engine_->idle()) return;
      if (now >= deadline) return miss_deadline();
      if (more) busy_at = now;
      if (more || now - busy_at < settings_.spin) {
        if (poll_pipes(now)) busy_at = now;
      } else {
        pipes_->wait(std::min(deadline, engine_->next_deadline()));
        last_poll_ = busy_at = clock::now();
      }
    }
  }

  void miss_deadline() {
    const int awaited = engine_->awaited();
    engine_->raise(
        {errc::timed_out, awaited < 0 ? rank_ : awaited,
         concat({"the deadline of ", engine_->name_of(rank_), " passed",
                 awaited < 0 ? "" : " while it waited for " + engine_->name_of(awaited)})});
  }

  int rank_;
  network net_;
  engine_settings settings_;
  std::unique_ptr<transport> pipes_;
  std::unique_ptr<engine> engine_;
  express* short_path_ = &engine_->short_path();
  dispatcher dispatcher_;
  instant last_poll_{};
  traffic_observer* observer_ = nullptr;
  std::unique_ptr<companion> companion_;
  bool took_short_path_ = false;
  bool ended_ = false;
};

}  // namespace coppice::detail
