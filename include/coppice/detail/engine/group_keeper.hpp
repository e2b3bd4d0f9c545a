// Groups come and go without a round trip: their members work out the same id, and what comes for
// a group that has not begun here waits like any early call.
#pragma once

#include <coppice/detail/engine/engine_state.hpp>
#include <coppice/detail/engine/express.hpp>
#include <coppice/detail/engine/inbox.hpp>

#include <chrono>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace coppice::detail {

class group_keeper {
 public:
  group_keeper(engine_state& state, inbox& arrivals, express& short_path)
      : state_(state), inbox_(arrivals), express_(short_path) {}

  group& add(std::uint64_t id, std::vector<int> members) {
    group& made = *(state_.groups[id] = std::make_unique<group>());
    made.id = id;
    made.members = std::move(members);
    made.rank = made.rank_of(state_.rank);
    if (const fault* earlier = state_.earlier_failure(made)) state_.raise(made, *earlier);
    return made;
  }

  /// Tells the members that have a pipe to this rank that it makes no more calls.
  void leave(const group& among) {
    if (among.failure) return;
    const ledger::channel mine = among.calls.state_of(collective_channel(0), -1);
    for (const int rank : among.members) {
      peer* const other = state_.known(rank);
      if (!other || !other->open) continue;
      other->partner = true;
      state_.post(*other,
                  {frame_header::of(frame_kind::leave, {among.id, 0, mine.next}, mine.signature)});
    }
  }

  /// The last chance to see that ranks disagreed.
  void check_accounts(group& among) {
    const ledger::channel mine = among.calls.state_of(collective_channel(0), -1);
    for (peer* other : state_.peers) {
      const peer::departure* const theirs = other->departure_from(among);
      if (inbox_.drop(*other, among.id)) {
        state_.raise(among, state_.blame(errc::mismatch, other->rank,
                                         {"sent data for a call that ", state_.name_of(state_.rank),
                                          " never made"}));
      } else if (theirs && theirs->calls.signature != mine.signature) {
        state_.raise(among,
                     state_.blame(errc::mismatch, other->rank,
                                  {"made other collective calls than ", state_.name_of(state_.rank),
                                   ": ", theirs->calls.next, " against ", mine.next}));
      }
    }
  }

  /// It must have no operation.
  void remove(group& among) {
    observe(among, nullptr);
    express_.forget(among);
    for (peer* other : state_.peers) {
      std::erase_if(other->departures,
                    [&](const peer::departure& each) { return each.group_id == among.id; });
    }
    state_.remember(among.id, std::nullopt);
    state_.groups.erase(state_.groups.find(among.id));
  }

  void observe(group& among, traffic_observer* observer) {
    state_.observers += (observer ? 1 : 0) - (among.observer ? 1 : 0);
    among.observer = observer;
  }

  void abandon(group& among) {
    state_.raise(among,
                 state_.blame(errc::peer_failed, state_.rank, {"threw an exception in mid-call"}));
  }

  /// Fails a new operation that needs a peer which is no longer there.
  void check_present(operation& op) {
    for (int link = 0; link < std::ssize(op.links); ++link) {
      const peer& other = *op.links[link].other;
      if (other.left || other.departure_from(*op.among)) {
        check_not_needed(other, {&op, link});
      } else if (other.gone && !other.expelled) {
        state_.suspect_loss(other);
      }
    }
  }

  void take_leave(peer& from) {
    const std::uint64_t id = from.header.group;
    std::erase_if(from.early_grants, [&](const frame_header& grant) { return grant.group == id; });
    group* const among = state_.group_of(id);
    if (!among || from.departure_from(*among)) return;
    from.departures.push_back({id, {from.header.sequence, from.header.value}});
    for (const peer::visit& each : from.visits) {
      if (each.op->among == among) check_not_needed(from, each);
    }
  }

  void take_goodbye(peer& from) {
    from.left = true;
    for (const peer::visit& each : from.visits) check_not_needed(from, each);
    state_.want_write(from);
  }

 private:
  void check_not_needed(const peer& absent, peer::visit each) {
    if (!each.op->needs(each.link)) return;
    fault what = state_.blame(errc::peer_failed, absent.rank,
                              {"closed its communicator without making this call"});
    if (absent.departure_from(*each.op->among))
      return state_.raise(*each.op->among, std::move(what));
    // It may have gone because of a failure, the news of which is on its way.
    state_.suspect(std::move(what), each.op->among->id, std::chrono::milliseconds(50));
  }

  engine_state& state_;
  inbox& inbox_;
  express& express_;
};

}  // namespace coppice::detail
