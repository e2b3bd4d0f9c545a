// One agreement among the members of a group, on who is left and on the AND of their votes. It is
// Chandra and Toueg's consensus with a rotating leader, where suspicion is never taken back.
//
// Each member joins the lowest one that it has not given up on. That leader proposes once all have
// joined or been given up on, and decides once all of them have accepted. A joiner brings the last
// proposal that it accepted, and a new leader repeats the latest. So a verdict that anyone has
// returned is everyone's, even if its leader is suspended or dies at once. Only a side with a
// quorum gets that far.
#pragma once

#include <coppice/detail/engine/ballot.hpp>
#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/peer_table.hpp>
#include <coppice/options.hpp>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

struct agreement_terms {
  std::uint64_t vote = 0;
  coppice::quorum quorum = coppice::quorum::majority;
  bool patient = false;  // a member that answers is waited for, though it has not come in time
};

class agreement_round {
 public:
  /// voting → proposed → decided, or from either of the first two to failed. Ballots may come
  /// before this rank takes part.
  enum class phase : std::uint8_t { voting, proposed, decided, failed };

  agreement_round(const engine_context& context, peer_table& peers, group_table& groups,
                  const std::uint64_t& epoch, operation_id id)
      : context_(context),
        peers_(peers),
        groups_(groups),
        epoch_(epoch),
        id_(id),
        mine_(context.net.size()) {}

  /// `earlier`: whom the group's earlier rounds have left out.
  void begin(const group& among, const agreement_terms& terms, const losses& earlier) {
    among_ = &among;
    terms_ = terms;
    mine_.vote = terms.vote;
    if (!earlier.dead.bits.empty()) mine_.lost.add_all(earlier);
    // Asking is what finds a dead member to which there is no pipe.
    next_beat_ = context_.now + (among.failure ? duration{0} : context_.patience() / 4);
  }

  /// It waits for members that wait for this rank in another call.
  void break_off() {
    if (has_ended()) return;
    phase_ = phase::failed;
    deadlocked_ = true;
  }

  bool is_deadlocked() const { return deadlocked_; }
  bool is_under_way() const { return among_ != nullptr; }
  bool has_member(int rank) const { return among_->rank_of(rank) >= 0; }
  bool has_ended() const { return phase_ >= phase::decided; }
  bool is_decided() const { return phase_ == phase::decided; }
  const ballot& result() const { return mine_; }
  instant next_beat() const { return next_beat_; }

  /// Returns whether this rank's part is over. The round still answers those who ask.
  /// `accused`: some rank has given up on this one.
  bool advance(bool accused) {
    accused_ = accused;
    if (!has_ended() && groups_.casualty(context_.rank)) phase_ = phase::failed;
    if (!has_ended()) deliberate();
    if (!has_ended() || (leads() && !has_passed_on())) return false;
    among_ = nullptr;
    joins_ = {};
    heard_ = asked_ = {};
    late_ = joined_ = accepted_ = {};
    return true;
  }

  void note_alive(int rank) {
    if (!late_.contains(rank)) unread_.insert(rank);
  }

  void take(peer& from, ballot_kind kind) {
    if (has_ended()) {
      if (kind == ballot_kind::ping || kind == ballot_kind::join || kind == ballot_kind::propose)
        send(from.rank, is_decided() ? ballot_kind::decide : ballot_kind::resign);
      return;
    }
    if (mine_.lost.has(from.rank)) return;
    (kind != ballot_kind::busy || terms_.patient ? unread_ : late_).insert(from.rank);
    if (kind == ballot_kind::ping)
      send(from.rank, is_under_way() ? ballot_kind::present : ballot_kind::busy);
    if (kind == ballot_kind::accept && phase_ == phase::proposed) accepted_.insert(from.rank);
    if (kind < ballot_kind::join || from.in.text.empty()) return;
    ballot theirs(context_.net.size(), from.in.text);
    if (kind == ballot_kind::join) {
      const auto is_theirs = [&](const auto& each) { return each.first == from.rank; };
      if (!joined_.contains(from.rank) && std::none_of(joins_.begin(), joins_.end(), is_theirs))
        joins_.emplace_back(from.rank, std::move(theirs));
    } else if (kind == ballot_kind::decide) {
      mine_.held = std::move(theirs.held);
      mine_.lost.add_all(theirs.lost);
      phase_ = phase::decided;
    } else if (kind == ballot_kind::resign) {
      if (from.rank != leader_) return mine_.lost.silent.add(from.rank);
      mine_.lost.add_all(theirs.lost);
      phase_ = phase::failed;
    } else if (kind == ballot_kind::propose && from.rank == leader_) {
      mine_.held = std::move(theirs.held);
      send(leader_, ballot_kind::accept);
    }
  }

