// A rank sees only its neighbours in the plan. So shortly before a stalled call fails, it asks all
// members where they are, and its error can then list everyone who is missing.
#pragma once

#include <coppice/detail/engine/engine_state.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace coppice::detail {

class roll_call {
 public:
  roll_call(engine_state& state, transport_set& pipes, duration patience)
      : state_(state), pipes_(pipes), patience_(patience) {}

  instant next_alarm() const { return state_.active.empty() ? instant::max() : next_alarm_; }

  void begin(operation& op) {
    operation::vigil& watched = op.watched;
    watched.probed = op.started;
    watched.bytes_at_alarm.reset();
    watched.roll_called = watched.warned = false;
    watched.answers.clear();
    watched.answers.reserve(op.links.size());
    watched.alarm = op.deadline == instant::max() ? op.deadline : op.deadline - 2 * lead_of(op);
    next_alarm_ = std::min(next_alarm_, watched.alarm);
  }

  void check_deadlines() {
    if (state_.now < next_alarm_) return;
    next_alarm_ = instant::max();
    for (operation* op : state_.active) {
      if (state_.now >= op->watched.alarm) approach_deadline(*op);
      next_alarm_ = std::min(next_alarm_, op->watched.alarm);
    }
  }

  /// Each answer takes a connection, so a larger group is not asked.
  void call(operation& op, std::size_t largest = 512) {
    if (!is_for_all(op.entry.id.channel) || op.among->members.size() > largest) return;
    if (std::exchange(op.watched.roll_called, true)) return;
    for (const int rank : op.among->members) {
      if (!can_ask(rank)) continue;
      peer& other = state_.peer_at(rank);
      if (!other.open) pipes_.open(rank);
      state_.probe(other, op.entry);
    }
  }

  static void note(operation& op, int rank, standing said) {
    for (auto& [known, answer] : op.watched.answers) {
      if (known == rank) return void(answer = said);
    }
    op.watched.answers.push_back({rank, said});
  }

  /// Those who have not answered the roll call, or are doing something else than this library's.
  std::vector<int> missing(const operation& op, std::span<const int> except,
                           standing up_to = standing::absent) const {
    std::vector<int> ranks;
    for (const int rank : op.among->members) {
      standing said =
          op.watched.roll_called && can_ask(rank) ? standing::unsaid : standing::running;
      for (const auto& [known, answer] : op.watched.answers) {
        if (known == rank) said = answer;
      }
      if (said <= up_to && std::find(except.begin(), except.end(), rank) == except.end())
        ranks.push_back(rank);
    }
    return ranks;
  }

 private:
  bool can_ask(int rank) const {
    const peer* const other = state_.known(rank);
    if (other && (other->gone || other->left || other->expelled)) return false;
    return rank != state_.rank && state_.net.reaches(state_.rank, rank) &&
           state_.net.reaches(rank, state_.rank);
  }

  duration lead_of(const operation& op) const {
    return op.deadline <= op.started ? duration{0}
                                     : std::min(patience_, (op.deadline - op.started) / 4);
  }

  /// Three alarms: to note how far it is, to call the roll if it got no further, and to fail.
  void approach_deadline(operation& op) {
    // All members tend to have the same deadline, and would all dial each other.
    constexpr std::size_t largest = 64;
    if (state_.now >= op.deadline) {
      op.watched.alarm = instant::max();
      return miss_deadline(op);
    }
    std::uint64_t bytes = 0;
    for (const std::uint64_t done : op.done) bytes += done;
    const auto before = std::exchange(op.watched.bytes_at_alarm, bytes);
    op.watched.alarm = before ? op.deadline : op.deadline - lead_of(op);
    if (before == bytes && op.deadline - state_.now >= lead_of(op) / 2) call(op, largest);
  }

  void miss_deadline(const operation& op) {
    if (op.unfinished == 0) return;
    std::vector<int> ranks = missing(op, {});
    if (ranks.empty()) ranks = missing(op, {}, standing::behind);
    for (const operation::link_state& link : op.links) {
      if (ranks.empty() && link.unfinished > 0) ranks.push_back(link.other->rank);
    }
    state_.raise(*op.among,
                 {errc::timed_out, ranks.empty() ? state_.rank : ranks.front(),
                  concat({"the deadline of ", state_.name_of(state_.rank), " passed",
                          ranks.empty() ? "" : " while it waited for ", state_.names_of(ranks)})});
  }

  engine_state& state_;
  transport_set& pipes_;
  duration patience_;
  instant next_alarm_ = instant::max();
};

}  // namespace coppice::detail
