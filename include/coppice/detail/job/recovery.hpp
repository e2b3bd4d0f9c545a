// Agreement among a group's survivors, and what the four calls that use it make of its verdict.
// They share one series of rounds, so a rank that shrinks can meet others that agree.
#pragma once

#include <coppice/detail/job/driver.hpp>
#include <coppice/options.hpp>

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace coppice::detail {

/// The driver's lock must be held throughout.
class recovery {
 public:
  struct outcome {
    std::vector<int> survivors{};  // their ranks in the group
    std::uint64_t flags = 0;
    std::uint32_t round = 0;
  };

  bool is_under_way() const { return round_ && round_->is_under_way(); }

  /// What the last round found, perhaps by another rank's word.
  std::optional<fault> loss_of(const engine_context& context, int rank) const {
    if (lost_.dead.bits.empty() || !lost_.has(rank)) return std::nullopt;
    if (lost_.dead.has(rank))
      return context.blame(errc::peer_failed, rank, {"had ended when the others came to agree"});
    return context.blame(errc::timed_out, rank, {"did not come to agree in time"});
  }

  std::uint32_t agree(driver& job, group& among, std::uint32_t flags, quorum rule) {
    const agreement_terms terms{flags | may_retry | no_mismatch, rule, true};
    return static_cast<std::uint32_t>(hold_round_after_growth(job, among, "agree", terms).flags);
  }

  /// Those who were agreeing on something else find the group revoked, and come to the next round.
  outcome shrink(driver& job, group& among, quorum rule) {
    for (;;) {
      outcome agreed = hold_round(job, among, "shrink",
                                  {shrinking | may_retry | no_mismatch | not_growing, rule});
      if ((agreed.flags & shrinking) != 0) return agreed;
    }
  }

  /// Returns no survivors if the step counts. A step that swallowed a failure has failed too.
  outcome conclude_step(driver& job, group& among, const std::exception_ptr& thrown, quorum rule) {
    std::uint64_t vote = vote_after(thrown);
    if (among.reported) vote &= ~step_done;
    if (among.failure && among.failure->code == errc::mismatch) vote = 0;
    outcome agreed = hold_round_after_growth(job, among, "run_step", {vote, rule, true});
    if ((agreed.flags & step_done) != 0) return {};
    if ((agreed.flags & may_retry) != 0 && agreed.survivors.size() < among.members.size())
      return agreed;
    if (thrown) std::rethrow_exception(thrown);
    fail_with(job, among, "run_step",
              {(agreed.flags & no_mismatch) != 0 ? errc::cancelled : errc::mismatch, -1,
               "the step failed at another rank"});
  }

  /// Returns whether all members have the new job. If the group has failed at any, all throw.
  bool conclude_growth(driver& job, group& among, bool has_job, quorum rule) {
    const std::uint64_t vote = (among.failure ? 0 : intact) | (has_job ? grown : 0);
    const outcome agreed = hold_round(job, among, "grow", {vote, rule, true});
    if ((agreed.flags & intact) == 0 || agreed.survivors.size() < among.members.size())
      fail_with(job, among, "grow", {errc::cancelled, -1, "it failed at another rank"});
    return (agreed.flags & grown) != 0;
  }

 private:
  // The user's flags are below these.
  static constexpr std::uint64_t shrinking = std::uint64_t{1} << 32U;
  static constexpr std::uint64_t step_done = shrinking << 1U;
  static constexpr std::uint64_t may_retry = shrinking << 2U;
  static constexpr std::uint64_t no_mismatch = shrinking << 3U;
  static constexpr std::uint64_t not_growing = shrinking << 4U;
  static constexpr std::uint64_t intact = shrinking << 5U;
  static constexpr std::uint64_t grown = shrinking << 6U;

  static std::uint64_t vote_after(const std::exception_ptr& thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
      return step_done | may_retry | no_mismatch;
    } catch (const error& why) {
      if (why.code() == errc::mismatch) return 0;
      const bool of_a_loss = why.code() == errc::peer_failed || why.code() == errc::timed_out ||
                             why.code() == errc::cancelled;
      return no_mismatch | (of_a_loss ? may_retry : 0);
    } catch (...) {
      return no_mismatch;
    }
  }

  /// Throws the group's own failure if it has one of that kind.
  [[noreturn]] static void fail_with(driver& job, group& among, std::string_view name,
                                     const fault& what) {
    job.core().groups().raise(among, what);
    among.reported = true;
    const bool alike = among.failure && what.rank < 0 &&
                       (what.code == errc::cancelled || among.failure->code == what.code);
    throw job.core().context().error_of(name, alike ? *among.failure : what);
  }

  /// A rank that has failed early in `grow` does not know that the others are concluding it.
  outcome hold_round_after_growth(driver& job, group& among, std::string_view name,
                                  agreement_terms terms) {
    terms.vote |= not_growing;
    for (;;) {
      outcome agreed = hold_round(job, among, name, terms);
      if ((agreed.flags & not_growing) != 0) return agreed;
    }
  }

  outcome hold_round(driver& job, group& among, std::string_view name,
                     const agreement_terms& terms) {
    engine& core = job.core();
    const engine_context& context = core.context();
    outcome agreed{.round = rounds_++};
    core.set_time(job.now());
    const auto round = core.agreements().begin(among, agreed.round, terms, lost_);
    round_ = round;
    job.wait([&] { return !round->is_under_way(); });

    const ballot& result = round->result();
    const bool decided = round->is_decided();
    std::vector<int> missing;
    lost_ = losses(context.net.size());
    for (int rank = 0; rank < std::ssize(among.members); ++rank) {
      const int member = among.members[rank];
      if (decided ? result.held.survivors.has(member) : !result.lost.has(member)) {
        agreed.survivors.push_back(rank);
        continue;
      }
      (result.lost.dead.has(member) ? lost_.dead : lost_.silent).add(member);
      if (decided || !result.lost.dead.has(member)) missing.push_back(member);
    }
    if (const fault* own = core.groups().casualty(context.rank)) fail_with(job, among, name, *own);
    if (lost_.has(context.rank)) {
      fail_with(job, among, name,
                context.blame(errc::timed_out, context.rank, {"came too late, and was left out"}));
    }
    if (round->is_deadlocked()) {
      fail_with(job, among, name,
                {errc::mismatch, context.rank, "the ranks' calls wait for each other"});
    }
    if (!decided) {
      fail_with(job, among, name,
                {errc::timed_out, missing.empty() ? context.rank : missing.front(),
                 concat({"no majority: the ranks in touch with ", context.name_of(context.rank),
                         " are ", agreed.survivors.size(), ", and ", context.names_of(missing),
                         " may be going on without them"})});
    }
    if (!missing.empty()) {
      core.groups().raise(among,
                          {lost_.dead.has(missing.front()) ? errc::peer_failed : errc::timed_out,
                           missing.front(), context.names_of(missing) + " did not come to agree"});
    }
    agreed.flags = result.held.flags;
    return agreed;
  }

  std::uint32_t rounds_ = 0;
  losses lost_;
  std::shared_ptr<const agreement_round> round_;
};

}  // namespace coppice::detail
