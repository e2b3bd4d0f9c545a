// The groups that are open at this rank, what it remembers of others, and the failures that end
// them. Groups begin without a round trip: their members work out the same id, and what comes for a
// group that has not begun here waits like any early call.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/group.hpp>
#include <coppice/detail/engine/peer_table.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace coppice::detail {

class group_table {
 public:
  /// Of a group that has closed here, or that failed before it began here.
  struct memory {
    bool closed = false;
    std::optional<ledger::totals> calls{};  // if it closed well
    std::optional<fault> failure{};
  };

  group_table(const engine_context& context, peer_table& peers)
      : context_(context), peers_(peers) {}

  /// Groups of one parent and one `kind` are a family, with consecutive ids. So however long ago
  /// one of them closed, it is not taken for one that has yet to begin.
  std::uint64_t next_id(group& parent, std::uint64_t kind) {
    const std::uint64_t family = mix(parent.id, kind);
    const auto [entry, is_new] = families_.try_emplace(family, 0);
    if (is_new) parent.families.push_back(family);
    return family + entry->second++;
  }

  /// It must stay where it is until it is removed.
  void add(group& made) {
    open_.emplace(made.id, &made);
    if (const memory* known = memory_of(made.id); known && known->failure) {
      raise(made, *known->failure);
    }
    for (const auto& [rank, what] : casualties_) {
      if (made.rank_of(rank) >= 0) raise(made, what);
    }
  }

  /// It must have no operation, and its failure must have been passed on.
  void remove(group& among) {
    memory& kept = remember(among.id);
    kept.closed = true;
    if (!among.failure) kept.calls = among.calls.sum();
    for (const std::uint64_t family : among.families) families_.erase(family);
    std::erase(newly_failed_, &among);
    open_.erase(among.id);
  }

  group* find(std::uint64_t id) const {
    const auto found = open_.find(id);
    return found == open_.end() ? nullptr : found->second;
  }

  const memory* memory_of(std::uint64_t id) const {
    const auto found = remembered_.find(id);
    return found == remembered_.end() ? nullptr : &found->second;
  }

  bool has_closed(std::uint64_t id) const {
    if (open_.contains(id)) return false;
    if (const memory* known = memory_of(id); known && known->closed) return true;
    auto family = families_.upper_bound(id);
    if (family == families_.begin()) return false;
    --family;
    return id - family->first < family->second;
  }

  /// Whether no call of that group will take any more data.
  bool has_ended(std::uint64_t id) const {
    const group* const among = find(id);
    return among ? among->failure || among->disputed : memory_of(id) != nullptr || has_closed(id);
  }

  bool has_begun(operation_id id, int other) const {
    const group* const among = find(id.group);
    return among != nullptr && among->calls.has_begun(id, other);
  }

  /// Ends one group.
  void raise(group& among, fault what) {
    if (among.failure || find(among.id) != &among) return;
    context_.log(log_level::error,
                 {"a communicator of ", among.members.size(), " ranks ended: ", what.cause});
    newly_failed_.push_back(&among);
    among.failure = std::move(what);
    for (const std::uint64_t id : among.dependents) {
      if (group* const dependent = find(id)) tie(*dependent, among);
    }
  }

  void abandon(group& among) {
    raise(among,
          context_.blame(errc::peer_failed, context_.rank, {"threw an exception in mid-call"}));
  }

  /// The first group ends if the second does, or has.
  void tie(group& dependent, group& main) {
    if (!main.failure) return void(main.dependents.insert(dependent.id));
    raise(dependent, {main.failure->code, main.failure->rank, main.failure->cause});
  }

  /// The same, for a group that may not have begun here yet.
  void raise(std::uint64_t id, fault what) {
    if (group* const among = find(id)) return raise(*among, std::move(what));
    if (!memory_of(id)) remember(id).failure = std::move(what);
  }

