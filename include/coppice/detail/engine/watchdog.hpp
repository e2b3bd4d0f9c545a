// A dead peer fails no receive, so the engine has to ask whether the ranks it waits for are there.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/engine/engine_state.hpp>
#include <coppice/detail/engine/roll_call.hpp>

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

namespace coppice::detail {

class watchdog {
 public:
  watchdog(engine_state& state, transport_set& pipes)
      : state_(state),
        pipes_(pipes),
        timeout_(state.settings.timeout),
        patience_(std::min<duration>(timeout_ / 4, std::chrono::seconds(1))),
        roll_(state, pipes, patience_) {}

  /// How long a quiet peer is left alone.
  duration patience() const { return patience_; }

  instant next_look() const {
    instant next = state_.active.empty() && !state_.closing ? instant::max() : next_look_;
    for (const auto& held : state_.suspected)
      next = std::min(next, held.until.value_or(state_.now));
    return std::min(next, roll_.next_alarm());
  }

  void begin(operation& op) { roll_.begin(op); }
  void begin_closing() { closing_since_ = state_.now; }

  void look() {
    if (!state_.suspected.empty()) confirm_suspicions();
    roll_.check_deadlines();
    if (state_.now < next_look_) return;
    // A rank that was away itself reads what has come before it accuses anyone.
    const bool late = state_.now - next_look_ > patience_;
    was_away_ = late && !was_away_;
    next_look_ = state_.now + patience_ / 4;
    for (peer* other : state_.peers) take_stock(*other);
    if (std::exchange(state_.moved, false) || !state_.blocked || late) last_progress_ = state_.now;
    for (operation* op : state_.active) ask_after(*op);
    if (was_away_) return;
    for (operation* op : state_.active) judge(*op);
    if (state_.closing) judge_closing();
  }

  static bool awaits_answer(const peer& other) {
    return other.open && other.partner && !other.gone && !other.expelled &&
           !(other.said_last && other.writable && (other.answered || other.left));
  }

  void take_probe(peer& from) {
    const operation_id id = from.header.id();
    call_record theirs;
    std::memcpy(&theirs, from.text.data(), sizeof theirs);
    const ledger::entry* mine = state_.entry_of(id, from.rank);
    if (mine && mine->record.signature != theirs.signature) {
      const bool earlier = mine->record.same_call_as(theirs);
      state_.raise(id.group,
                   state_.blame(errc::mismatch, from.rank,
                                {"called ", theirs.describe(), " where ",
                                 state_.name_of(state_.rank), " called ", mine->record.describe(),
                                 earlier ? ", after calls that differed" : ""}));
    }
    learn_epoch(from.header.value);
    const bool stalled = state_.blocked && !state_.active.empty();
    if (std::exchange(state_.moved_since_epoch, false) || !stalled) ++state_.epoch;
    from.stalled_with = true;
    if (from.messages.size() >= most_messages) return;
    const auto answer = static_cast<int>(standing_in(id, from.rank));
    state_.post(from, {frame_header::of(frame_kind::alive, id, state_.epoch, answer)});
  }

  void take_answer(const peer& from) {
    learn_epoch(from.header.value);
    const auto said = static_cast<standing>(from.header.stream);
    if (said == standing::unsaid) return;
    if (operation* op = state_.running(from.header.id(), from.rank))
      roll_call::note(*op, from.rank, said);
    // All that it sent came before its answer.
    const auto [op, link] = from.visit_of(from.header.id());
    if (said != standing::finished || !op || !op->needs(link)) return;
    state_.raise(*op->among, state_.blame(errc::mismatch, from.rank,
                                          {"has finished its call with other counts, where ",
                                           state_.name_of(state_.rank), " called ",
                                           op->entry.record.describe()}));
  }

 private:
  static constexpr std::size_t most_messages = 4096;

  standing standing_in(operation_id id, int other) const {
    if (state_.has_ended(id.group)) return standing::unsaid;
    if (state_.running(id, other)) return standing::running;
    if (state_.has_begun(id, other)) return standing::finished;
    return state_.blocked && !state_.active.empty() ? standing::behind : standing::absent;
  }

  /// News of progress spreads at once among stalled ranks, however long their chain.
  void learn_epoch(std::uint64_t epoch) {
    if (epoch <= state_.epoch) return;
    state_.epoch = epoch;
    state_.moved = true;
    for (peer* other : state_.peers) {
      if (!other->stalled_with) continue;
      other->alive_due = true;
      state_.want_write(*other);
    }
  }

