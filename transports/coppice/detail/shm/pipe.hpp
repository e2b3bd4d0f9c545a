#pragma once

#include <coppice/detail/shm/ring.hpp>
#include <coppice/runtime/transport.hpp>

#include <sys/socket.h>

#include <atomic>
#include <span>

namespace coppice::detail::shm {

/// A ring each way between two ranks, and a socket on which to wake the other.
class pipe {
 public:
  pipe() = default;
  pipe(int peer, std::span<std::byte> out, std::span<std::byte> in, int doorbell)
      : out_(out), in_(in), peer_(peer), doorbell_(doorbell) {}

  bool write(std::span<const std::span<const std::byte>> pieces) {
    out_.begin(pieces);
    while (out_.unfinished() && out_.has_room()) put();
    return !out_.unfinished();
  }

  bool has_work() { return in_.has_record() || (out_.unfinished() && out_.has_room()); }

  /// Reads and writes by turns. It stops where one of the peer's writes ends, since the next may be
  /// for a call that has not begun here, and would have to be copied aside.
  void work(coppice::transport_events& events) {
    constexpr int most_turns = 8;
    bool more = true;
    for (int turn = 0; turn < most_turns && more; ++turn) {
      more = in_.has_record() && !read(events);
      if (!out_.unfinished() || !out_.has_room()) continue;
      put();
      if (!out_.unfinished()) return events.writable(peer_);
    }
  }

  /// Reads what a peer that has gone left behind.
  [[gnu::cold]] void drain(coppice::transport_events& events) {
    for (std::uint32_t i = 0; i < ring_head::cell_count && in_.has_record(); ++i) read(events);
  }

  /// Returns whether that is news to the peer.
  bool ask_to_be_woken() {
    const std::uint32_t reasons = out_.unfinished() ? for_bytes | for_room : for_bytes;
    return out_.wake_writer().exchange(reasons) != reasons;
  }

  void stay_awake() { out_.wake_writer().store(0, std::memory_order_relaxed); }

 private:
  void put() {
    out_.put();
    wake(for_bytes);
  }

  /// Returns whether the record ended a write.
  bool read(coppice::transport_events& events) {
    const ring_reader::record next = in_.front();
    if (!next.bytes.empty()) events.received(peer_, next.bytes);
    if (in_.pop(next)) wake(for_room);
    return next.ends_write;
  }

  /// If the socket is full the peer will wake anyway, and if it is broken that is heard elsewhere.
  void wake(wake_reason why) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if ((in_.wake_writer().load(std::memory_order_relaxed) & why) == 0 ||
        in_.wake_writer().exchange(0) == 0)
      return;
    ::send(doorbell_, "", 1, MSG_NOSIGNAL);
  }

  ring_writer out_;
  ring_reader in_;
  int peer_ = -1;
  int doorbell_ = -1;
};

}  // namespace coppice::detail::shm
