// A rank sees only its neighbours in the plan. So shortly before a stalled call fails, it asks all
// members where they are, and its error can then list everyone who is missing.
#pragma once

#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/peer_table.hpp>

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

class roll_call {
 public:
  roll_call(engine_context& context, peer_table& peers, group_table& groups,
            const std::uint64_t& epoch)
      : context_(context),
        peers_(peers),
        groups_(groups),
        epoch_(epoch),
        alarms_(context.nodes()) {}

  instant next_alarm() const {
    return alarms_.empty() ? instant::max() : alarms_.begin()->first.first;
  }

  void begin(operation& op) {
    op.roll.bytes_at_alarm.reset();
    op.roll.called = op.roll.warned = false;
    op.roll.answers.clear();
    op.roll.answers.reserve(op.links.size());
    // A posted receive's deadline is the matcher's business.
    const bool posted = op.unfinished > 0 && op.done.empty();
    set_alarm(op, op.deadline == instant::max() || posted ? instant::max()
                                                          : op.deadline - 2 * lead_of(op));
  }

  void end(const operation& op) {
    if (op.roll.alarm != instant::max()) alarms_.erase({op.roll.alarm, op.serial});
  }

  void check_deadlines() {
    while (next_alarm() <= context_.now) {
      operation& op = *alarms_.begin()->second;
      alarms_.erase(alarms_.begin());
      set_alarm(op, approach_deadline(op));
    }
  }

  void probe(peer& to, const ledger::entry& about) {
    peers_.post_unless_backed_up(
        to, {frame_header::of(frame_kind::probe, about.id, epoch_, 0, sizeof(call_record)),
             about.record});
  }

  /// Each answer takes a connection, so a larger group is not asked.
  void call(operation& op, std::size_t largest = 512) {
    if (!is_for_all(op.entry.id.channel) || op.among->members.size() > largest) return;
    if (std::exchange(op.roll.called, true)) return;
    for (const int rank : op.among->members) {
      if (!can_ask(rank)) continue;
      peers_.connect(peers_.at(rank));
      probe(peers_.at(rank), op.entry);
    }
  }

  static void note(operation& op, int rank, standing said) {
    for (auto& [known, answer] : op.roll.answers) {
      if (known == rank) return void(answer = said);
    }
    op.roll.answers.emplace_back(rank, said);
  }

  /// Those who have not answered the roll call, or are doing something else than this library's.
  std::vector<int> missing(const operation& op, std::span<const int> except,
                           standing up_to = standing::absent) const {
    std::vector<int> ranks;
    for (const int rank : op.among->members) {
      standing said = op.roll.called && can_ask(rank) ? standing::unsaid : standing::running;
      for (const auto& [known, answer] : op.roll.answers) {
        if (known == rank) said = answer;
      }
      if (said <= up_to && std::find(except.begin(), except.end(), rank) == except.end())
        ranks.push_back(rank);
    }
    return ranks;
  }

 private:
  bool can_ask(int rank) const {
    const peer* const other = peers_.find(rank);
    return (other == nullptr || other->is_present()) && rank != context_.rank &&
           context_.net.reaches(context_.rank, rank) && context_.net.reaches(rank, context_.rank);
  }

  duration lead_of(const operation& op) const {
    if (op.deadline <= op.started) return duration{0};
    return std::min(context_.patience(), (op.deadline - op.started) / 4);
  }

  void set_alarm(operation& op, instant when) {
    op.roll.alarm = when;
    if (when != instant::max()) alarms_.emplace(std::pair{when, op.serial}, &op);
  }

  /// Three alarms: to note how far it is, to call the roll if it got no further, and to fail.
  /// Returns the next.
  instant approach_deadline(operation& op) {
    // All members tend to have the same deadline, and would all dial each other.
    constexpr std::size_t largest = 64;
    if (context_.now >= op.deadline) {
      miss_deadline(op);
      return instant::max();
    }
    std::uint64_t bytes = 0;
    for (const std::uint64_t done : op.done) bytes += done;
    const auto before = std::exchange(op.roll.bytes_at_alarm, bytes);
    if (before == bytes && op.deadline - context_.now >= lead_of(op) / 2) call(op, largest);
    return before || context_.now >= op.deadline - lead_of(op) ? op.deadline
                                                               : op.deadline - lead_of(op);
  }

  void miss_deadline(const operation& op) {
    if (op.unfinished == 0 || op.among->failure) return;
    std::vector<int> ranks = missing(op, {});
    if (ranks.empty()) ranks = missing(op, {}, standing::behind);
    for (const operation::link_state& link : op.links) {
      if (ranks.empty() && link.unfinished > 0) ranks.push_back(link.other->rank);
    }
    groups_.raise(*op.among, {errc::timed_out, ranks.empty() ? context_.rank : ranks.front(),
                              concat({"the deadline of ", context_.name_of(context_.rank),
                                      " passed", ranks.empty() ? "" : " while it waited for ",
                                      context_.names_of(ranks)})});
  }

  const engine_context& context_;
  peer_table& peers_;
  group_table& groups_;
  const std::uint64_t& epoch_;
  std::pmr::map<std::pair<instant, std::uint64_t>, operation*> alarms_;
};

}  // namespace coppice::detail
