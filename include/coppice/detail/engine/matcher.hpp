// Pairs messages with receives: each message with the oldest receive that matches it, and each
// receive with the oldest message. A receive is posted until then. It has no number and has told
// its peer nothing, so it can end without a trace. Once matched, it is an operation like any other.
//
// A sender begins its messages to one rank in order, each with an envelope frame or with its data.
#pragma once

#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/envelope.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/operation_table.hpp>
#include <coppice/detail/engine/peer_table.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

namespace coppice::detail {

class match_handler {
 public:
  virtual ~match_handler() = default;

  /// The receive now has its plan and a blank entry.
  virtual void matched(operation& op) = 0;
};

class matcher {
 public:
  /// The receives that are posted in one group for one rank, or for any.
  struct waiters {
    std::size_t count = 0;
    instant since{};        // when one was last matched, or the first was posted
    bool deserted = false;  // the rank has closed
    bool warned = false;
  };
  using waiter_table = std::pmr::map<std::pair<std::uint64_t, int>, waiters>;

  matcher(engine_context& context, peer_table& peers, group_table& groups,
          operation_table& operations, match_handler& handler)
      : context_(context),
        peers_(peers),
        groups_(groups),
        operations_(operations),
        handler_(handler),
        posted_(context.nodes()),
        waiters_(context.nodes()),
        deadlines_(context.nodes()),
        unmatched_(context.nodes()),
        by_wildcard_(context.nodes()) {}

  waiter_table& waiting() { return waiters_; }
  bool has_deadlines() const { return !deadlines_.empty(); }

  instant next_deadline() const {
    return deadlines_.empty() ? instant::max() : deadlines_.begin()->first.first;
  }

  /// Even a receive that cannot end unmatched is posted, if one that is comes before it.
  bool must_post(const ready_call& call, const group& among) const {
    if (call.wanted.match != matching::fixed) return true;
    if (posted_.empty() || !call.is_message() || call.sends(among)) return false;
    const wish wanted = call.wish_in(among);
    return wanted.key != own_key &&
           oldest_posted({among.id, wanted.rank, wanted.key}, false) != nullptr;
  }

  /// Adds what a message needs to an operation that has been reset. One that is to be posted has no
  /// plan yet, and is unfinished all the same.
  void lay_out(operation& op, const ready_call& call) const {
    const wish& wanted = op.wanted = call.wish_in(*op.among);
    if (must_post(call, *op.among)) {
      op.unfinished = 1;
    } else if (call.is_message()) {
      const bool sends = call.sends(*op.among);
      if (wanted.bytes == 0)
        op.become_message(sends, call.peer, envelope::of(0, wanted.element_size));
      if (!sends) op.found = {call.peer, call.plan->what.count, wanted.key};
    }
  }

  void post(operation& op) {
    const wish& wanted = op.wanted;
    if (const std::optional<message> found = oldest_unmatched(op)) return pair(op, *found);
    posted_.emplace(place_of(op), &op);
    op.posted = true;
    waiters& those = waiters_[{op.among->id, wanted.rank}];
    if (those.count++ == 0) those.since = context_.now;
    if (op.deadline != instant::max()) deadlines_.emplace(std::pair{op.deadline, op.serial}, &op);
    if (wanted.rank == any_rank) return;
    peer& from = peers_.at(wanted.rank);
    if (from.awaited++ == 0) from.watch.awaited_since = context_.now;
    peers_.connect(from);
  }

  void unpost(operation& op) {
    if (!std::exchange(op.posted, false)) return;
    posted_.erase(place_of(op));
    const auto those = waiters_.find({op.among->id, op.wanted.rank});
    if (--those->second.count == 0) waiters_.erase(those);
    if (op.deadline != instant::max()) deadlines_.erase({op.deadline, op.serial});
    if (op.wanted.rank != any_rank) --peers_.at(op.wanted.rank).awaited;
  }

  bool withdraw(operation& op) {
    if (op.among->failure || op.among->disputed) return false;
    if (op.posted) dismiss(op, {errc::cancelled, context_.rank, "it was withdrawn"});
    return op.dismissal.has_value();
  }

  /// For when no message can come. A plain receive expects a certain one, so its group fails.
  void dismiss_all(std::uint64_t group_id, int rank, const fault& why) {
    for_each_posted(group_id, rank, [&](operation& op) {
      is_open(op.wanted.match) ? dismiss(op, why) : groups_.raise(*op.among, why);
    });
  }

