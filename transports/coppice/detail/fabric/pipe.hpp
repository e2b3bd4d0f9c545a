// An ordered pipe of bytes to one peer, made of tagged messages. See docs/internals/protocol.md.
#pragma once

#include <coppice/detail/fabric/fabric.hpp>
#include <coppice/runtime/transport.hpp>

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

namespace coppice::detail {

/// Starts every eager message. Only `bytes` and the requests to send are part of the stream, in
/// order and on credit.
struct eager_header {
  enum class type : std::uint8_t {
    bytes,
    rts,         // request to send: bytes, after which `length` more could come as bulk
    sealed_rts,  // the same, and the bulk counts only once a seal has followed it
    cts,         // clear to send: a receive is posted for `length` bytes. Zero asks for eager ones
    seal,        // the sender had not closed when its bulk was read
    ack,         // says nothing else
  };

  std::uint32_t source = 0;
  std::uint32_t type_and_length = 0;
  std::uint32_t position = 0;  // the credit that the stream's earlier eager messages cost
  std::uint32_t taken = 0;     // how far the opposite stream has been delivered

  static eager_header of(const fabric_transfer& eager) {
    eager_header header;
    std::memcpy(&header, eager.data, sizeof header);
    return header;
  }

  type kind() const { return static_cast<type>(type_and_length & 0xffU); }
  std::uint32_t length() const { return type_and_length >> 8U; }
};

/// What a rank's pipes share.
struct fabric_context {
  fabric* wire = nullptr;
  transport_events* events = nullptr;
  int rank = 0;
  std::uint64_t own_tag = 0;  // of eager messages to this rank
  fabric_transfer* spare = nullptr;

  /// The pool grows, so that no peer can starve another, but credit bounds what each can hold.
  fabric_transfer& take_buffer(fabric_transfer::role purpose) {
    if (!spare) add_buffer();
    fabric_transfer& eager = *std::exchange(spare, spare->next);
    eager.purpose = purpose;
    return eager;
  }

  void give_back(fabric_transfer& eager) { eager.next = std::exchange(spare, &eager); }

  void add_buffer() {
    fabric_transfer& eager = wire->make(fabric_transfer::role::eager_in, -1);
    eager.buffer.reserve(fabric::longest_eager);
    eager.data = eager.buffer.data();
    give_back(eager);
  }
};

class fabric_pipe {
 public:
  fabric_pipe(fabric_context& context, int peer, std::uint64_t peers_tag)
      : context_(context),
        limits_(context.wire->limits()),
        peer_(peer),
        peers_tag_(peers_tag),
        bulk_out_(context.wire->make(fabric_transfer::role::bulk_out, peer)),
        bulk_in_(context.wire->make(fabric_transfer::role::bulk_in, peer)) {}

  bool write(std::span<const std::span<const std::byte>> pieces) {
    pieces_ = pieces;
    push();
    writing_ = !all_sent();
    return !writing_;
  }

  /// Sends whatever can go now.
  void push() {
    if (failure_) return;
    if (unposted_) {
      unposted_ = context_.wire->receive(bulk_tag(context_.own_tag, peer_), bulk_in_) ==
                  fabric::outcome::try_again;
      room_in_use_ = spill_.size() == 0;
    }
    if (refused_) emit(*std::exchange(refused_, nullptr));
    while (!refused_ && send_next()) {
    }
  }

  void report_if_written() {
    if (!writing_ || !all_sent()) return;
    writing_ = false;
    context_.events->writable(peer_);
  }

  /// Bulk data on its way out cannot be called back. That which is to come is sent elsewhere.
  bool let_go() {
    if (room_in_use_ && context_.events->room(peer_).data() == bulk_in_.data) return !piece_in_use_;
    if (room_in_use_ && !unposted_ && !std::exchange(cancelling_, true))
      context_.wire->cancel(bulk_in_);
    if (unposted_ && !room_in_use_ && context_.events->room(peer_).data() != bulk_in_.data) spill();
    return !room_in_use_ && !piece_in_use_;
  }

  /// A send to a dead peer, or a receive that it had met, may never finish. One that is only frozen
  /// may wake up and finish it.
  void forsake(bool dead) {
    fail("it was given up");
    forsaken_ = true;
    cut_off_ = context_.wire->disconnect(peer_) || cut_off_ || dead;
    if (cut_off_) piece_in_use_ = false;
    if (cut_off_ && cancelling_) room_in_use_ = false;
  }

  bool forsaken() const { return forsaken_; }

  /// Of a pipe that has been given up.
  void forget(const fabric_transfer& done) {
    if (&done == &bulk_out_) piece_in_use_ = false;
    if (&done == &bulk_in_) room_in_use_ = false;
  }

