// How the members of a failed group agree on who is left.
//
// Each joins the lowest member that it has not given up on, and says whom it has given up on. That
// one decides once all others have joined or been given up on. A member never again listens to one
// that it has given up on, and one that knows a decision gives it to whoever asks, even after it
// has closed the group. So a leader that dies in mid-decision is followed by one that learns it.
#pragma once

#include <coppice/detail/engine/engine_state.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Ranks of the job, in the form in which they travel.
class rank_set {
 public:
  explicit rank_set(int ranks) : bits(ceil_div(ranks, 8), '\0') {}

  bool has(int rank) const { return (bits[rank / 8] >> (rank % 8) & 1) != 0; }
  void add(int rank) { bits[rank / 8] = static_cast<char>(bits[rank / 8] | 1 << (rank % 8)); }

  void add_all(const std::string& more) {
    for (std::size_t at = 0; at < bits.size(); ++at)
      bits[at] = static_cast<char>(bits[at] | more[at]);
  }

  std::string bits;
};

class survivors {
 public:
  survivors(engine_state& state, transport_set& pipes, duration patience)
      : state_(state), pipes_(pipes), patience_(patience) {}

  void begin(std::uint64_t id, const std::vector<int>& members) {
    round_of(id).members = members;
    open_.push_back(id);
  }

  /// Null until it is known and passed on. It lacks this rank if the others gave up on it.
  const rank_set* outcome(std::uint64_t id) const {
    const bool open = std::find(open_.begin(), open_.end(), id) != open_.end();
    return open ? nullptr : &rounds_.at(id)->chosen;
  }

  bool idle() const { return open_.empty(); }

  instant next_deadline() const {
    instant next = instant::max();
    for (const std::uint64_t id : open_) next = std::min(next, rounds_.at(id)->next_beat);
    return next;
  }

  /// Returns whether a round has ended.
  bool advance() {
    const std::size_t before = open_.size();
    std::erase_if(open_, [&](std::uint64_t id) { return advance(id, *rounds_.at(id)); });
    return open_.size() < before;
  }

  void take_ballot(peer& from) {
    const std::uint64_t id = from.header.group;
    const auto kind = static_cast<ballot>(from.header.stream);
    round& held = round_of(id);
    if (held.decided) {
      if (kind != ballot::decision && from.messages.size() < 4096)
        send(from.rank, id, ballot::decision, held.chosen);
      return;
    }
    if (held.given_up.has(from.rank)) return;
    if (kind == ballot::decision) return decide(held, from.text);
    held.given_up.add_all(from.text);
    if (kind == ballot::join) held.joined.add(from.rank);
    if (kind == ballot::ask && from.rank == held.leader) held.since = state_.now;
  }

 private:
  enum class ballot : std::uint8_t { join, ask, decision };

  struct round {
    explicit round(int ranks) : given_up(ranks), joined(ranks), chosen(ranks) {}

    std::vector<int> members;  // once this rank takes part
    rank_set given_up;
    rank_set joined;
    rank_set chosen;
    int leader = -1;
    instant since{};  // when it became the leader, or was last heard from
    instant next_beat{};
    bool decided = false;
    bool passed_on = false;
  };

  round& round_of(std::uint64_t id) {
    constexpr std::size_t most_kept = 256;
    if (const auto found = rounds_.find(id); found != rounds_.end()) return *found->second;
    by_age_.push_back(id);
    if (by_age_.size() > most_kept && outcome(by_age_.front()) != nullptr) {
      rounds_.erase(by_age_.front());
      by_age_.erase(by_age_.begin());
    }
    return *(rounds_[id] = std::make_unique<round>(state_.net.size()));
  }

  static void decide(round& held, const std::string& chosen) {
    held.chosen.bits = chosen;
    held.decided = true;
  }

  bool is_lost(int rank) const {
    const peer* const other = state_.known(rank);
    return other != nullptr && (other->gone || other->left || other->expelled);
  }

  void send(int rank, std::uint64_t id, ballot kind, const rank_set& ranks) {
    if (rank == state_.rank || is_lost(rank)) return;
    peer& to = state_.peer_at(rank);
    if (!to.open) pipes_.open(rank);
    state_.post(to, {frame_header::of(frame_kind::ballot, {id}, 0, static_cast<int>(kind),
                                      ranks.bits.size()),
                     {},
                     std::make_shared<const std::string>(ranks.bits)});
  }

  bool advance(std::uint64_t id, round& held) {
    if (state_.casualties.contains(state_.rank) || held.given_up.has(state_.rank)) return true;
    if (!held.decided) deliberate(id, held);
    if (!held.decided) return false;
    if (held.leader != state_.rank) return true;
    if (!std::exchange(held.passed_on, true)) {
      for (const int rank : held.members) send(rank, id, ballot::decision, held.chosen);
      held.next_beat = state_.now + patience_;
    }
    // The program may now stay away for long.
    return state_.now >= held.next_beat ||
           std::none_of(held.members.begin(), held.members.end(), [&](int rank) {
             const peer* const other = state_.known(rank);
             return other && held.chosen.has(rank) && !is_lost(rank) &&
                    !(other->messages.empty() && other->writable);
           });
  }

  void deliberate(std::uint64_t id, round& held) {
    if (held.leader >= 0 && state_.now - held.since >= state_.settings.timeout) {
      for (const int rank : held.members) {
        const bool awaited =
            held.leader == state_.rank ? !held.joined.has(rank) : rank == held.leader;
        if (awaited) held.given_up.add(rank);
      }
    }
    held.joined.add(state_.rank);
    int leader = -1;
    bool all_joined = true;
    rank_set left(state_.net.size());
    for (const int rank : held.members) {
      if (is_lost(rank)) held.given_up.add(rank);
      if (held.given_up.has(rank)) continue;
      if (leader < 0) leader = rank;
      all_joined &= held.joined.has(rank);
      left.add(rank);
    }
    if (std::exchange(held.leader, leader) != leader) {
      held.since = held.next_beat = state_.now;
      send(leader, id, ballot::join, held.given_up);
    }
    if (leader == state_.rank && all_joined) return decide(held, left.bits);
    if (state_.now < held.next_beat) return;
    held.next_beat = state_.now + patience_;
    if (leader != state_.rank) return;
    // Asking shows that the leader is there, and draws out a decision that was made before.
    for (const int rank : held.members) {
      const peer* const other = state_.known(rank);
      const bool backed_up = other != nullptr && other->messages.size() > 8;
      if (left.has(rank) && !backed_up) send(rank, id, ballot::ask, held.given_up);
    }
  }

  engine_state& state_;
  transport_set& pipes_;
  duration patience_;
  std::map<std::uint64_t, std::unique_ptr<round>> rounds_;
  std::vector<std::uint64_t> by_age_;
  std::vector<std::uint64_t> open_;
};

}  // namespace coppice::detail
