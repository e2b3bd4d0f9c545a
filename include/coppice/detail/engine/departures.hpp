// Members that close a group, or the job. Each says what calls it made, which is the last chance to
// see that ranks disagreed, and lets those who still need it fail at once.
#pragma once

#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/peer_table.hpp>
#include <coppice/detail/engine/receiver.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace coppice::detail {

class departures {
 public:
  departures(const engine_context& context, peer_table& peers, group_table& groups, receiver& in)
      : context_(context), peers_(peers), groups_(groups), receiver_(in) {}

  /// Some members may have come and gone already.
  void begin(group& made) {
    if (auto early = early_.extract(made.id)) made.departed = std::move(early.mapped());
  }

  /// Tells the members that have a pipe to this rank that it makes no more calls. Of two that leave
  /// at once, each would miss the other's word, so one that is to report on it `waits` for answers.
  /// That takes no longer than the word's own way: a peer that is computing will find it later.
  void leave(const group& among, bool waits) {
    if (among.failure) return;
    pending_leave answers;
    for (const int rank : among.members) {
      peer* const other = peers_.find(rank);
      if (!other || !other->is_open() || rank == context_.rank) continue;
      other->partner = true;
      const bool asks = waits && !among.departed.contains(rank);
      send(*other, among.id, among.calls.sum(), asks ? leave_kind::asking : leave_kind::plain);
      if (!asks) continue;
      const duration way = context_.net.reaches(rank, context_.rank)
                               ? context_.net.latency(rank, context_.rank)
                               : duration{0};
      answers.missing.insert(rank);
      answers.until =
          std::max(answers.until, context_.now + 4 * way + std::chrono::milliseconds(250));
    }
    if (!answers.missing.empty()) pending_[among.id] = std::move(answers);
  }

  bool has_left(const group& among) {
    const auto found = pending_.find(among.id);
    if (found == pending_.end()) return true;
    std::erase_if(found->second.missing, [&](int rank) { return !peers_.at(rank).is_present(); });
    if (!found->second.missing.empty() && context_.now < found->second.until && !among.failure)
      return false;
    pending_.erase(found);
    return true;
  }

  instant next_deadline() const {
    instant next = instant::max();
    for (const auto& [id, each] : pending_) next = std::min(next, each.until);
    return next;
  }

  /// Fails the group if its members' calls do not add up.
  void check_accounts(group& among) {
    for (peer* other : peers_.all()) {
      if (receiver_.drop(*other, among.id)) groups_.raise(among, stray_data(other->rank));
    }
    const ledger::totals mine = among.calls.sum();
    for (const auto& [rank, theirs] : among.departed) {
      if (theirs && *theirs != mine) groups_.raise(among, other_calls(rank, *theirs, mine));
    }
  }

  /// A mismatch in a group whose closing could not report it, which the job's then does. After the
  /// loss of a rank, members leave their groups at different calls anyway.
  const fault* unreported() const {
    return unreported_.empty() || groups_.has_casualties() ? nullptr : &unreported_.begin()->second;
  }

  void keep_unreported(std::uint64_t id, fault what) {
    constexpr std::size_t most_kept = 1024;
    what.cause = "in a group that has closed, " + what.cause;
    if (unreported_.size() < most_kept && unreported_.emplace(id, what).second)
      context_.log(log_level::error, {what.cause});
  }

  /// A member's call has failed, which is report enough.
  void has_failed_elsewhere(std::uint64_t id) { unreported_.erase(id); }

  /// Fails a new operation that needs a peer which is no longer there.
  void check_present(operation_link mine) {
    const peer& other = *mine.state().other;
    if (other.has_left() || mine.op->among->departed.contains(other.rank)) {
      check_not_needed(other, mine);
    } else if (other.is_lost() && !other.is_expelled()) {
      groups_.suspect_loss(other);
    }
  }

  /// Tells a peer that makes a call of a group which has closed here. It may have had no pipe then.
  void turn_away(peer& from, std::uint64_t id) {
    if (!groups_.has_closed(id)) return;
    const bool told = !from.messages.empty() && from.messages.back().header.group == id &&
                      from.messages.back().header.kind() == frame_kind::leave;
    const group_table::memory* const known = groups_.memory_of(id);
    if (known && known->calls && from.in.header.kind() == frame_kind::data_on_credit)
      keep_unreported(id, stray_data(from.rank));
    if (told) return;
    if (!known) return send(from, id, ledger::totals{}, leave_kind::forgotten);
    send(from, id, known->calls, leave_kind::plain);
  }

