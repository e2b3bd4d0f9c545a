// A dead peer fails no receive, so the engine has to ask whether the ranks it waits for are there.
// It asks once for each peer, about a few of the calls that wait for it in turn.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/engine/ballot.hpp>
#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/operation_table.hpp>
#include <coppice/detail/engine/peer_table.hpp>
#include <coppice/detail/engine/receive_watch.hpp>
#include <coppice/detail/engine/roll_call.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>
#include <vector>

namespace coppice::detail {

class failure_detector {
 public:
  failure_detector(engine_context& context, peer_table& peers, group_table& groups,
                   const operation_table& operations, matcher& receives, transport_set& pipes)
      : context_(context),
        peers_(peers),
        groups_(groups),
        operations_(operations),
        pipes_(pipes),
        timeout_(context.settings.timeout),
        patience_(context.patience()),
        roll_(context, peers, groups, epoch_),
        receives_(context, peers, groups, receives, roll_) {}

  instant next_look() const {
    return std::min({operations_.empty() && !closing_since_ ? instant::max() : next_look_,
                     groups_.next_confirmation(), roll_.next_alarm()});
  }

  void begin(operation& op) {
    note_activity();
    roll_.begin(op);
  }

  void note_activity() { last_progress_ = context_.now; }

  /// For how long nothing has moved, here or at the ranks that this one waits for.
  duration standstill() const { return context_.now - last_progress_; }

  const std::uint64_t& epoch() const { return epoch_; }

  void end(const operation& op) { roll_.end(op); }
  void begin_closing() { closing_since_ = context_.now; }

  /// `stalled`: the program can make no other call until one that is under way ends.
  void look(bool stalled) {
    stalled_ = stalled;
    if (groups_.has_suspicions()) groups_.confirm_suspicions();
    roll_.check_deadlines();
    const instant now = context_.now;
    if (now < next_look_) return;
    // A rank that was away itself reads what has come before it accuses anyone.
    const bool late = now - next_look_ > patience_;
    was_away_ = late && !was_away_;
    next_look_ = now + patience_ / 4;
    if (std::exchange(progress_at_look_, context_.progress()) != context_.progress() ||
        std::exchange(epoch_rose_, false) || !stalled || late) {
      last_progress_ = now;
    }
    for (peer* other : peers_.all()) {
      take_stock(*other);
      if (is_awaited(*other)) ask_after(*other);
    }
    if (late) receives_.start_over();
    if (was_away_) return;
    judge();
    receives_.look(standstill());
    if (standstill() >= 2 * timeout_) report_deadlock();
  }

  /// A peer that has said goodbye waits for this rank's last frame, which only this process can
  /// send again after a cut. It may also have had that and gone, so its silence is no failure.
  bool holds_up_closing(const peer& other) const {
    return owes_farewell(other) ||
           (other.has_left() && other.partner && other.is_open() && !other.is_expelled() &&
            silence_while_closing(other) < timeout_ && !pipes_.confirm_delivery(other.rank));
  }

  /// Only the peer knows what it called. A probe makes it compare, and tell everyone.
  void dispute(peer& from, operation_id id) {
    group& among = *groups_.find(id.group);
    if (std::exchange(among.disputed, true)) return;
    const ledger::entry* mine = entry_of(id, from.rank);
    if (mine) roll_.probe(from, *mine);
    groups_.suspect(context_.blame(errc::mismatch, from.rank,
                                   {"made another call, now or earlier, where ",
                                    context_.name_of(context_.rank), " called ",
                                    mine ? mine->record.describe() : "something else"}),
                    among.id, std::chrono::seconds(1));
  }

  void take_probe(peer& from) {
    const operation_id id = from.in.header.id();
    call_record theirs;
    std::memcpy(&theirs, from.in.text.data(), sizeof theirs);
    const ledger::entry* mine = entry_of(id, from.rank);
    if (mine && mine->record.signature != theirs.signature) {
      groups_.raise(
          id.group,
          context_.blame(errc::mismatch, from.rank,
                         {"called ", theirs.describe(), " where ", context_.name_of(context_.rank),
                          " called ", mine->record.describe(),
                          mine->record.same_call_as(theirs)
                              ? ", after calls that differed, or that one of them was refused"
                              : ""}));
    }
    take_question(from);
    const auto answer = static_cast<int>(standing_in(id, from.rank));
    peers_.post_unless_backed_up(from, {frame_header::of(frame_kind::alive, id, epoch_, answer)});
  }

