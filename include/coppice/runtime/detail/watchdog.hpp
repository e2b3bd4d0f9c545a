// A dead peer fails no receive, so the engine has to ask whether the ranks it waits for are there.
#pragma once

#include <coppice/core/quantities.hpp>
#include <coppice/runtime/detail/engine_state.hpp>

#include <algorithm>
#include <string>
#include <vector>

namespace coppice::detail {

class watchdog {
 public:
  explicit watchdog(engine_state& state)
      : state_(state),
        timeout_(state.settings.timeout),
        patience_(std::min<duration>(timeout_ / 4, std::chrono::seconds(1))) {}

  instant next_look() const {
    const auto& suspected = state_.suspected;
    return suspected ? std::min(next_look_, suspected->until.value_or(state_.now)) : next_look_;
  }

  void begin_closing() { closing_since_ = state_.now; }

  void look() {
    if (auto& suspected = state_.suspected) {
      if (!suspected->until) suspected->until = state_.now + suspected->grace;
      if (state_.now >= *suspected->until) state_.raise(suspected->what);
    }
    if (state_.now < next_look_) return;
    next_look_ = state_.now + patience_ / 4;
    for (peer* other : state_.peers) take_stock(*other);
    if (std::exchange(state_.moved, false)) last_progress_ = state_.now;
    std::vector<int> silent;
    for (const operation* op : state_.active) watch(*op, silent);
    for (const peer* other : state_.peers) {
      if (state_.closing && awaits_answer(*other) &&
          silence_of(*other, closing_since_) >= timeout_) {
        silent.push_back(other->rank);
      }
    }
    if (!silent.empty()) return state_.raise(timed_out(silent));
    for (const operation* op : state_.active) check_for_deadlock(*op);
  }

  static bool awaits_answer(const peer& other) {
    return other.open && !other.gone &&
           !(other.said_last && other.writable && (other.answered || other.left));
  }

 private:
  duration silence_of(const peer& other, instant since) const {
    return state_.now - std::max(other.last_heard, since);
  }

  void take_stock(peer& other) {
    if (std::exchange(other.heard, false)) other.last_heard = state_.now;
    if (!std::exchange(other.got_data, false)) return;
    other.stalled_with = false;
    // The sender's probes may be queued behind its data, so it is reassured without being asked.
    if (state_.now - other.last_data >= patience_) {
      other.last_data = state_.now;
      other.alive_due = true;
      state_.want_write(other);
    }
  }

  void watch(const operation& op, std::vector<int>& silent) {
    for (std::size_t link = 0; link < op.links.size(); ++link) {
      if (op.links[link].unfinished == 0) continue;
      peer& other = state_.peer_at(op.code().links[link].peer);
      if (other.left) continue;  // all that it had to send is here
      if (silence_of(other, op.started) >= timeout_) silent.push_back(other.rank);
      if (state_.now - std::max({other.last_data, other.last_asked, op.started}) < patience_)
        continue;
      other.last_asked = state_.now;
      other.stalled_with = true;
      other.probe_due = op.entry;
      state_.want_write(other);
    }
  }

  fault timed_out(const std::vector<int>& silent) const {
    constexpr std::size_t most_named = 16;
    std::string names = state_.name_of(silent.front());
    for (std::size_t i = 1; i < std::min(silent.size(), most_named); ++i) {
      names += ", " + state_.name_of(silent[i]);
    }
    if (silent.size() > most_named) names += concat({" and ", silent.size() - most_named, " more"});
    return {errc::timed_out, silent.front(),
            concat({names, " neither sent nor answered for ", format_duration(timeout_),
                    " (COPPICE_TIMEOUT)"})};
  }

  /// Twice the timeout, so that a silent rank is found first by its neighbours.
  void check_for_deadlock(const operation& op) {
    if (state_.now - std::max(last_progress_, op.started) < 2 * timeout_) return;
    for (std::size_t link = 0; link < op.links.size(); ++link) {
      if (op.links[link].unfinished == 0) continue;
      return state_.raise(
          state_.blame(errc::mismatch, op.code().links[link].peer,
                       {"is waiting too, and nothing has moved for ", format_duration(2 * timeout_),
                        ": the ranks' calls wait for each other"}));
    }
  }

  engine_state& state_;
  duration timeout_;
  duration patience_;  // before a quiet peer is probed
  instant next_look_{};
  instant last_progress_{};
  instant closing_since_{};
};

}  // namespace coppice::detail
