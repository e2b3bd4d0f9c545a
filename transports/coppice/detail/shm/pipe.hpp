#pragma once

#include <coppice/detail/shm/copy_trials.hpp>
#include <coppice/detail/shm/lending.hpp>
#include <coppice/detail/shm/ring.hpp>
#include <coppice/runtime/transport.hpp>

#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <span>
#include <utility>

namespace coppice::detail::shm {

struct neighbour {
  int rank = -1;
  int doorbell = -1;  // a socket on which to wake it
  peer_memory memory{};
  bool shares_processor = false;  // or may do, since ranks outnumber them
};

/// A ring each way between two ranks.
class pipe final : public mapped_pipe {
 public:
  pipe() = default;

  pipe(const neighbour& peer, std::span<std::byte> out, std::span<std::byte> in)
      : out_(out),
        in_(in),
        peer_(peer),
        lender_(out_.loans(), peer.shares_processor),
        borrower_(in_.loans(), peer.memory, peer.shares_processor) {
    state_wish();
  }

  bool write(std::span<const std::span<const std::byte>> pieces,
             coppice::transport_events& events) {
    std::size_t length = 0;
    for (const std::span<const std::byte> piece : pieces) length += piece.size();
    std::byte* to = reserve(length);
    if (!to) return write_records(pieces, events);
    for (const std::span<const std::byte> piece : pieces) {
      copy_payload(to, piece.data(), piece.size());
      to += piece.size();
    }
    commit(length);
    return true;
  }

  [[gnu::flatten]] void expect_write() override { out_.claim_polled_lines(); }

  [[gnu::flatten]] std::byte* reserve(std::size_t bytes) override {
    return bytes < shortest_streamed ? out_.reserve(bytes) : nullptr;
  }

  [[gnu::flatten]] void commit(std::size_t bytes) override {
    out_.commit(bytes);
    has_written_ = true;
    wake(for_bytes);
  }

  [[gnu::flatten]] std::span<const std::byte> peek() override {
    in_.look_ahead();
    if (!in_.has_record()) return {};
    const ring_reader::record next = in_.front();
    return next.kind == record_kind::bytes ? next.bytes : std::span<const std::byte>();
  }

  [[gnu::flatten]] void skip() override { pop(in_.front()); }

  bool has_work() {
    in_.look_ahead();
    return in_.has_record() || can_write();
  }

  /// Whether that work is only a long write that is better read later.
  bool may_rest(coppice::transport_events& events) { return is_early(events) && !can_write(); }

  /// Reads and writes by turns, and returns whether it did either. It stops where one of the peer's
  /// writes ends, since the next may be for a call that has not begun here, and would have to be
  /// copied aside.
  [[gnu::noinline, gnu::flatten]] bool work(coppice::transport_events& events) {
    constexpr int most_turns = 8;
    bool has_moved = false;
    bool more = true;
    for (int turn = 0; turn < most_turns && more; ++turn) {
      const bool reads = in_.has_record() && !is_early(events);
      has_moved |= reads;
      more = reads && !read(events);
      if (!can_write()) continue;
      write_some();
      has_moved = true;
      if (is_writing()) continue;
      events.writable(peer_.rank);
      break;
    }
    return has_moved;
  }

  void let_go() { lender_.call_in(); }

  /// A writer with a processor of its own copies rather than wait for a reader that is busy.
  void prepare_to_sleep() {
    if (!peer_.shares_processor) lender_.call_in();
  }

  /// Reads what a peer that has gone left behind.
  [[gnu::cold]] void drain(coppice::transport_events& events) {
    for (std::uint32_t i = 0; i < ring_head::cell_count && in_.has_record(); ++i) read(events);
  }

  /// Returns whether that is news to the peer.
  bool ask_to_be_woken() {
    const std::uint32_t reasons = is_writing() ? for_bytes | for_room : for_bytes;
    return out_.wake_writer().exchange(reasons) != reasons;
  }

  void stay_awake() { out_.wake_writer().store(0, std::memory_order_relaxed); }

 private:
  using clock = std::chrono::steady_clock;

  static constexpr std::size_t shortest_streamed = 4096;
  static constexpr std::size_t shortest_postponed = 4096;

  /// An offer is never put off, since the frame that it belongs to has begun.
  bool is_early(coppice::transport_events& events) {
    if (!in_.has_record()) return false;
    const ring_reader::record next = in_.front();
    return (next.kind == record_kind::prelude || next.bytes.size() >= shortest_postponed) &&
           events.may_postpone(peer_.rank, next.bytes);
  }