  void take_ballot(peer& from) {
    const bool asks = static_cast<ballot_kind>(from.in.header.stream) == ballot_kind::ping;
    asks ? take_question(from) : learn_epoch(from.in.header.value);
  }

  void take_answer(const peer& from) {
    const frame_header& answer = from.in.header;
    learn_epoch(answer.value);
    const auto said = static_cast<standing>(answer.stream);
    operation* const op = operations_.find(answer.id(), from.rank);
    if (said == standing::unsaid || !op) return;
    roll_call::note(*op, from.rank, said);
    warn_of_long_wait(*op);
    // All that it sent came before its answer.
    const operation_link mine = from.business(answer.id());
    if (said != standing::finished || !mine.op || !op->needs(mine.link)) return;
    groups_.raise(*op->among, context_.blame(errc::mismatch, from.rank,
                                             {"has finished its call with other counts, where ",
                                              context_.name_of(context_.rank), " called ",
                                              op->entry.record.describe()}));
  }

 private:
  static bool owes_farewell(const peer& other) {
    const bool over =
        other.goodbye == parting::answered || (other.goodbye == parting::said && other.has_left());
    return other.is_open() && other.partner && !other.is_expelled() &&
           (!over || other.pipe != pipe_state::writable);
  }

  duration silence_while_closing(const peer& other) const {
    return context_.now - std::max(other.watch.last_heard, closing_since_.value_or(context_.now));
  }

  /// The call that a frame from `other` names, if it is running or was among the last few.
  const ledger::entry* entry_of(operation_id id, int other) const {
    if (const operation* op = operations_.find(id, other)) return &op->entry;
    const group* const among = groups_.find(id.group);
    return among ? among->calls.find(id, other) : nullptr;
  }

  standing standing_in(operation_id id, int other) const {
    if (groups_.has_ended(id.group)) return standing::unsaid;
    if (operations_.find(id, other)) return standing::running;
    if (groups_.has_begun(id, other)) return standing::finished;
    return stalled_ ? standing::behind : standing::absent;
  }

  void take_question(peer& from) {
    learn_epoch(from.in.header.value);
    if (std::exchange(progress_at_epoch_, context_.progress()) != context_.progress() || !stalled_)
      ++epoch_;
    from.watch.stalled_with = true;
  }

  void reassure(peer& other) {
    if (other.messages.empty())
      peers_.post(other, {frame_header::of(frame_kind::alive, {}, epoch_)});
  }

  /// News of progress spreads at once among stalled ranks, however long their chain.
  void learn_epoch(std::uint64_t epoch) {
    if (epoch <= epoch_) return;
    epoch_ = epoch;
    epoch_rose_ = true;
    for (peer* other : peers_.all()) {
      if (other->watch.stalled_with) reassure(*other);
    }
  }

  void take_stock(peer& other) {
    liveness& watch = other.watch;
    if (std::exchange(watch.reads, other.in.reads) != other.in.reads) {
      watch.last_heard = context_.now;
      watch.asked_since = instant::max();
    }
    if (std::exchange(watch.data_reads, other.in.data_reads) == other.in.data_reads) return;
    watch.stalled_with = false;
    // The sender's probes may be queued behind its data, so it is reassured without being asked.
    if (context_.now - watch.last_reassured < patience_) return;
    watch.last_reassured = context_.now;
    reassure(other);
  }

  /// All that a peer which has left had to send is here.
  static bool is_awaited(const peer& other) {
    return other.awaited > 0 && other.standing == presence::member;
  }