  /// Takes one of this peer's transfers that has finished.
  void finished(fabric_transfer& done) {
    forget(done);
    if (&done == &bulk_in_ && std::exchange(cancelling_, false) && done.error != nullptr)
      return spill();
    if (done.error) fail(done.error);
    if (done.purpose == fabric_transfer::role::eager_out) {
      --unfinished_;
      context_.give_back(done);
    } else if (done.purpose == fabric_transfer::role::eager_in) {
      heard(done);
    } else if (done.purpose == fabric_transfer::role::bulk_out && !done.error) {
      consume(done.size);
      stage_ = limits_.outlives_close ? stage::sealing : stage::copying;
    } else if (done.purpose == fabric_transfer::role::bulk_in && !done.error) {
      if (done.size != cleared_) return fail("it sent a message of the wrong length");
      bulk_step();
    }
  }

  /// An ack waits for one poll, in case a reply can carry it.
  bool owes_ack() const { return taken_ - told_ >= window / 2; }
  void schedule_ack() { ack_due_ = ack_due_ || owes_ack(); }

  /// The fabric refused something, and its descriptor need not say when to try again.
  bool must_retry() const { return refused_ != nullptr || unposted_; }

  const char* failure() const { return failure_; }
  int peer() const { return peer_; }

 private:
  using type = eager_header::type;
  enum class stage { copying, requested, cleared, lending, sealing };

  // What is sent on credit fits in a socket's buffers, so it needs no later call to get out.
  static constexpr std::uint32_t window = 96 * 1024;
  static constexpr std::uint32_t cost_of(std::size_t eager_size) { return 2048 + eager_size; }
  static constexpr std::size_t longest_bulk = 8U << 20U;
  static constexpr std::size_t copied_when_declined = 256U << 10U;

  static std::uint64_t bulk_tag(std::uint64_t receivers_tag, int source) {
    return receivers_tag ^ (1 + static_cast<unsigned>(source));
  }

  static bool reached(std::uint32_t position, std::uint32_t mark) {
    return static_cast<std::int32_t>(position - mark) >= 0;
  }

  void fail(const char* why) {
    if (!failure_) failure_ = why;
  }

  /// Bulk data must have been taken: the end of it could otherwise be left in the fabric's queue.
  bool all_sent() const {
    return pieces_.empty() && unfinished_ == 0 && !bulk_unacked_ && failure_ == nullptr;
  }

  bool send_next() {
    if (cts_due_ && !unposted_) {
      cts_due_ = false;
      send_control(type::cts, cleared_);
    } else if (stage_ == stage::cleared) {
      stage_ = stage::lending;
      piece_in_use_ = true;
      bulk_out_.data = const_cast<std::byte*>(pieces_.front().data()) + offset_;
      emit(bulk_out_);
    } else if (stage_ == stage::sealing) {
      stage_ = stage::copying;
      send_control(type::seal, 0);
    } else if (stage_ == stage::copying && !pieces_.empty() &&
               sent_ - acked_ + cost_of(limits_.eager_size) <= window) {
      send_bytes();
    } else if (ack_due_) {
      send_control(type::ack, 0);
    } else {
      return false;
    }
    return true;
  }

  void send_bytes() {
    fabric_transfer& eager = context_.take_buffer(fabric_transfer::role::eager_out);
    eager.size = sizeof(eager_header);
    std::size_t offered = 0;
    while (!pieces_.empty()) {
      const std::span<const std::byte> rest = pieces_.front().subspan(offset_);
      if (rest.size() >= limits_.bulk_from && declined_ == 0) {
        offered = std::min(rest.size(), std::min(longest_bulk, limits_.longest_message));
        break;
      }
      const std::size_t count = std::min(rest.size(), limits_.eager_size - eager.size);
      if (count == 0) break;
      std::memcpy(eager.data + eager.size, rest.data(), count);
      eager.size += count;
      declined_ -= std::min(declined_, count);
      consume(count);
    }
    type kind = type::bytes;
    if (offered > 0) {
      kind = limits_.outlives_close ? type::sealed_rts : type::rts;
      stage_ = stage::requested;
      bulk_out_.size = offered;
    }
    label(eager, kind, offered);
    sent_ += cost_of(eager.size);
    emit(eager);
  }

  void send_control(type kind, std::size_t length) {
    fabric_transfer& eager = context_.take_buffer(fabric_transfer::role::eager_out);
    eager.size = sizeof(eager_header);
    label(eager, kind, length);
    emit(eager);
  }

  void label(fabric_transfer& eager, type kind, std::size_t length) {
    const eager_header header{
        static_cast<std::uint32_t>(context_.rank),
        static_cast<std::uint32_t>(length << 8U | static_cast<std::uint8_t>(kind)), sent_, taken_};
    std::memcpy(eager.data, &header, sizeof header);
    eager.peer = peer_;
    told_ = taken_;
    ack_due_ = false;
    ++unfinished_;
  }