  bool is_writing() const { return out_.unfinished() || lender_.unfinished(); }
  bool can_write() { return out_.unfinished() ? out_.has_room() : lender_.can_go_on(); }

  [[gnu::noinline, gnu::flatten]] bool write_records(
      std::span<const std::span<const std::byte>> pieces, coppice::transport_events& events) {
    has_written_ = true;
    if (lender_.first_long(pieces) == pieces.size() || !events.may_lend(peer_.rank)) {
      out_.begin(pieces);
    } else if (lender_.is_wanted()) {
      lender_.begin(pieces);
    } else {
      out_.begin(pieces, record_kind::unlent_bytes);
    }
    while (can_write()) write_some();
    return !is_writing();
  }

  void write_some() { out_.unfinished() ? put() : lender_.go_on(out_); }

  void put() {
    out_.next_length() < shortest_streamed || peer_.shares_processor ? out_.put() : put_long();
    wake(for_bytes);
  }

  /// Taking lines back from a core that shares no cache is slower than writing to memory.
  [[gnu::noinline]] void put_long() {
    const std::size_t length = out_.next_length();
    const bool streams = streaming_.wants_other();
    const auto now = [&] { return streaming_.is_timing() ? clock::now() : clock::time_point(); };
    const clock::time_point began = now();
    out_.put(streams);
    streaming_.note(streams, length, now() - began);
  }

  /// Returns whether the record ended a write.
  bool read(coppice::transport_events& events) {
    const ring_reader::record next = in_.front();
    if (next.kind != record_kind::bytes) return read_long(next, events);
    deliver(next, events);
    return next.ends_write;
  }

  void deliver(const ring_reader::record& next, coppice::transport_events& events) {
    if (!next.bytes.empty()) events.received(peer_.rank, next.bytes);
    pop(next);
  }

  void pop(const ring_reader::record& used) {
    if (in_.pop(used)) wake(for_room);
    // Ranks that have taken turns are likely to go on so, and the line comes while this one thinks.
    if (used.ends_write && std::exchange(has_written_, false)) out_.claim_polled_lines();
  }

  [[gnu::noinline]] bool read_long(const ring_reader::record& next,
                                   coppice::transport_events& events) {
    if (next.kind == record_kind::prelude) {
      deliver(next, events);
      return false;
    }
    if (timed_bytes_ == 0 && !peer_.shares_processor) timed_since_ = clock::now();
    const bool lent = next.kind == record_kind::offer;
    if (!lent) deliver(next, events);
    if (!lent) timed_bytes_ += next.bytes.size();
    if (!(lent ? borrow(next, events) : next.ends_write)) return false;
    const std::size_t bytes = std::exchange(timed_bytes_, 0);
    if (!peer_.shares_processor && bytes > 0)
      trials_.note(lent, bytes, clock::now() - timed_since_);
    state_wish();
    return true;
  }

  /// Returns whether the loan has ended. Its offer stays in the ring until then.
  bool borrow(const ring_reader::record& offered, coppice::transport_events& events) {
    const borrower::step done = borrower_.take(offered.bytes, peer_.rank, events);
    timed_bytes_ += done.bytes;
    if (!done.ends_loan) return false;
    in_.pop(offered);
    wake(for_room);
    return true;
  }

  /// The ring's two copies run side by side, and may beat a loan's one, which is slower. Ranks that
  /// share a processor cannot copy side by side.
  void state_wish() { borrower_.ask_for_loans(peer_.shares_processor || trials_.wants_other()); }

  /// If the socket is full the peer will wake anyway, and if it is broken that is heard elsewhere.
  void wake(wake_reason why) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if ((in_.wake_writer().load(std::memory_order_relaxed) & why) != 0) ring_doorbell();
  }

  [[gnu::cold, gnu::noinline]] void ring_doorbell() {
    if (in_.wake_writer().exchange(0) != 0) ::send(peer_.doorbell, "", 1, MSG_NOSIGNAL);
  }

  ring_writer out_;
  ring_reader in_;
  neighbour peer_;
  lender lender_;
  borrower borrower_;
  copy_trials trials_;          // of loans
  copy_trials streaming_{1.5};  // past the cache, after which the reader has further to go
  clock::time_point timed_since_;
  std::size_t timed_bytes_ = 0;
  bool has_written_ = false;  // since the peer's last write
};

}  // namespace coppice::detail::shm
