// What is behind a communicator. To a group's calls it adds the ways in which groups come about: as
// a whole job, as a part of another, of its survivors, or with those who join it.
#pragma once

#include <coppice/detail/job/carried_links.hpp>
#include <coppice/detail/job/group_calls.hpp>
#include <coppice/detail/job/membership.hpp>
#include <coppice/detail/job/recovery.hpp>
#include <coppice/detail/job/trace_file.hpp>

#include <exception>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

class job_group final : public group_calls {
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
      : group_calls(std::move(members), rank, std::move(net)) {}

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

  bool has_joiners() override {
    driver::access held(*driver_);
    check_open("has_joiners");
    const std::shared_ptr<entrance> way_in = job_->way_in;
    held.unlock();
    return rank() == 0 && way_in != nullptr && way_in->has_callers(*this);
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

  std::optional<error> loss_of(int rank) override {
    const int other = member("loss_of", rank);
    const driver::inspection held(driver_->mutex());
    std::optional<fault> what = core().groups().loss_of(other);
    if (!what) what = recovery_.loss_of(context(), other);
    if (!what) return std::nullopt;
    return context().error_of({}, *what);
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

 private:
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

  // Recovery.

  /// With a `deed` to blame, the group is revoked first, so that all members come.
  driver::access begin_recovery(std::string_view name, const char* deed = nullptr) {
    {
      const std::unique_lock planning = lock_plans();
      plans_.check_routes(name);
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
};

}  // namespace coppice::detail