  /// Gives up on the rank at fault for good, and ends every group that has it.
  void expel(fault what) {
    what.fatal = true;
    if (!casualties_.emplace(what.rank, what).second) return;
    if (what.is_silence() && what.rank != context_.rank) newly_silent_.push_back(what);
    if (what.rank != context_.rank) {
      peers_.at(what.rank).standing = presence::expelled;
      peers_.at(what.rank).note_absence(context_.now);
    }
    for (const auto& [id, among] : open_) {
      if (among->rank_of(what.rank) >= 0) raise(*among, what);
    }
  }

  /// Why a rank was expelled, or null. This rank is among those once it cannot go on.
  const fault* casualty(int rank) const {
    const auto found = casualties_.find(rank);
    return found == casualties_.end() ? nullptr : &found->second;
  }

  /// The same, or else how its pipe broke, which may not have been held against it yet.
  std::optional<fault> loss_of(int rank) const {
    if (const fault* const known = casualty(rank)) return *known;
    const peer* const other = peers_.find(rank);
    if (!other || !other->is_lost() || other->has_left()) return std::nullopt;
    return context_.blame(errc::peer_failed, rank, {other->how_lost});
  }

  bool has_casualties() const { return !casualties_.empty(); }
  bool has_new_failures() const { return !newly_failed_.empty() || !newly_silent_.empty(); }
  std::vector<group*> take_new_failures() { return std::exchange(newly_failed_, {}); }
  std::vector<fault> take_newly_silent() { return std::exchange(newly_silent_, {}); }

  /// Holds a fault back for a moment, in case a better explanation is on its way.
  void suspect(fault what, std::uint64_t among, duration grace) {
    const bool known = std::any_of(held_.begin(), held_.end(), [&](const suspicion& each) {
      return each.among == among && each.what.rank == what.rank && each.what.code == what.code;
    });
    if (!known) held_.push_back({std::move(what), among, grace});
  }

  /// A rank that fails because of another says so first, but perhaps by another path.
  void suspect_loss(const peer& other) {
    fault what = context_.blame(errc::peer_failed, other.rank, {other.how_lost});
    what.fatal = true;
    suspect(std::move(what), 0, std::chrono::milliseconds(50));
  }

  bool has_suspicions() const { return !held_.empty(); }

  instant next_confirmation() const {
    instant next = instant::max();
    for (const suspicion& each : held_) next = std::min(next, each.until.value_or(context_.now));
    return next;
  }

  void confirm_suspicions() {
    for (suspicion& each : std::exchange(held_, {})) {
      const group* const among = find(each.among);
      if (!each.what.fatal && (!among || among->failure)) continue;
      if (!each.until) each.until = context_.now + each.grace;
      if (context_.now < *each.until) {
        held_.push_back(std::move(each));
      } else {
        each.what.fatal ? expel(each.what) : raise(each.among, each.what);
      }
    }
  }

 private:
  struct suspicion {
    fault what{};
    std::uint64_t among = 0;  // unless it is fatal
    duration grace{0};
    std::optional<instant> until{};  // set in the next round, since a poll knows no time
  };

  memory& remember(std::uint64_t id) {
    constexpr std::size_t most_remembered = 1024;
    const auto [entry, is_new] = remembered_.try_emplace(id);
    if (is_new) by_age_.push_back(id);
    if (by_age_.size() > most_remembered) {
      remembered_.erase(by_age_.front());
      by_age_.pop_front();
    }
    return entry->second;
  }

  const engine_context& context_;
  peer_table& peers_;
  std::map<std::uint64_t, group*> open_;
  std::map<std::uint64_t, std::uint64_t> families_;  // how many, by the first one's id
  std::map<std::uint64_t, memory> remembered_;
  std::deque<std::uint64_t> by_age_;
  std::map<int, fault> casualties_;
  std::vector<group*> newly_failed_;
  std::vector<fault> newly_silent_;
  std::vector<suspicion> held_;
};

}  // namespace coppice::detail