 private:
  bool leads() const { return leader_ == context_.rank; }

  bool is_reachable(int rank) const {
    const peer* const other = peers_.find(rank);
    return rank != context_.rank && (other == nullptr || other->is_present());
  }

  void send(int rank, ballot_kind kind) {
    if (!is_reachable(rank)) return;
    peer& to = peers_.at(rank);
    peers_.connect(to);
    std::shared_ptr<const std::string> text;
    if (kind >= ballot_kind::join) text = std::make_shared<const std::string>(mine_.encoded());
    peers_.post_unless_backed_up(
        to, {frame_header::of(frame_kind::ballot, id_, epoch_, static_cast<int>(kind),
                              text ? text->size() : 0),
             {},
             text});
  }

  void send_to_rest(ballot_kind kind) {
    for (const int rank : among_->members) {
      if (!mine_.lost.has(rank)) send(rank, kind);
    }
  }

  void deliberate() {
    for (const int rank : std::exchange(unread_, {})) heard_[rank] = context_.now;
    if (context_.now - next_beat_ > context_.patience()) {
      // A rank that was away itself reads what has come before it judges anyone.
      asked_.clear();
      reading_until_ = next_beat_ = context_.now + context_.patience() / 4;
    }
    if (context_.now < reading_until_) return;
    if (leader_ >= 0 && context_.now >= next_beat_) beat();
    note_losses();
    if (leads()) take_joins();
    if (mine_.lost.has(context_.rank)) return end(phase::failed);
    const int leader = *std::find_if(among_->members.begin(), among_->members.end(),
                                     [&](int rank) { return !mine_.lost.has(rank); });
    if (std::exchange(leader_, leader) != leader) {
      if (!leads()) return send(leader, ballot_kind::join);
      joined_.insert(leader);
      flags_ = mine_.vote;
      return deliberate();
    }
    if (!leads()) return;
    // Only now, since a joiner may know of a death that the leader takes for silence.
    if (!all_are_in(phase_ == phase::voting ? joined_ : accepted_)) return;
    if (!has_quorum()) return end(phase::failed);
    if (phase_ == phase::voting) propose();
    if (all_are_in(accepted_)) end(phase::decided);
  }

  void end(phase how) {
    phase_ = how;
    if (!leads()) return;
    for (const int rank : among_->members) {
      if (is_decided() || !mine_.lost.has(rank))
        send(rank, is_decided() ? ballot_kind::decide : ballot_kind::resign);
    }
  }

  /// The program may now stay away for long, so a leader's last word has to be out first.
  bool has_passed_on() {
    if (!std::exchange(passing_on_, true)) next_beat_ = context_.now + context_.patience();
    return context_.now >= next_beat_ ||
           std::none_of(among_->members.begin(), among_->members.end(), [&](int rank) {
             const peer* const other = peers_.find(rank);
             return other && !mine_.lost.has(rank) && is_reachable(rank) &&
                    (!other->messages.empty() || other->pipe != pipe_state::writable);
           });
  }

  /// A rank that has ended may have finished the job on the other side of a cut. So it is known to
  /// be dead only if that was seen before any sign of one, and not on this rank's return from a
  /// long absence.
  void note_losses() {
    instant cut = accused_ ? instant::min() : instant::max();
    for (const int rank : among_->members) {
      const fault* const what = groups_.casualty(rank);
      if (what && what->is_silence()) cut = std::min(cut, peers_.at(rank).absent_since);
      if (mine_.lost.silent.has(rank)) cut = std::min(cut, context_.now);
    }
    for (const int rank : among_->members) {
      if (rank == context_.rank || mine_.lost.has(rank)) continue;
      if (is_reachable(rank) && !among_->departed.contains(rank)) continue;
      const instant seen = std::min(peers_.at(rank).absent_since, context_.now);
      const bool dead = seen < cut && (seen < context_.away.first || seen > context_.away.second);
      (dead ? mine_.lost.dead : mine_.lost.silent).add(rank);
    }
  }

