// What follows a failure. Other members are told, and the transports give back the buffers, before
// the caller hears: it may then free them, or exit. The pipes go on, for other groups.
#pragma once

#include <coppice/detail/engine/engine_state.hpp>
#include <coppice/detail/engine/inbox.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

class aftermath {
 public:
  aftermath(engine_state& state, inbox& arrivals, transport_set& pipes)
      : state_(state), inbox_(arrivals), pipes_(pipes) {}

  /// Tells of new failures.
  void spread() {
    std::map<std::pair<int, std::uint64_t>, audience> news;  // by the rank expelled, or the group
    for (const auto& [id, among] : state_.groups) {
      const std::optional<fault>& failure = among->failure;
      if (!failure || std::exchange(among->told, true)) continue;
      const fault& what = *failure;
      for (peer* other : state_.peers) inbox_.drop(*other, id);
      // A peer that is merely slow to say goodbye has all that it needs, and is left in peace.
      if (state_.closing && what.code == errc::timed_out) continue;
      if (what.fatal && what.rank == state_.rank && what.second_hand) continue;
      audience& those =
          news[what.fatal ? std::pair{what.rank, std::uint64_t{0}} : std::pair{-1, id}];
      those.what = &what;
      choose_hearers(*among, those.chosen);
    }
    for (const auto& [key, those] : news) tell(key.second, those);
  }

  /// Takes a failed operation off the pipes.
  void withdraw(operation& op) {
    op.failed = true;
    for (const operation::link_state& link : op.links) {
      peer& other = *link.other;
      const bool filling = other.receiving == &op;
      if (filling) {
        other.receiving = nullptr;
        other.discarding = true;
      }
      const bool writing = other.outgoing.disown(op);
      if (pipes_closed_ || (!writing && !(filling && other.room_lent))) continue;
      borrowers_.push_back({&other, writing, filling && other.room_lent, state_.now});
    }
  }

  /// The transport has finished with a write, or with a room.
  void returned(const peer& other, bool write) {
    for (loan& each : borrowers_) {
      if (each.to == &other) (write ? each.pieces : each.room) = false;
    }
  }

  /// Whether callers may hear of their failures now.
  bool is_over() {
    if (pipes_closed_) return true;
    std::erase_if(borrowers_, [&](const loan& each) { return is_returned(each); });
    const bool told = state_.now >= told_by_ || !pipes_.notifying();
    for (const loan& each : borrowers_) {
      if (state_.now < due(each)) continue;
      state_.expel(state_.blame(errc::peer_failed, state_.rank,
                                {"had to close its transport to get back a buffer from ",
                                 state_.name_of(each.to->rank)}));
      if (told && !state_.unsettled) close_pipes(false);
      return pipes_closed_;
    }
    return told && borrowers_.empty();
  }

  instant next_deadline() const {
    return borrowers_.empty() ? told_by_ : state_.now + last_gasp / 4;
  }

  /// Nothing is lent once the pipes are closed.
  void close_pipes(bool in_order) {
    if (!std::exchange(pipes_closed_, true)) pipes_.shut_down(in_order);
    borrowers_.clear();
    for (peer* other : state_.peers) other->gone = true;
  }

  bool pipes_closed() const { return pipes_closed_; }

  void take_notice(std::string_view message) {
    notice head;
    if (message.size() < sizeof head) return;
    std::memcpy(&head, message.data(), sizeof head);
    const auto in_job = [&](int rank) { return rank >= 0 && rank < state_.net.size(); };
    // A rank that was cut off takes all others for dead.
    if (!in_job(head.rank) || !in_job(head.sender) || head.code <= 0 ||
        state_.casualties.contains(head.sender))
      return;
    fault what{static_cast<errc>(head.code), head.rank, std::string(message.substr(sizeof head)),
               false, true};
    head.fatal != 0 ? state_.expel(std::move(what)) : state_.raise(head.among, std::move(what));
  }

 private:
  static constexpr duration longest_hold = std::chrono::seconds(1);
  /// For what a dead peer had sent to arrive.
  static constexpr duration last_gasp = std::chrono::milliseconds(100);

  struct notice {
    std::uint64_t among = 0;
    std::int32_t code = 0;
    std::int32_t rank = 0;
    std::int32_t sender = 0;
    std::int32_t fatal = 0;
  };

  struct audience {
    const fault* what = nullptr;
    std::vector<int> chosen{};  // a flag for each rank of the job
  };

  struct loan {
    const peer* to = nullptr;
    bool pieces = false;
    bool room = false;
    instant since{};
  };

  bool is_returned(const loan& lent) {
    const peer& other = *lent.to;
    if ((!lent.pieces && !lent.room) || pipes_.let_go(other.rank)) return true;
    if (!other.carrier || !(other.gone || other.expelled)) return false;
    other.carrier->forsake(other.rank, other.gone && state_.now - lent.since >= last_gasp);
    return pipes_.let_go(other.rank);
  }

  /// Closing the pipes ends all groups, so a peer that may be merely busy is given longer if there
  /// are others.
  instant due(const loan& lent) const {
    const bool others = std::any_of(state_.groups.begin(), state_.groups.end(),
                                    [](const auto& each) { return !each.second->failure; });
    const bool hopeful = others && !lent.to->gone && !lent.to->expelled;
    return lent.since +
           (hopeful ? std::min(state_.settings.timeout, default_timeout) : longest_hold);
  }

  /// Neighbours, and members at each power of two away, so that the news reaches everyone in a few
  /// hops. In a small group its first bearer tells all.
  void choose_hearers(const group& among, std::vector<int>& chosen) const {
    const int size = static_cast<int>(among.members.size());
    const bool all = size <= 64 && !among.failure->second_hand;  // NOLINT(*-optional-access)
    chosen.resize(state_.net.size());
    for (int distance = 1; distance < size; ++distance) {
      const int rank = among.members[(among.rank + distance) % size];
      if (all || (distance & (distance - 1)) == 0 || state_.known(rank)) chosen[rank] = 1;
    }
  }

  /// Through the pipe, so that the cause is ahead of a goodbye, and beside it, so that it waits
  /// behind no data and survives a reset.
  void tell(std::uint64_t among, const audience& those) {
    if (pipes_closed_) return;
    const fault& what = *those.what;
    const notice head{among, static_cast<std::int32_t>(what.code), what.rank, state_.rank,
                      what.fatal ? 1 : 0};
    const auto text = std::make_shared<const std::string>(
        (std::string(reinterpret_cast<const char*>(&head), sizeof head) + what.cause)
            .substr(0, message_reader::longest_notice));
    std::vector<int> ranks;
    for (int rank = 0; rank < std::ssize(those.chosen); ++rank) {
      peer* const other = state_.known(rank);
      if (those.chosen[rank] == 0 || (other && (other->gone || other->left))) continue;
      // A rank that is taken for dead is told so once, in case it wakes.
      if (other && other->expelled && (what.second_hand || rank != what.rank)) continue;
      ranks.push_back(rank);
      if (!other || !other->open) continue;
      state_.post(*other, {frame_header::of(frame_kind::notice, {}, 0, 0, text->size()), {}, text});
    }
    pipes_.notify(ranks, *text);
    told_by_ = state_.now + longest_hold;
  }

  engine_state& state_;
  inbox& inbox_;
  transport_set& pipes_;
  std::vector<loan> borrowers_;
  instant told_by_{};
  bool pipes_closed_ = false;
};

}  // namespace coppice::detail
