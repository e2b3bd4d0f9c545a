// All that one group's plans depend on. It has a lock of its own, which is taken before the job's,
// so that planning keeps no other thread from moving data.
#pragma once

#include <coppice/detail/call/arguments.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/job/call_planner.hpp>
#include <coppice/detail/job/membership.hpp>
#include <coppice/detail/job/rate_table.hpp>
#include <coppice/detail/job/settings.hpp>

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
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
    std::shared_ptr<rate_table> rates{};  // which one of them shares, and which is yet to be filled
    bool learns = false;                  // so the same call may have other parts next time
  };

  group_plans(int rank, network net) : rank_(rank), stated_{std::move(net)} {}

  std::mutex& mutex() const { return mutex_; }

  bool steers() const { return steers_; }
  const network& stated() const { return stated_.net; }
  const network& believed() const { return learnt_ ? learnt_->net : stated_.net; }

  void use(network net) {
    ++network_number_;
    stated_ = {std::move(net)};
    learnt_.reset();
    is_confirmed_ = false;
    inexact_.reset();
    is_fully_routed_ = false;
  }

  void check_routes(std::string_view name) {
    if (!is_fully_routed_) check_fully_routed(name, stated());
    is_fully_routed_ = true;
  }

  /// For reductions whose bits depend on their plan, where the stated network may come out
  /// otherwise in the next run.
  void use_for_inexact(network net) {
    ++network_number_;
    inexact_ = {std::move(net)};
  }

  void steer(bool on) {
    ++network_number_;
    steers_ = on;
  }

  /// For a group of some of another's ranks.
  void inherit(const group_plans& parent, std::span<const int> ranks) {
    steers_ = parent.steers_;
    if (parent.inexact_ && site_teams(topology_of(stated()), barrier_call).size() > 1)
      inexact_ = {parent.inexact_->net.among(ranks)};
  }

  /// Returns whether later calls have other plans.
  bool learn(const rate_table& shared) {
    if (!shared.is_agreed()) return false;
    std::optional<network> revised = shared.revise(believed());
    is_confirmed_ = !revised && !learnt_;
    if (!revised) return false;
    ++network_number_;
    learnt_ = {std::move(*revised)};
    return true;
  }

  void refresh(kept_plan& kept, const job_settings& settings, const invocation& made,
               const options& how) {
    if (kept.network_number == network_number_) return;
    kept = {planner_for(settings, made, how).plan(made, how, steers_), network_number_};
  }

  /// The result is good for as long as the lock is held.
  parts& plan(const job_settings& settings, std::span<const invocation> calls, const options& how,
              kept_plan* kept) {
    parts_.all.clear();
    parts_.rates.reset();
    parts_.learns = false;
    for (const invocation& made : calls) {
      if (kept) refresh(*kept, settings, made, how);
      std::optional<ready_call> next =
          kept ? kept->call : planner_for(settings, made, how).plan(made, how, steers_);
      if (next) parts_.all.push_back(std::move(*next));
    }
    if (calls.size() != 1 || !is_for_all(calls.front())) return parts_;
    const auto among_sites = parts_.all.back().plan->among_sites;  // null for most calls
    const bool learns = parts_.learns = among_sites && how.key == 0 && steers_;
    const bool is_steered = !learns || !may_trust_plan(*among_sites, calls.front(), how);
    if (!is_steered)
      parts_.all.back() =
          planner_of(stated_, settings).plan(calls.front(), how, false).value_or(ready_call{});
    if (settings.checked)
      add_first(planner_of(stated_, settings).confirmation_of(parts_.all.back(), how.key));
    if (learns) share_rates(settings, *among_sites, is_steered);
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

  /// Once steered calls have borne out the stated rates, a plan for them is quicker. Now and then
  /// a call is steered all the same, to see whether they still hold.
  bool may_trust_plan(const site_call& call, const invocation& made, const options& how) {
    constexpr unsigned steered_one_in = 16;
    return is_confirmed_ && made.reduction.exact && !how.steering && is_brief(call) &&
           are_rates_stated(topology_of(stated()), call) && ++trusted_ % steered_one_in != 0;
  }

  /// What earlier calls have shown travels beside this one, so that none waits for it.
  void share_rates(const job_settings& settings, const site_call& call, bool is_steered) {
    if (unshared_volume_ >= rate_table::worthwhile_volume(call.size())) {
      parts_.rates = std::make_shared<rate_table>(believed());
      const options how{.key = own_key};
      add_first(planner_of(stated_, settings)
                    .plan(parts_.rates->sharing(), how, false)
                    .value_or(ready_call{}));
      unshared_volume_ = 0;
    }
    for (const site_call::flow& one : call.flows) unshared_volume_ += is_steered ? one.bytes : 0;
  }

  call_planner& planner_of(plans_for& chosen, const job_settings& settings) {
    if (!chosen.planner)
      chosen.planner = std::make_unique<call_planner>(rank_, chosen.net, settings.planning, token_);
    return *chosen.planner;
  }

  /// What was learnt holds for the collectives of key 0 alone, which all ranks make in one order.
  call_planner& planner_for(const job_settings& settings, const invocation& made,
                            const options& how) {
    if (!made.reduction.exact)
      return planner_of(inexact_ && !how.planner ? *inexact_ : stated_, settings);
    return planner_of(learnt_ && how.key == 0 && is_for_all(made) ? *learnt_ : stated_, settings);
  }

  mutable std::mutex mutex_;
  int rank_;
  plans_for stated_;
  std::optional<plans_for> learnt_;
  std::optional<plans_for> inexact_;
  std::uint64_t network_number_ = 1;
  bool steers_ = true;
  bool is_confirmed_ = false;
  bool is_fully_routed_ = false;
  unsigned trusted_ = 0;
  std::uint64_t unshared_volume_ = 0;
  parts parts_;
  std::array<std::byte, 2> token_{};  // every barrier's input and output
};

}  // namespace coppice::detail
