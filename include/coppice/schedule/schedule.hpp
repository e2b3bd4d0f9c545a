// A plan as a plain value: what each rank does, in order.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/units.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace coppice {

/// Some bytes of one of a rank's buffers.
struct byte_range {
  static constexpr int input = 0;
  static constexpr int output = 1;
  static constexpr int first_scratch = 2;

  int buffer = input;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

enum class action : std::uint8_t {
  send,     ///< `source` goes to the peer.
  receive,  ///< The peer's bytes go to `target`.
  reduce,   ///< `target` becomes `source` combined with the peer's bytes.
  copy,     ///< `source` goes to `target`.
  combine,  ///< `target` becomes itself combined with `source`.
};

/// How many ranks' inputs are in the operands of a reduce or a combine. An average weighs by them.
struct operand_ranks {
  std::uint32_t held = 0;   ///< In the result so far.
  std::uint32_t added = 0;  ///< In the peer's bytes, or in a combine's `source`.
};

/// A rank's n-th send to a peer meets that peer's n-th receive or reduce from it. Steps overlap in
/// time, segment by segment, wherever that gives the same result as doing them in order.
struct step {
  action kind = action::send;
  int peer = -1;
  std::vector<byte_range> source{};
  std::vector<byte_range> target{};
  std::uint64_t segment = 1;  ///< A send waits until it has this many bytes, or its last ones.
  int after = -1;             ///< An earlier step that must end before this one begins.
  bool peer_first = false;    ///< In a reduce, the peer's bytes are the left operand.
  std::uint64_t lead = 0;     ///< How many bytes a send keeps ahead of those it competes with.
  int slice = 0;              ///< Which of the plan's trees this belongs to, for drawing.
  operand_ranks weights{};
};

struct rank_schedule {
  struct pace {
    int peer = 0;
    rate limit{};
    bool binding = false;  ///< It enforces a limit of the network, so it is never turned off.
  };

  std::vector<step> steps{};
  std::vector<std::uint64_t> scratch{};  ///< Each buffer's length. Only a window of it is kept.
  std::vector<pace> paces{};
};

struct schedule {
  call what{};
  std::string algorithm{};
  std::uint64_t segment = 0;  ///< On the slowest edges; faster ones may use more.
  std::vector<rank_schedule> ranks{};
  std::shared_ptr<const std::vector<std::uint64_t>> counts{};  ///< Owns `what.counts`.
};

}  // namespace coppice