  /// For when a message from any rank may still come, but a wait with no deadline might never end.
  void dismiss_endless(std::uint64_t group_id, const fault& why) {
    for_each_posted(group_id, any_rank, [&](operation& op) {
      if (op.deadline == instant::max()) dismiss(op, why);
    });
  }

  void check_deadlines() {
    while (next_deadline() <= context_.now) {
      operation& op = *deadlines_.begin()->second;
      const int rank = op.wanted.rank;
      dismiss(op, {errc::timed_out, rank,
                   concat({"the deadline of ", context_.name_of(context_.rank),
                           " passed while it waited for ",
                           rank == any_rank ? "any rank" : context_.name_of(rank)})});
    }
  }

  /// A frame has begun for a message that no receive has taken. Returns its place in the order of
  /// arrival. Data is its own record until a wildcard needs an index, which keeps a stream of short
  /// messages cheap.
  std::uint64_t arrive(const peer& from, const frame_header& header) {
    ++arrivals_;
    if (is_indexed_ || !posted_.empty() || header.kind() == frame_kind::envelope)
      offer(from, header);
    return arrivals_;
  }

  /// A call has taken that number, so its message is no longer to be had.
  void claim(const ledger::entry& call) {
    if (unmatched_.empty()) return;
    if (const auto found = unmatched_.find({call.id, call.peer}); found != unmatched_.end())
      erase(found);
  }

  /// Forgets the messages of a group that has ended.
  void drop(std::uint64_t group_id) {
    auto next = unmatched_.lower_bound({{group_id}, any_rank});
    while (next != unmatched_.end() && next->second.id.group == group_id) erase(next++);
  }

 private:
  struct pattern {
    std::uint64_t group = 0;
    int rank = any_rank;
    std::uint32_t key = any_key;

    friend auto operator<=>(const pattern&, const pattern&) = default;

    std::array<pattern, 3> widened() const {
      return {{{group, rank, any_key}, {group, any_rank, key}, {group, any_rank, any_key}}};
    }
  };

  struct message {
    operation_id id{};
    int rank = 0;
    std::uint64_t seal = 0;
    std::uint64_t arrival = 0;

    std::uint32_t key() const { return key_in(id.channel); }
    pattern name() const { return {id.group, rank, key()}; }
  };

  using place = std::tuple<bool, pattern, std::uint64_t>;  // a probe?, what for, and its age
  using message_table = std::pmr::map<std::pair<operation_id, int>, message>;

  static pattern pattern_of(const operation& op) {
    return {op.among->id, op.wanted.rank, op.wanted.key};
  }

  static place place_of(const operation& op) {
    return {op.wanted.peeks(), pattern_of(op), op.serial};
  }

  /// Those that name that rank, or `any_rank`. `use` may unpost the one that it is given.
  template <class Use>
  void for_each_posted(std::uint64_t group_id, int rank, Use use) {
    for (const bool peeks : {false, true}) {
      auto next = posted_.lower_bound({peeks, {group_id, rank, 0}, 0});
      const auto end = posted_.lower_bound({peeks, {group_id, rank + 1, 0}, 0});
      while (next != end) use(*next++->second);
    }
  }

  operation* oldest_posted(const pattern& name, bool peeks) const {
    operation* oldest = nullptr;
    if (posted_.empty()) return oldest;
    const auto consider = [&](const pattern& asked) {
      const auto first = posted_.lower_bound({peeks, asked, 0});
      if (first == posted_.end()) return;
      const auto& [is_probe, wanted, serial] = first->first;
      if (is_probe == peeks && wanted == asked && (!oldest || serial < oldest->serial))
        oldest = first->second;
    };
    consider(name);
    for (const pattern& wider : name.widened()) consider(wider);
    return oldest;
  }

  std::optional<message> oldest_unmatched(const operation& op) {
    if (op.wanted.rank != any_rank && op.wanted.key != any_key) return next_in_channel(op);
    if (!is_indexed_) build_index();
    const auto first = by_wildcard_.lower_bound({pattern_of(op), 0});
    if (first == by_wildcard_.end() || first->first.first != pattern_of(op)) return std::nullopt;
    return *first->second;
  }

  std::optional<message> next_in_channel(const operation& op) {
    const int rank = op.wanted.rank;
    const operation_id id = next_id(*op.among, rank, op.wanted.key);
    if (const auto found = unmatched_.find({id, rank}); found != unmatched_.end())
      return found->second;
    std::optional<message> held;
    peers_.at(rank).in.unexpected.offer({{id}, {id}}, [&](const unexpected_queue::frame& frame) {
      held = message{id, rank, frame.header.value, frame.arrival};
      return false;
    });
    return held;
  }

