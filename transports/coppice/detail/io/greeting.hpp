// The first thing that each side of a connection says.
#pragma once

#include <coppice/error.hpp>

#include <array>
#include <cstdint>
#include <string>

namespace coppice::detail::tcp {

enum class purpose : std::uint8_t {
  join = 1,     // to rank 0, with where the sender is
  roster,       // its answer: where everyone is, and the network
  refusal,      // its other answer: an error code and the cause
  pipe,         // opens lane `lane` of the pipe between two ranks
  accepted,     // answers it
  crossed,      // likewise: the other's own dial is used instead
  notice,       // with a message, and nothing follows
  restripe,     // with a change to the sender's lanes, which `accepted` answers
  key_trouble,  // in the clear: one side has a key, and the other has none
};

/// The first three members stay as they are in every version.
struct greeting {
  static constexpr std::array<char, 8> our_magic{'c', 'o', 'p', 'p', 'i', 'c', 'e', '\n'};
  static constexpr std::uint16_t our_byte_order = 0x0102;
  static constexpr std::uint16_t our_version = 2;

  std::array<char, 8> magic = our_magic;
  std::uint16_t byte_order = our_byte_order;
  std::uint16_t version = our_version;
  purpose why = purpose::join;
  std::uint8_t lane = 0;
  std::uint8_t lanes = 1;    // over which the sender spreads what it writes
  std::uint8_t encrypt = 0;  // whether the sender wants the lane to stay encrypted
  std::uint64_t job = 0;
  std::int32_t rank = 0;
  std::uint32_t length = 0;  // of what follows

  /// Why its sender cannot be talked to; empty if it can.
  std::string incompatibility() const {
    if (magic != our_magic) return "does not speak coppice's protocol";
    if (byte_order != our_byte_order) return "has another byte order";
    if (version == our_version) return {};
    return concat({"speaks protocol version ", version, ", and this rank version ", our_version});
  }
};

static_assert(sizeof(greeting) == 32);

}  // namespace coppice::detail::tcp
