// One of a link's connections, and how it stands in the pool.
#pragma once

#include <coppice/detail/link/channel.hpp>
#include <coppice/detail/link/resources.hpp>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

namespace coppice::detail::tcp {

struct pool_member : channel {
  static constexpr int no_relay = -1;
  static constexpr std::size_t shortest_segment = 16384;

  pool_member(std::unique_ptr<io::connection> opened, send_window& out, receive_window& in,
              int number, bool ours, int through)
      : channel(std::move(opened), out, in), id(number), dialled(ours), relay(through) {}

  bool is_detour() const { return relay != no_relay; }
  bool works() const { return !silent && !has_failed(); }
  bool works_directly() const { return works() && !is_detour(); }
  bool is_fit() const { return works() && rests_until == instant{}; }

  /// One of a pool holds at most half of its window unsent, so a slow one holds little.
  void tune(const io::tcp_state& state, const route_hint& hint, std::size_t connections) {
    const std::size_t share = hint.unsent / connections;
    const std::size_t unsent = connections > 1
                                   ? std::max(std::min(share, state.window / 2), shortest_segment)
                                   : std::max(share, 2 * shortest_segment);
    if (tuned_for == 0 && hint.between_sites && !hint.relayed) {
      socket().tune_for_wide_area();
      stamp_acknowledgements();
    }
    if (std::exchange(tuned_for, unsent) != unsent) socket().limit_unsent(unsent);
    // Behind gateways each segment, and its acknowledgement, wakes three processes.
    segment_size =
        std::min<std::size_t>(hint.relayed ? unsent : unsent / 2,
                              is_detour() ? 2 * shortest_segment : segment_header::longest);
    // Short records let a slow stream flow, but in a pool most bytes wait for other connections'.
    if (io::tls_stream* const tls = socket().tls();
        tls != nullptr && state.round_trip > duration{0}) {
      tls->limit_records(connections > 1 ? segment_header::longest
                                         : state.window * io::milliseconds(1) / state.round_trip);
    }
  }

  /// After reading, and after anything that may have changed whether it waits to write.
  void watch(bool has_read) {
    const bool writes = !has_failed() && (is_writing() || room == 0);
    if (has_read || socket().wants_to_write() != writes) socket().want(true, writes);
  }

  /// A relay's kernel acknowledges even while the relay computes, so only the peer's word counts.
  void await_acknowledgement(std::uint64_t position, std::uint64_t acknowledged, instant now) {
    if (!owes_word(acknowledged)) asked_at = now;
    asked_for = std::max(asked_for, position);
  }

  bool owes_word(std::uint64_t acknowledged) const { return asked_for > acknowledged; }

  /// `due` is the time by which it should have been asked, for its answer to be here.
  bool has_stalled(std::uint64_t acknowledged, instant due) const {
    return owes_word(acknowledged) && due - std::max(asked_at, heard_at) > io::seconds(1);
  }

  int id;
  bool dialled;
  int relay;
  bool shunned = false;  // it counts as silent, whatever comes on it
  bool excused = false;  // it fell silent while others worked
  instant heard_at = clock::now();
  instant asked_at{};           // for the oldest acknowledgement that a detour owes
  std::uint64_t asked_for = 0;  // the newest
  bool silent = false;          // its host does not acknowledge. It is kept, since that may pass.
  bool relieved = false;        // what it is writing has been given to another too
  instant rests_until{};        // after a stall; the epoch otherwise
  std::size_t tuned_for = 0;
  std::size_t segment_size = shortest_segment;
  std::size_t room = shortest_segment;  // what it may be given before it is next writable
  io::tcp_state seen{};                 // at the last tick
};

}  // namespace coppice::detail::tcp