  static operation_id next_id(const group& among, int rank, std::uint32_t key) {
    const std::uint64_t channel = pair_channel(among.rank, among.rank_of(rank), false, key);
    return {among.id, channel, among.calls.state_of(channel, rank).next};
  }

  void offer(const peer& from, const frame_header& header) {
    constexpr std::size_t most_unmatched = 1U << 22U;
    const message came{header.id(), from.rank, header.value, arrivals_};
    if (came.key() == own_key) return;  // the library's receives are never posted
    if (operation* const op = oldest_posted(came.name(), false)) {
      waiters_.at({came.id.group, op->wanted.rank}).since = context_.now;
      return pair(*op, came);
    }
    while (operation* const probe = oldest_posted(came.name(), true)) pair(*probe, came);
    if (!is_indexed_ && header.kind() != frame_kind::envelope) return;
    if (unmatched_.size() < most_unmatched) return keep(came);
    groups_.expel(context_.blame(errc::protocol, from.rank,
                                 {"sent too many messages that nothing receives"}));
  }

  void keep(const message& came) {
    const auto [entry, is_new] = unmatched_.try_emplace({came.id, came.rank}, came);
    if (is_new && is_indexed_) index(entry->second);
  }

  void index(const message& kept) {
    for (const pattern& wider : kept.name().widened())
      by_wildcard_.emplace(std::pair{wider, kept.arrival}, &kept);
  }

  void erase(message_table::iterator entry) {
    const message& gone = entry->second;
    if (is_indexed_) {
      for (const pattern& wider : gone.name().widened()) by_wildcard_.erase({wider, gone.arrival});
    }
    unmatched_.erase(entry);
  }

  void build_index() {
    is_indexed_ = true;
    for (const auto& [name, kept] : unmatched_) index(kept);
    for (peer* from : peers_.all()) {
      from->in.unexpected.offer(stream_range::all(), [&](const unexpected_queue::frame& frame) {
        const operation_id id = frame.header.id();
        if (is_message(id.channel) && key_in(id.channel) != own_key &&
            !groups_.has_ended(id.group) && !groups_.has_begun(id, from->rank)) {
          keep({id, from->rank, frame.header.value, frame.arrival});
        }
        return true;
      });
    }
  }

  /// Ends a receive that has taken nothing, and spares its group.
  void dismiss(operation& op, fault why) {
    op.dismissal = std::move(why);
    finish(op);
  }

  void finish(operation& op) {
    unpost(op);
    op.unfinished = 0;
    op.wake_all();
  }

  void pair(operation& op, const message& came) {
    group& among = *op.among;
    const int member = among.rank_of(came.rank);
    const bool in_turn = member >= 0 && came.id == next_id(among, came.rank, came.key());
    const envelope sent = in_turn ? envelope::from_seal(came.seal) : envelope{};
    if (!op.wanted.accepts(sent)) return reject(op, came.rank, sent);
    const received found{member, sent.bytes / op.wanted.element_size, came.key()};
    if (op.wanted.peeks()) {
      op.found = found;
      return finish(op);
    }
    op.become_message(false, member, sent);
    unpost(op);
    operations_.erase(op);
    op.found = found;
    op.links.front().other = &peers_.at(came.rank);
    op.entry = ledger::blank_entry(came.id, came.rank, op.plan->what, {}, 0, op.plan->algorithm);
    op.entry.hash = sent.signature();  // a very large element's size is not in the plan
    handler_.matched(op);
  }

  void reject(operation& op, int rank, const envelope& sent) {
    fault what = context_.blame(errc::mismatch, rank,
                                {op.wanted.objection(sent, context_.name_of(context_.rank))});
    if (op.wanted.peeks()) return dismiss(op, std::move(what));
    unpost(op);
    groups_.raise(*op.among, std::move(what));
  }

  engine_context& context_;
  peer_table& peers_;
  group_table& groups_;
  operation_table& operations_;
  match_handler& handler_;

  std::pmr::map<place, operation*> posted_;
  waiter_table waiters_;
  std::pmr::map<std::pair<instant, std::uint64_t>, operation*> deadlines_;

  message_table unmatched_;
  std::pmr::map<std::pair<pattern, std::uint64_t>, const message*> by_wildcard_;  // then by arrival
  bool is_indexed_ = false;
  std::uint64_t arrivals_ = 0;
};

}  // namespace coppice::detail