  void take_leave(peer& from) {
    const frame_header header = from.in.header;
    const auto kind = static_cast<leave_kind>(header.stream);
    if (const auto found = pending_.find(header.group); found != pending_.end())
      found->second.missing.erase(from.rank);
    if (kind == leave_kind::answer) return;
    std::optional<ledger::totals> theirs;
    if (kind < leave_kind::untold) theirs = {header.sequence, header.value};
    if (groups_.has_closed(header.group)) {
      compare_late(from, header.group, theirs);
      if (kind == leave_kind::asking) turn_away(from, header.group);
      return;
    }
    if (kind == leave_kind::asking) send(from, header.group, ledger::totals{}, leave_kind::answer);
    group* const among = groups_.find(header.group);
    constexpr std::size_t most_early = 65536;  // beyond that, a call finds out by asking
    if (!among && early_.size() < most_early) early_[header.group].emplace(from.rank, theirs);
    if (among == nullptr || !among->departed.emplace(from.rank, theirs).second) return;
    for (auto entry = from.operations.lower_bound({header.group});
         entry != from.operations.end() && entry->first.group == header.group; ++entry) {
      check_not_needed(from, entry->second, kind == leave_kind::forgotten);
    }
  }

  void take_goodbye(peer& from) {
    from.standing = presence::left;
    from.note_absence(context_.now);
    for (const auto& [id, mine] : from.operations) check_not_needed(from, mine);
    peers_.want_write(from);
  }

 private:
  enum class leave_kind : std::uint8_t {
    plain,
    asking,     // for an answer
    answer,     // from one who has not left
    untold,     // from one whose group failed
    forgotten,  // from one whose group closed too long ago for it to know its calls
  };

  struct pending_leave {
    std::set<int> missing{};
    instant until{};
  };

  void send(peer& to, std::uint64_t id, std::optional<ledger::totals> calls, leave_kind kind) {
    const ledger::totals said = calls.value_or(ledger::totals{});
    peers_.post(to, {frame_header::of(frame_kind::leave, {id, 0, said.calls}, said.signature,
                                      static_cast<int>(calls ? kind : leave_kind::untold))});
  }

  fault stray_data(int rank) const {
    return context_.blame(
        errc::mismatch, rank,
        {"sent data for a call that ", context_.name_of(context_.rank), " never made"});
  }

  fault other_calls(int rank, ledger::totals theirs, ledger::totals mine) const {
    return context_.blame(errc::mismatch, rank,
                          {"made other collective calls than ", context_.name_of(context_.rank),
                           ": ", theirs.calls, " against ", mine.calls});
  }

  void compare_late(const peer& from, std::uint64_t id, std::optional<ledger::totals> theirs) {
    const group_table::memory* const known = groups_.memory_of(id);
    if (!known || !known->calls || !theirs || *theirs == *known->calls) return;
    keep_unreported(id, other_calls(from.rank, *theirs, *known->calls));
  }

  void check_not_needed(const peer& absent, operation_link mine, bool long_ago = false) {
    if (!mine.op->needs(mine.link)) return;
    group& among = *mine.op->among;
    fault what = context_.blame(errc::peer_failed, absent.rank,
                                {"closed its communicator without making this call"});
    const auto departure = among.departed.find(absent.rank);
    if (long_ago || (departure != among.departed.end() && departure->second))
      return groups_.raise(among, std::move(what));
    // It may have gone because of a failure, the news of which is on its way.
    using std::chrono::milliseconds;
    groups_.suspect(std::move(what), among.id, milliseconds(absent.has_left() ? 50 : 1000));
  }

  const engine_context& context_;
  peer_table& peers_;
  group_table& groups_;
  receiver& receiver_;
  std::map<std::uint64_t, decltype(group::departed)> early_;  // of groups not yet begun here
  std::map<std::uint64_t, pending_leave> pending_;
  std::map<std::uint64_t, fault> unreported_;  // by group
};

}  // namespace coppice::detail
