// All that one group's plans depend on. It has a lock of its own, which is taken before the job's,
// so that planning keeps no other thread from moving data.
#pragma once

#include <coppice/detail/call/arguments.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/job/call_planner.hpp>
#include <coppice/detail/job/settings.hpp>

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// What a prepared call keeps, until the network changes.
struct kept_plan {
  std::optional<ready_call> call{};
  std::uint64_t network_number = 0;
};

class group_plans {
 public:
  /// The engine's operations for one call of the user's, of which the call's own come last.
  struct parts {
    std::vector<ready_call> all{};
    bool followed = false;           // by adaptation
    std::shared_ptr<void> memory{};  // of adaptation's call
  };

  group_plans(int rank, network net) : rank_(rank), stated_{std::move(net)} {}

  std::mutex& mutex() { return mutex_; }

  const network& stated() const { return stated_.net; }
  const network& believed() const { return learnt_ ? learnt_->net : stated_.net; }

  /// What adaptation learns holds for key 0 alone, whose calls all ranks make in one order.
  void use(network net, bool learnt) {
    ++network_number_;
    learnt_.reset();
    if (learnt) return void(learnt_ = {std::move(net)});
    stated_ = {std::move(net)};
  }

  void adapt(std::unique_ptr<adaptation> learner) { learner_ = std::move(learner); }
  const network* end_followed_call() { return learner_ ? learner_->end() : nullptr; }

  void refresh(kept_plan& kept, const job_settings& settings, const invocation& made,
               const options& how) {
    if (kept.network_number == network_number_) return;
    kept = {planner_for(settings, how.key).plan(made, how), network_number_};
  }

  /// The result is good for as long as the lock is held.
  parts& plan(const job_settings& settings, std::span<const invocation> calls, const options& how,
              kept_plan* kept, bool blocking) {
    call_planner& planner = planner_for(settings, how.key);
    parts_.all.clear();
    parts_.followed = false;
    for (const invocation& made : calls) {
      if (kept) refresh(*kept, settings, made, how);
      std::optional<ready_call> next = kept ? kept->call : planner.plan(made, how);
      if (next) parts_.all.push_back(std::move(*next));
    }
    if (calls.size() != 1 || !is_for_all(calls.front())) return parts_;
    const ready_call& own = parts_.all.back();
    const call what = own.plan->what;
    if (settings.checked) add_first(planner.confirmation_of(own, how.key));
    parts_.followed = learner_ && how.key == 0 && learner_->follows(what, believed());
    if (!parts_.followed) return parts_;
    adaptation::side_call side = learner_->begin(what, blocking);
    parts_.memory = std::move(side.memory);
    if (side.call) add_first(planner.plan(*side.call, {.key = own_key}).value_or(ready_call{}));
    return parts_;
  }

  static bool is_for_all(const invocation& made) {
    return !made.multicast && made.kind != collective::send_receive;
  }

 private:
  struct plans_for {
    network net;
    std::unique_ptr<call_planner> planner{};
  };

  void add_first(ready_call part) { parts_.all.insert(parts_.all.begin(), std::move(part)); }

  call_planner& planner_for(const job_settings& settings, std::uint32_t key) {
    plans_for& chosen = learnt_ && key == 0 ? *learnt_ : stated_;
    if (!chosen.planner) {
      chosen.planner = std::make_unique<call_planner>(rank_, chosen.net, settings.planning, token_);
    }
    return *chosen.planner;
  }

  std::mutex mutex_;
  int rank_;
  plans_for stated_;
  std::optional<plans_for> learnt_;
  std::uint64_t network_number_ = 1;
  std::unique_ptr<adaptation> learner_;
  parts parts_;
  std::array<std::byte, 2> token_{};  // every barrier's input and output
};

}  // namespace coppice::detail
