// Numbers the calls, and keeps a running hash of them so that ranks notice when they disagree.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/base/reduction_id.hpp>
#include <coppice/detail/engine/envelope.hpp>
#include <coppice/detail/engine/frame.hpp>
#include <coppice/error.hpp>

#include <array>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace coppice::detail {

// The top two bits of a channel tell what kind it is.
constexpr std::uint64_t collective_channel(std::uint32_t key) { return key; }

constexpr std::uint64_t pair_channel(int rank, int peer, bool sends, std::uint32_t key) {
  const bool upwards = rank == peer ? sends : sends == (rank < peer);
  return std::uint64_t{1} << 62U | std::uint64_t{upwards ? 1U : 0U} << 32U | key;
}

constexpr bool is_message(std::uint64_t channel) { return channel >> 62U == 1; }
constexpr std::uint32_t key_in(std::uint64_t channel) {
  return static_cast<std::uint32_t>(channel);
}

/// What a rank sends to itself is received on the channel of the other direction.
constexpr std::uint64_t reversed(std::uint64_t channel) {
  return is_message(channel) ? channel ^ std::uint64_t{1} << 32U : channel;
}

/// Of questions that are about no call.
inline constexpr std::uint64_t no_channel = ~std::uint64_t{0};

/// Of an operation that speaks to no peer. A posted receive may outlast 2^32 others, so the id has
/// all of the serial number.
constexpr operation_id local_id(std::uint64_t group, std::uint64_t serial) {
  return {group, no_channel - (serial >> 32U), static_cast<std::uint32_t>(serial)};
}

/// Where ranks confirm to each other the collectives of that key.
constexpr std::uint64_t check_channel(std::uint32_t key) { return std::uint64_t{3} << 62U | key; }

/// Whether all ranks of the group make this channel's calls.
constexpr bool is_for_all(std::uint64_t channel) {
  return channel >> 62U == 0 || channel >> 62U == 3;
}

/// `members` are in increasing order.
constexpr std::uint64_t multicast_channel(std::span<const int> members, int root,
                                          std::uint32_t key) {
  std::uint64_t hash = mix(key, root);
  for (const int member : members) hash = mix(hash, member);
  return std::uint64_t{2} << 62U | hash >> 2U;
}

/// A call as it travels in a probe.
struct call_record {
  static constexpr std::uint8_t refused = 0xff;

  std::uint64_t signature = 0;  // of this call and all before it in its channel, or a message's own
  std::uint64_t count = 0;
  std::uint64_t element_size = 0;
  std::uint64_t plan = 0;
  std::int32_t root = 0;
  std::uint8_t kind = 0;  // a `collective`, or `refused`
  reduction_id reduction{};
  std::array<char, 16> algorithm{};

  bool same_call_as(const call_record& other) const {
    return count == other.count && element_size == other.element_size && plan == other.plan &&
           root == other.root && kind == other.kind && reduction == other.reduction;
  }

  std::string describe() const {
    if (kind == refused) return "something that it could not start";
    const auto what = static_cast<collective>(kind);
    const std::string_view name(algorithm.data(), algorithm.size());
    const std::string how =
        concat({" (", name.substr(0, name.find('\0')), ", plan ", plan % 100'000, ")"});
    if (what == collective::barrier) return "barrier" + how;
    if (is_uneven(what) && has_root(what) && plan == 0)
      return concat({name_of(what), " for which root ", root, " is to give a root_layout"});
    const std::string data = concat({count, " elements of ", element_size, " bytes"});
    if (what == collective::send_receive) return "a send or receive of " + data;
    return concat({name_of(what), " of ", data, reduces(what) ? " by " + reduction.describe() : "",
                   has_root(what) ? concat({" with root ", root}) : "", how});
  }
};

class ledger {
 public:
  struct entry {
    operation_id id{};
    int peer = -1;
    call_record record{};
    std::uint64_t hash = 0;  // of this call alone

    /// Whether a frame from `other` is about this call.
    bool is(operation_id named, int other) const {
      return id == named && (peer < 0 || peer == other);
    }
  };

  struct channel {
    std::uint32_t next = 0;
    std::uint64_t signature = 0;
  };

  /// Of all channels that every member has, whichever order their calls were made in.
  struct totals {
    std::uint32_t calls = 0;
    std::uint64_t signature = 0;

    friend bool operator==(const totals&, const totals&) = default;
  };

  totals sum() const {
    totals all;
    for (const auto& [key, state] : channels_) {
      if (key.first >> 62U != 0 || state.signature == 0) continue;
      all.calls += state.next;
      all.signature += mix(key.first, state.signature);
    }
    return all;
  }

  /// Gives a blank entry its number and its signature.
  entry enter(entry made) {
    channel& state = channel_at(made.id.channel, made.peer);
    number(state, made);
    record(state, made);
    return made;
  }

  static entry blank_entry(operation_id id, int peer, const call& what, reduction_id reduction,
                           std::uint64_t plan, std::string_view algorithm) {
    const auto kind = static_cast<std::uint8_t>(what.kind);
    entry made{
        id,
        key_of(id.channel, peer).second,
        {0, what.count, what.element_size, plan, what.root, kind, reduction},
        mix(mix(mix(mix(mix(kind, reduction.bits()), what.root), what.count), what.element_size),
            plan)};
    if (is_message(id.channel))
      made.hash = envelope::of(what.bytes(), what.element_size).signature();
    algorithm.copy(made.record.algorithm.data(), made.record.algorithm.size());
    return made;
  }

  /// All refusals are alike, so where every rank was refused, they still agree.
  static entry refused_entry(operation_id id, int peer) {
    return {id, key_of(id.channel, peer).second, {.kind = call_record::refused}, 0};
  }

  // The parts of `enter`, for a call that is made again and again.

  channel& channel_at(std::uint64_t channel_id, int peer) {
    return channels_[key_of(channel_id, peer)];
  }

  static void number(const channel& state, entry& next) {
    next.id.sequence = state.next;
    next.record.signature =
        is_message(next.id.channel) ? next.hash : mix(state.signature, next.hash);
  }

  void record(channel& state, const entry& made) {
    state = {made.id.sequence + 1, made.record.signature};
    recent_[entered_++ % recent_.size()] = made;
  }

  channel state_of(std::uint64_t channel_id, int peer) const {
    const auto found = channels_.find(key_of(channel_id, peer));
    return found == channels_.end() ? channel{} : found->second;
  }

  bool has_begun(operation_id id, int peer) const {
    return static_cast<std::int32_t>(id.sequence - state_of(id.channel, peer).next) < 0;
  }

  /// The call, if it is among the last few.
  const entry* find(operation_id id, int peer) const {
    for (std::size_t i = 0; i < recent_.size() && i < entered_; ++i) {
      if (recent_[i].is(id, peer)) return &recent_[i];
    }
    return nullptr;
  }

  /// Each pair of ranks has its own channels for sends and receives.
  static std::pair<std::uint64_t, int> key_of(std::uint64_t channel_id, int peer) {
    return {channel_id, is_message(channel_id) ? peer : -1};
  }

 private:
  std::map<std::pair<std::uint64_t, int>, channel> channels_;
  std::array<entry, 64> recent_{};
  std::size_t entered_ = 0;
};

}  // namespace coppice::detail
