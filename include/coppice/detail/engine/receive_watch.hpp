// Ends the posted receives that no message can come for.
//
// A receive from any rank needs no rank in particular, so it holds nobody's silence against them.
// It asks only the next member that has not closed, and all members only once the whole group has
// been quiet for half the timeout. A death reaches it as it does any call, from the rank's peers.
#pragma once

#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/matcher.hpp>
#include <coppice/detail/engine/peer_table.hpp>
#include <coppice/detail/engine/roll_call.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

class receive_watch {
 public:
  receive_watch(engine_context& context, peer_table& peers, group_table& groups, matcher& receives,
                roll_call& roll)
      : context_(context), peers_(peers), groups_(groups), matcher_(receives), roll_(roll) {}

  /// This rank has been away, so the time until now was nobody's silence.
  void start_over() { present_since_ = context_.now; }

  /// `standstill` is the failure detector's.
  void look(duration standstill) {
    asks_ = context_.now >= next_question_;
    if (asks_) next_question_ = context_.now + context_.patience();
    matcher::waiter_table& all = matcher_.waiting();
    for (auto next = all.begin(); next != all.end();) {
      auto& [name, those] = *next++;  // this entry may go
      group& among = *groups_.find(name.first);
      if (among.failure) continue;
      const instant since = std::max(those.since, present_since_);
      if (name.second == any_rank) {
        watch_all(among, since, standstill);
      } else {
        watch_one(among, peers_.at(name.second), those, since);
      }
    }
  }

  /// For a rank that waits while nothing moves anywhere.
  void raise_all(std::string_view cause) {
    for (const auto& [name, those] : matcher_.waiting()) {
      const int rank = name.second;
      groups_.raise(
          name.first,
          {errc::mismatch, rank == any_rank ? context_.rank : rank,
           concat({rank == any_rank ? "every rank" : context_.name_of(rank), " ", cause})});
    }
  }

 private:
  /// One that went because of a failure is given time for the news of that to come.
  bool has_closed(const group& among, int rank) {
    using std::chrono::milliseconds;
    if (const auto departure = among.departed.find(rank); departure != among.departed.end()) {
      if (departure->second) return true;
      groups_.suspect(closed_early(rank), among.id, milliseconds(1000));
      return false;
    }
    const peer* const other = peers_.find(rank);
    return other != nullptr && other->has_left() &&
           context_.now - other->absent_since >= milliseconds(50);
  }

  fault closed_early(int rank) const {
    return context_.blame(errc::peer_failed, rank,
                          {"closed its communicator without making this call"});
  }

  void watch_one(group& among, peer& from, matcher::waiters& those, instant since) {
    if (has_closed(among, from.rank)) {
      // The program may be just about to withdraw them, so they last until the next look.
      if (std::exchange(those.deserted, true))
        matcher_.dismiss_all(among.id, from.rank, closed_early(from.rank));
      return;
    }
    if (from.is_lost() && from.standing == presence::member) return groups_.suspect_loss(from);
    if (asks_ && context_.now - since >= context_.patience()) ask(among, from);
    const duration timeout = context_.settings.timeout;
    if (context_.now - since >= timeout && !std::exchange(those.warned, true)) {
      context_.log(log_level::warning, {"a receive has waited ", format_duration(timeout), " for ",
                                        context_.name_of(from.rank)});
    }
  }

  void watch_all(group& among, instant since, duration standstill) {
    const std::vector<int> senders = possible_senders(among);
    if (senders.empty()) return give_up(among);
    instant heard = since;
    for (const int rank : senders) heard = std::max(heard, last_heard(rank));
    const duration waited = context_.now - since;
    const duration quiet = std::max(context_.now - heard, std::min(standstill, waited));
    const duration timeout = context_.settings.timeout;
    if (quiet >= timeout) report_silence(among, senders);
    if (!asks_ || waited < context_.patience()) return;
    // Where some have closed, others are likely to have, and are found in a few rounds.
    const std::size_t count =
        quiet >= timeout / 2 ? senders.size() : among.members.size() - senders.size();
    for (std::size_t at = 0; at < std::min(count, senders.size()); ++at)
      ask(among, peers_.at(senders[at]));
  }

  /// In a ring, from this rank on.
  std::vector<int> possible_senders(const group& among) {
    std::vector<int> senders;
    const std::size_t size = among.members.size();
    for (std::size_t distance = 1; distance < size; ++distance) {
      const int rank = among.members[(among.rank + distance) % size];
      const peer* const other = peers_.find(rank);
      const bool gone = other != nullptr && other->is_lost() && other->only_asked;
      if (!gone && !has_closed(among, rank) && context_.net.reaches(rank, context_.rank))
        senders.push_back(rank);
    }
    return senders;
  }

  instant last_heard(int rank) const {
    const peer* const other = peers_.find(rank);
    return other ? other->watch.last_heard : instant{};
  }

  /// A rank that is alone from the start can only be waiting for itself.
  void give_up(const group& among) {
    const peer* const self = peers_.find(context_.rank);
    if (among.members.size() == 1 || (self && !self->out.envelopes.empty())) return;
    matcher_.dismiss_all(
        among.id, any_rank,
        {errc::peer_failed, any_rank,
         "every other rank has closed its communicator or ended, so no message can come"});
  }

  /// If all answer, the calls wait for each other, which the failure detector reports.
  void report_silence(const group& among, std::vector<int> senders) {
    std::erase_if(senders, [&](int rank) {
      return context_.now - last_heard(rank) < context_.settings.timeout;
    });
    if (senders.empty()) return;
    matcher_.dismiss_endless(
        among.id, context_.silence_of(senders, senders.front(), ", and no other rank is at work"));
  }

  /// The question names the group, so a rank that has closed it says so.
  void ask(const group& among, peer& other) {
    constexpr std::size_t most_queued = 64;
    if (!other.is_present() || other.messages.size() > most_queued ||
        !context_.net.reaches(context_.rank, other.rank)) {
      return;
    }
    if (other.pipe == pipe_state::unopened && other.awaited == 0) other.only_asked = true;
    peers_.connect(other);
    other.watch.stalled_with = true;
    roll_.probe(other, {{among.id, no_channel}});
  }

  engine_context& context_;
  peer_table& peers_;
  group_table& groups_;
  matcher& matcher_;
  roll_call& roll_;
  instant present_since_{};
  instant next_question_{};
  bool asks_ = false;  // in this look
};

}  // namespace coppice::detail