  bool has_quorum() const {
    int lead = 0;
    int tie = 0;
    for (const int rank : among_->members) {
      if (mine_.lost.dead.has(rank)) continue;
      const int side = mine_.lost.silent.has(rank) ? -1 : 1;
      lead += 2 * side;
      if (tie == 0) tie = side;
    }
    return terms_.quorum == quorum::none || lead + tie > 0;
  }

  duration quiet_time(int rank) const {
    const auto asked = asked_.find(rank);
    const auto heard = heard_.find(rank);
    if (asked == asked_.end()) return duration{0};
    return context_.now -
           std::max(asked->second, heard == heard_.end() ? instant{} : heard->second);
  }

  /// A leader asks after all, and others after their leader. Once that has been quiet for half the
  /// timeout they ask after all too, so that a rank which is cut off need not try each in turn.
  void beat() {
    const duration timeout = context_.settings.timeout;
    next_beat_ = context_.now + context_.patience();
    const bool all = leads() || quiet_time(leader_) >= timeout / 2 ||
                     (asked_.size() > 1 && quiet_time(leader_) > 2 * context_.patience());
    for (const int rank : among_->members) {
      if (rank == context_.rank || mine_.lost.has(rank) || (!all && rank != leader_)) {
        asked_.erase(rank);
      } else if (quiet_time(rank) >= timeout) {
        mine_.lost.silent.add(rank);
        if (!late_.contains(rank)) groups_.expel(context_.silence_of({&rank, 1}, rank));
      } else {
        asked_.try_emplace(rank, context_.now);
        send(rank, ballot_kind::ping);
        if (rank == leader_) send(rank, ballot_kind::join);  // it keeps only so many early rounds
      }
    }
  }

  /// Whether it has joined, and still answers.
  bool is_with_us(int rank) const {
    const auto heard = heard_.find(rank);
    return rank == context_.rank ||
           (joined_.contains(rank) && !mine_.lost.has(rank) && heard != heard_.end() &&
            context_.now - heard->second <= 2 * context_.patience());
  }

  /// A joiner that has given up on one who is with us comes from the other side of a cut.
  void take_joins() {
    for (auto& [rank, theirs] : std::exchange(joins_, {})) {
      if (mine_.lost.has(rank) || !has_member(rank)) continue;
      mine_.lost.dead.add_all(theirs.lost.dead);
      const rank_set& accused = theirs.lost.silent;
      if (std::any_of(among_->members.begin(), among_->members.end(),
                      [&](int other) { return accused.has(other) && is_with_us(other); })) {
        mine_.lost.silent.add(rank);
        continue;
      }
      mine_.lost.silent.add_all(accused);
      joined_.insert(rank);
      flags_ &= theirs.vote;
      if (phase_ == phase::voting && theirs.held.proposer > mine_.held.proposer)
        mine_.held = std::move(theirs.held);
    }
  }

  bool all_are_in(const std::set<int>& ranks) const {
    return std::all_of(among_->members.begin(), among_->members.end(),
                       [&](int rank) { return mine_.lost.has(rank) || ranks.contains(rank); });
  }

  void propose() {
    if (mine_.held.proposer < 0) {
      mine_.held.flags = flags_;
      for (const int rank : among_->members) {
        if (!mine_.lost.has(rank)) mine_.held.survivors.add(rank);
      }
    }
    mine_.held.proposer = among_->rank;
    phase_ = phase::proposed;
    accepted_.insert(context_.rank);
    send_to_rest(ballot_kind::propose);
  }

  const engine_context& context_;
  peer_table& peers_;
  group_table& groups_;
  const std::uint64_t& epoch_;  // the failure detector's
  operation_id id_;
  const group* among_ = nullptr;  // while this rank takes part
  agreement_terms terms_;
  phase phase_ = phase::voting;
  ballot mine_;
  int leader_ = -1;

  bool accused_ = false;
  bool deadlocked_ = false;
  instant next_beat_{};
  instant reading_until_{};
  std::set<int> late_;    // those that answer, but have not come
  std::set<int> unread_;  // heard from since the last round of work, since a poll knows no time
  std::map<int, instant> heard_;
  std::map<int, instant> asked_;  // since when

  // A leader's.
  std::vector<std::pair<int, ballot>> joins_;  // not yet looked at
  std::set<int> joined_;
  std::set<int> accepted_;
  std::uint64_t flags_ = 0;
  bool passing_on_ = false;
};

}  // namespace coppice::detail
