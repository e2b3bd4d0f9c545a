// What follows a failure. Other members are told, and the transports give back the buffers, before
// the caller hears: it may then free them, or exit. The pipes go on, for other groups.
#pragma once

#include <coppice/core/list.hpp>
#include <coppice/runtime/detail/engine_state.hpp>
#include <coppice/runtime/detail/inbox.hpp>
#include <coppice/runtime/detail/transport.hpp>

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
  aftermath(engine_state& state, inbox& arrivals, transport& pipes)
      : state_(state), inbox_(arrivals), pipes_(pipes) {}

  /// Tells of new failures.
  void spread() {
    std::map<std::pair<int, std::uint64_t>, audience> news;  // by the rank expelled, or the group
    for (const auto& [id, among] : state_.groups) {
      if (!among->failure || std::exchange(among->told, true)) continue;
      const fault& what = *among->failure;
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
      if (!writing && !(filling && other.room_lent)) continue;
      borrowers_.push_back({&other, writing, filling && other.room_lent});
      hold_until_ = state_.now + longest_hold;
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
    borrowers_.remove_if([&](const loan& each) {
      return (!each.pieces && !each.room) || pipes_.let_go(each.to->rank);
    });
    if (!pipes_closed_ && state_.now < hold_until_ && (!borrowers_.empty() || pipes_.notifying()))
      return false;
    if (!borrowers_.empty()) close_pipes_for(*borrowers_.front().to);
    hold_until_ = {};
    return true;
  }

  instant next_deadline() const { return hold_until_; }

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
  };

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
    hold_until_ = state_.now + longest_hold;
  }

  void close_pipes_for(const peer& other) {
    state_.expel(state_.blame(
        errc::peer_failed, state_.rank,
        {"had to close its transport to get back a buffer from ", state_.name_of(other.rank)}));
    close_pipes(false);
  }

  engine_state& state_;
  inbox& inbox_;
  transport& pipes_;
  list<loan> borrowers_;
  instant hold_until_{};
  bool pipes_closed_ = false;
};

}  // namespace coppice::detail
