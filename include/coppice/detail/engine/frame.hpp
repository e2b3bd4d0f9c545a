// What ranks say to each other. docs/internals/protocol.md describes it.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace coppice::detail {

enum class frame_kind : std::uint8_t {
  data = 1,        // value: the signature plus the stream's length
  data_on_credit,  // the same, but not granted, so the receiver may have to keep it
  grant,           // value: the offset up to which a stream is welcome
  window,          // the same, and the stream is not to run ahead on credit
  credit,          // says nothing else
  probe,           // value: the epoch. Its payload is the call that the sender is stalled in
  alive,           // value: the epoch. Its stream is a `standing`
  goodbye,         // the sender has closed all its groups
  farewell,        // answers a goodbye
  leave,           // sequence and value: how many collectives the sender made, and their signature
  notice,          // its payload is the cause of a failure
  ballot,          // of an agreement. Its sequence is the round, and its stream a `ballot_kind`
  steered,         // value: the signature. See steering_messages.hpp
  envelope,        // value: as of the data of the message that it announces
};

/// How far a rank is with the operation that it was probed about.
enum class standing : std::uint8_t { unsaid, absent, behind, running, finished };

/// Names one operation: the n-th of one of a group's channels.
struct operation_id {
  std::uint64_t group = 0;
  std::uint64_t channel = 0;
  std::uint32_t sequence = 0;

  friend auto operator<=>(const operation_id&, const operation_id&) = default;
};

/// Names one of an operation's transfers with a peer.
struct stream_id {
  operation_id op{};
  std::uint32_t stream = 0;

  friend auto operator<=>(const stream_id&, const stream_id&) = default;
};

/// Both ends are in it.
struct stream_range {
  stream_id first{};
  stream_id last{};

  static stream_range of(operation_id id) { return {{id}, {id, ~0U}}; }

  static stream_range all() { return {{}, of_group(~std::uint64_t{0}).last}; }

  static stream_range of_group(std::uint64_t id) {
    return {{{id}}, {{id, ~std::uint64_t{0}, ~0U}, ~0U}};
  }
};

inline constexpr std::size_t longest_notice = 8192;

/// Three numbers and three sets of ranks.
constexpr std::size_t ballot_size(int ranks) {
  return 3 * (8 + (static_cast<std::size_t>(ranks) + 7) / 8);
}

struct frame_header {
  static constexpr std::uint32_t longest = 1U << 19U;
  static constexpr std::uint32_t longest_data = 1U << 26U;  // for a transport that asks for it

  std::uint32_t kind_and_length = 0;
  std::uint32_t stream = 0;
  std::uint64_t group = 0;
  std::uint64_t channel = 0;
  std::uint32_t sequence = 0;
  std::uint32_t credit = 0;  // handed back to the frame's receiver
  std::uint64_t value = 0;

  static frame_header of(frame_kind kind, operation_id id = {}, std::uint64_t value = 0,
                         int stream = 0, std::uint64_t length = 0) {
    return {length_bits(length) | static_cast<std::uint8_t>(kind),
            static_cast<std::uint32_t>(stream),
            id.group,
            id.channel,
            id.sequence,
            0,
            value};
  }

  /// Field by field, so that it can stay in registers.
  static frame_header from(const std::byte* bytes) {
    frame_header found;
    const auto read = [&](auto&... fields) {
      ((std::memcpy(&fields, bytes, sizeof fields), bytes += sizeof fields), ...);
    };
    read(found.kind_and_length, found.stream, found.group, found.channel, found.sequence,
         found.credit, found.value);
    return found;
  }

  void put(std::byte* bytes) const {
    const auto write = [&](const auto&... fields) {
      ((std::memcpy(bytes, &fields, sizeof fields), bytes += sizeof fields), ...);
    };
    write(kind_and_length, stream, group, channel, sequence, credit, value);
  }

  /// The highest three bits of a length lie between the kind and the other 24.
  static std::uint32_t length_bits(std::uint64_t length) {
    return static_cast<std::uint32_t>(length << 8U | length >> 24U << 5U);
  }

  frame_kind kind() const { return static_cast<frame_kind>(kind_and_length & 0x1fU); }
  std::uint32_t length() const { return kind_and_length >> 8U | (kind_and_length & 0xe0U) << 19U; }
  operation_id id() const { return {group, channel, sequence}; }
  stream_id stream_of() const { return {id(), stream}; }

  /// Whatever credit each hands back.
  bool says_the_same_as(const frame_header& other) const {
    return kind_and_length == other.kind_and_length && stream == other.stream &&
           id() == other.id() && value == other.value;
  }
};

static_assert(sizeof(frame_header) == 40);

}  // namespace coppice::detail