  void confirm_suspicions() {
    std::erase_if(state_.suspected, [&](engine_state::suspicion& held) {
      if (!held.what.fatal) {
        const group* const among = state_.group_of(held.among);
        if (!among || among->failure) return true;
      }
      if (!held.until) held.until = state_.now + held.grace;
      if (state_.now < *held.until) return false;
      held.what.fatal ? state_.expel(held.what) : state_.raise(held.among, held.what);
      return true;
    });
  }

  void take_stock(peer& other) {
    if (std::exchange(other.heard, false)) {
      other.last_heard = state_.now;
      other.asked_since = instant::max();
    }
    if (!std::exchange(other.got_data, false)) return;
    other.stalled_with = false;
    // The sender's probes may be queued behind its data, so it is reassured without being asked.
    if (state_.now - other.last_data >= patience_) {
      other.last_data = state_.now;
      other.alive_due = true;
      state_.want_write(other);
    }
  }

  /// All that a peer which has left had to send is here.
  static bool awaits(const operation::link_state& link) {
    return link.unfinished > 0 && !link.other->left;
  }

  void ask_after(operation& op) {
    if (state_.now - op.watched.probed < patience_) return;
    op.watched.probed = state_.now;
    for (const operation::link_state& link : op.links) {
      if (!awaits(link)) continue;
      peer& other = *link.other;
      other.asked_since = std::min(other.asked_since, state_.now);
      other.stalled_with = true;
      if (other.messages.size() <= other.visits.size()) state_.probe(other, op.entry);
    }
  }

  /// The first probe goes out after the patience.
  duration silence_of(const peer& other, const operation& op) const {
    if (other.asked_since == instant::max()) return duration{0};
    return std::min(state_.now - other.asked_since + patience_, state_.now - op.started);
  }

  void judge(operation& op) {
    if (op.among->failure) return;
    std::vector<int> silent;
    for (const operation::link_state& link : op.links) {
      if (!awaits(link)) continue;
      const duration silence = silence_of(*link.other, op);
      if (silence >= timeout_ - patience_) roll_.call(op);
      if (silence >= timeout_) silent.push_back(link.other->rank);
    }
    if (!silent.empty()) return time_out(silent, roll_.missing(op, silent));
    check_for_deadlock(op);
    if (state_.settings.log && state_.now - op.started >= timeout_ && !op.watched.warned) {
      const std::vector<int> missing = roll_.missing(op, {});
      op.watched.warned = !missing.empty();
      if (missing.empty()) return;
      state_.log(log_level::warning,
                 {op.entry.record.describe(), " has waited ", format_duration(timeout_), " for ",
                  state_.names_of(missing)});
    }
  }

  void judge_closing() {
    std::vector<int> silent;
    for (const peer* other : state_.peers) {
      if (awaits_answer(*other) &&
          state_.now - std::max(other->last_heard, closing_since_) >= timeout_) {
        silent.push_back(other->rank);
      }
    }
    if (!silent.empty()) time_out(silent, {});
  }

  void time_out(const std::vector<int>& silent, const std::vector<int>& missing) {
    std::string trouble;
    for (const int rank : silent) {
      if (trouble.empty()) trouble = pipes_.trouble_with(rank);
    }
    const std::string cause =
        concat({state_.names_of(silent), " neither sent nor answered for ",
                format_duration(timeout_), " (COPPICE_TIMEOUT)", trouble.empty() ? "" : ": ",
                trouble, missing.empty() ? "" : "; also missing: ", state_.names_of(missing)});
    for (const int rank : silent) state_.expel({errc::timed_out, rank, cause});
  }

  /// Twice the timeout, so that a silent rank is found first by its neighbours.
  void check_for_deadlock(const operation& op) {
    if (state_.now - std::max(last_progress_, op.started) < 2 * timeout_) return;
    for (const operation::link_state& link : op.links) {
      if (link.unfinished == 0) continue;
      return state_.raise(*op.among, state_.blame(errc::mismatch, link.other->rank,
                                                  {"is waiting too, and nothing has moved for ",
                                                   format_duration(2 * timeout_),
                                                   ": the ranks' calls wait for each other"}));
    }
  }

  engine_state& state_;
  transport_set& pipes_;
  duration timeout_;
  duration patience_;
  roll_call roll_;
  instant next_look_{};
  instant last_progress_{};
  instant closing_since_{};
  bool was_away_ = false;
};

}  // namespace coppice::detail