  void emit(fabric_transfer& message) {
    const bool bulk = &message == &bulk_out_;
    const fabric::outcome result =
        context_.wire->send(bulk ? bulk_tag(peers_tag_, context_.rank) : peers_tag_, message);
    if (result == fabric::outcome::try_again) refused_ = &message;
    if (result != fabric::outcome::done) return;
    message.error = nullptr;
    finished(message);
  }

  void consume(std::size_t bytes) {
    offset_ += bytes;
    if (offset_ < pieces_.front().size()) return;
    offset_ = 0;
    pieces_ = pieces_.subspan(1);
  }

  void heard(fabric_transfer& eager) {
    const eager_header header = eager_header::of(eager);
    if (!std::exchange(open_, true)) context_.events->writable(peer_);
    if (reached(header.taken, acked_)) acked_ = header.taken;
    if (reached(acked_, bulk_mark_)) bulk_unacked_ = false;
    if (header.kind() <= type::sealed_rts) {
      eager.next = std::exchange(held_, &eager);
      return deliver();
    }
    context_.give_back(eager);
    if (header.kind() == type::cts) on_cts(header.length());
    if (header.kind() == type::seal) bulk_step();
  }

  void on_cts(std::size_t length) {
    if (stage_ != stage::requested || length > bulk_out_.size) {
      return fail("it asked for bytes that were not offered");
    }
    if (length == 0) {
      declined_ = std::min(copied_when_declined, bulk_out_.size);
      stage_ = stage::copying;
      return;
    }
    bulk_out_.size = length;
    bulk_mark_ = sent_;
    bulk_unacked_ = true;
    stage_ = stage::cleared;
  }

  /// Reports the eager messages that are next in the stream. A later one may have finished sooner.
  void deliver() {
    for (fabric_transfer** link = &held_; *link && bulk_awaits_ == 0;) {
      fabric_transfer& eager = **link;
      const eager_header header = eager_header::of(eager);
      if (header.position != taken_) {
        link = &eager.next;
        continue;
      }
      *link = eager.next;
      link = &held_;
      if (eager.size > sizeof header) {
        context_.events->received(peer_, {eager.data + sizeof header, eager.size - sizeof header});
      }
      after_bulk_ = taken_ + cost_of(eager.size);
      context_.give_back(eager);
      if (header.kind() != type::bytes) on_rts(header);
      if (bulk_awaits_ == 0) taken_ = after_bulk_;
    }
  }

  void on_rts(const eager_header& request) {
    const std::span<std::byte> room = context_.events->room(peer_);
    const std::size_t most = std::min<std::size_t>(request.length(), limits_.longest_message);
    cts_due_ = true;
    cleared_ = std::min(room.size(), most);
    if (2 * cleared_ < std::min(most, limits_.bulk_from)) cleared_ = 0;
    if (cleared_ == 0) return;
    bulk_in_.data = room.data();
    bulk_in_.size = cleared_;
    bulk_awaits_ = request.kind() == type::sealed_rts ? 2 : 1;
    unposted_ = true;
  }

  void spill() {
    spill_.reserve(cleared_);
    bulk_in_.data = spill_.data();
    bulk_in_.size = cleared_;
    unposted_ = true;
  }

  /// The bulk data has come, or its seal.
  void bulk_step() {
    if (bulk_awaits_ == 0) return fail("it sealed what it had not sent");
    if (--bulk_awaits_ > 0) return;
    taken_ = after_bulk_;
    ack_due_ = true;
    spill_.release();
    context_.events->filled(peer_, cleared_);
    deliver();
  }

  fabric_context& context_;
  const fabric::traits limits_;
  const int peer_;
  const std::uint64_t peers_tag_;
  const char* failure_ = nullptr;
  bool open_ = false;
  bool forsaken_ = false;
  bool cut_off_ = false;

  std::span<const std::span<const std::byte>> pieces_;
  std::size_t offset_ = 0;    // in the first piece
  std::size_t declined_ = 0;  // bytes to copy before the next request
  stage stage_ = stage::copying;
  std::uint32_t sent_ = 0;
  std::uint32_t acked_ = 0;
  std::uint32_t bulk_mark_ = 0;
  int unfinished_ = 0;  // eager messages
  bool bulk_unacked_ = false;
  bool writing_ = false;
  bool piece_in_use_ = false;
  fabric_transfer* refused_ = nullptr;
  fabric_transfer& bulk_out_;

  fabric_transfer* held_ = nullptr;
  std::uint32_t taken_ = 0;
  std::uint32_t told_ = 0;
  std::uint32_t after_bulk_ = 0;
  std::size_t cleared_ = 0;
  int bulk_awaits_ = 0;
  bool unposted_ = false;
  bool room_in_use_ = false;
  bool cancelling_ = false;
  raw_memory spill_;  // takes bulk data whose room was withdrawn
  bool cts_due_ = false;
  bool ack_due_ = true;  // the first eager opens the pipe
  fabric_transfer& bulk_in_;
};

}  // namespace coppice::detail