  void ask_after(peer& other) {
    constexpr std::size_t most_at_once = 8;
    liveness& watch = other.watch;
    if (context_.now - std::max(watch.awaited_since, watch.last_probed) < patience_) return;
    watch.last_probed = context_.now;
    watch.asked_since = std::min(watch.asked_since, context_.now);
    watch.stalled_with = true;
    if (other.messages.size() > most_at_once) return;
    if (other.operations.empty())
      return roll_.probe(other, {{0, no_channel}});  // receives are posted
    auto next = other.operations.lower_bound(watch.next_probed);
    for (std::size_t left = std::min(most_at_once, other.operations.size()); left > 0; --left) {
      if (next == other.operations.end()) next = other.operations.begin();
      roll_.probe(other, next++->second.op->entry);
    }
    watch.next_probed = next == other.operations.end() ? operation_id{} : next->first;
  }

  /// The first probe goes out after the patience.
  duration silence_of(const peer& other) const {
    const liveness& watch = other.watch;
    if (closing_since_ && owes_farewell(other)) return silence_while_closing(other);
    if (!is_awaited(other) || watch.asked_since == instant::max()) return duration{0};
    return context_.now - std::max(watch.asked_since - patience_, watch.awaited_since);
  }

  /// An operation that waits for the peer, or null.
  static operation* waiting_for(const peer& other) {
    for (const auto& [id, mine] : other.operations) {
      if (mine.state().unfinished > 0) return mine.op;
    }
    return nullptr;
  }

  void judge() {
    std::vector<int> silent;
    std::vector<operation*> stuck;
    for (const peer* other : peers_.all()) {
      const duration silence = silence_of(*other);
      if (silence < timeout_ - patience_) continue;
      if (operation* op = waiting_for(*other)) stuck.push_back(op);
      if (silence >= timeout_) silent.push_back(other->rank);
    }
    for (operation* op : stuck) roll_.call(*op);
    if (silent.empty()) return;
    const operation* const op = waiting_for(peers_.at(silent.front()));
    const std::vector<int> missing = op ? roll_.missing(*op, silent) : std::vector<int>{};
    std::string trouble;
    for (const int rank : silent) {
      if (trouble.empty()) trouble = pipes_.trouble_with(rank);
    }
    const std::string more =
        concat({trouble.empty() ? "" : ": ", trouble,
                missing.empty() ? "" : "; also missing: ", context_.names_of(missing)});
    for (const int rank : silent) groups_.expel(context_.silence_of(silent, rank, more));
  }

  void warn_of_long_wait(operation& op) {
    if (!context_.settings.log || context_.now - op.started < timeout_ || op.roll.warned) return;
    const std::vector<int> missing = roll_.missing(op, {});
    if (missing.empty()) return;
    op.roll.warned = true;
    context_.log(log_level::warning,
                 {op.entry.record.describe(), " has waited ", format_duration(timeout_), " for ",
                  context_.names_of(missing)});
  }

  /// After twice the timeout, so that a silent rank is found first by its neighbours.
  void report_deadlock() {
    const std::string cause =
        concat({"is waiting too, and nothing has moved for ", format_duration(2 * timeout_),
                ": the ranks' calls wait for each other"});
    receives_.raise_all(cause);
    for (const operation* op : operations_.all()) {
      for (const operation::link_state& link : op->links) {
        if (link.unfinished == 0 || op->among->failure) continue;
        groups_.raise(*op->among, context_.blame(errc::mismatch, link.other->rank, {cause}));
      }
    }
  }

  engine_context& context_;
  peer_table& peers_;
  group_table& groups_;
  const operation_table& operations_;
  transport_set& pipes_;
  duration timeout_;
  duration patience_;

  // Progress anywhere in the job shows as a rising epoch, so a deadlock shows as a steady one.
  std::uint64_t epoch_ = 0;
  bool epoch_rose_ = false;
  std::uint64_t progress_at_epoch_ = 0;
  std::uint64_t progress_at_look_ = 0;
  instant last_progress_{};
  bool stalled_ = false;

  roll_call roll_;
  receive_watch receives_;
  instant next_look_{};
  std::optional<instant> closing_since_;
  bool was_away_ = false;
};

}  // namespace coppice::detail
