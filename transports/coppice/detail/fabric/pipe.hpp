// An ordered pipe of bytes to one peer, made of tagged messages. See docs/internals/protocol.md.
#pragma once

#include <coppice/detail/base/payload_copy.hpp>
#include <coppice/detail/fabric/bulk.hpp>
#include <coppice/detail/fabric/fabric.hpp>
#include <coppice/runtime/transport.hpp>

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Starts every eager message. Only `bytes` and the requests to send are part of the stream, in
/// order and on credit.
struct eager_header {
  enum class type : std::uint8_t {
    bytes,
    rts,         // request to send: bytes, after which `length` more could come as bulk
    sealed_rts,  // the same, and the bulk counts only once a seal has followed it
    cts,         // clear to send: receives are posted for `length` bytes. Zero asks for eager ones
    seal,        // the sender had not closed when its bulk was read
    ack,         // says nothing else
  };

  static constexpr unsigned type_bits = 3;

  std::uint32_t source = 0;
  std::uint32_t type_and_length = 0;
  std::uint32_t position = 0;  // the credit that the stream's earlier eager messages cost. In a
                               // cts, the size of the parts
  std::uint32_t taken = 0;     // how far the opposite stream has been delivered

  static eager_header of(const fabric_transfer& eager) {
    eager_header header;
    std::memcpy(&header, eager.data, sizeof header);
    return header;
  }

  type kind() const { return static_cast<type>(type_and_length % (1U << type_bits)); }
  std::uint32_t length() const { return type_and_length >> type_bits; }
};

class fabric_pipe;

/// What a rank's pipes share.
struct fabric_context {
  std::vector<fabric*> rails;  // one for each NIC
  fabric* wire = nullptr;      // the first, which carries all eager messages
  transport_events* events = nullptr;
  int rank = 0;
  std::uint64_t own_tag = 0;  // of eager messages to this rank
  fabric_transfer* spare = nullptr;
  const fabric_pipe* last_lender = nullptr;  // of bulk data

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

/// What a pipe must know of its other end.
struct fabric_peer {
  std::uint64_t tag = 0;
  std::size_t longest_message = 0;  // that both can take
  std::size_t rails = 1;            // that both have
};

class fabric_pipe {
 public:
  fabric_pipe(fabric_context& context, int peer, const fabric_peer& other)
      : context_(context),
        limits_(context.wire->limits()),
        peer_(peer),
        peers_tag_(other.tag),
        longest_part_(std::min(other.longest_message, limits_.longest_piece)),
        rails_(context.rails.data(), other.rails),
        bulk_out_(rails_, fabric_transfer::role::bulk_out, peer, other.tag, context.rank),
        bulk_in_(rails_, fabric_transfer::role::bulk_in, peer, context.own_tag, peer) {}

  bool write(std::span<const std::span<const std::byte>> pieces) {
    pieces_ = pieces;
    push();
    writing_ = !all_sent();
    return !writing_;
  }

  /// Sends whatever can go now.
  void push() {
    if (failure_) return;
    if (bulk_in_.has_unposted()) bulk_in_.post();
    if (cts_due_ && cleared_) bulk_in_.trim();
    if (refused_) emit(*std::exchange(refused_, nullptr));
    while (!refused_ && send_next()) {
    }
    if (bulk_out_.has_unposted()) {
      bulk_out_.follow(next_byte());
      bulk_out_.post();
    }
  }

  void report_if_written() {
    if (!writing_ || !all_sent()) return;
    writing_ = false;
    context_.events->writable(peer_);
  }

  /// Bulk data on its way out cannot be called back. That which is to come is sent elsewhere.
  bool let_go() {
    bulk_out_.unpin_if_idle();
    if (bulk_in_.holds_memory() && !bulk_in_.is_withdrawn() &&
        context_.events->room(peer_).data() != bulk_in_.data() + reported_) {
      bulk_in_.withdraw();
    }
    return !bulk_out_.holds_memory() && !(bulk_in_.is_withdrawn() && bulk_in_.holds_memory());
  }

  /// A send to a dead peer, or a receive that it had met, may never finish. One that is only frozen
  /// may wake up and finish it.
  void forsake(bool dead) {
    fail("it was given up");
    forsaken_ = true;
    bool disconnected = true;
    for (fabric* rail : rails_) disconnected = rail->disconnect(peer_) && disconnected;
    cut_off_ = cut_off_ || disconnected || dead;
    if (cut_off_) bulk_out_.unpin();
    if (cut_off_ && bulk_in_.is_withdrawn()) bulk_in_.unpin();
  }

  bool forsaken() const { return forsaken_; }

  /// Of a pipe that has been given up.
  void forget(const fabric_transfer& done) { take_back(done); }

  /// Takes one of this peer's transfers that has finished.
  void finished(fabric_transfer& done) {
    if (const char* const trouble = take_back(done)) fail(trouble);
    if (done.purpose == fabric_transfer::role::eager_out) {
      --unfinished_;
      context_.give_back(done);
    } else if (done.purpose == fabric_transfer::role::eager_in) {
      heard(done);
    } else if (done.purpose == fabric_transfer::role::bulk_out && !failure_ &&
               bulk_out_.is_over()) {
      consume(bulk_out_.size());
      stage_ = limits_.outlives_close ? stage::sealing : stage::copying;
    } else if (done.purpose == fabric_transfer::role::bulk_in && !bulk_spoilt_) {
      bulk_in_.is_over() ? bulk_step() : report_part();
    }
  }

  /// An ack waits for one poll, in case a reply can carry it.
  bool owes_ack() const { return taken_ - told_ >= window / 2; }
  void schedule_ack() { ack_due_ = ack_due_ || owes_ack(); }

  /// The fabric refused something, and its descriptor need not say when to try again.
  bool must_retry() const {
    return refused_ != nullptr || bulk_in_.has_unposted() || bulk_out_.has_unposted();
  }

  const char* failure() const { return failure_; }
  int peer() const { return peer_; }

 private:
  using type = eager_header::type;
  enum class stage { copying, requested, lending, sealing };

  // What is sent on credit fits in a socket's buffers, so it needs no later call to get out.
  static constexpr std::uint32_t window = 96 * 1024;
  static constexpr std::uint32_t cost_of(std::size_t eager_size) { return 2048 + eager_size; }
  static constexpr std::size_t copied_when_declined = 256U << 10U;

  static bool reached(std::uint32_t position, std::uint32_t mark) {
    return static_cast<std::int32_t>(position - mark) >= 0;
  }

  void fail(const char* why) {
    if (!failure_) failure_ = why;
  }

  /// Returns what went wrong with the transfer, or null.
  const char* take_back(const fabric_transfer& done) {
    if (done.purpose == fabric_transfer::role::bulk_out) return bulk_out_.finished(done);
    if (done.purpose != fabric_transfer::role::bulk_in) return done.error;
    const char* const trouble = bulk_in_.finished(done);
    bulk_spoilt_ = bulk_spoilt_ || trouble != nullptr;
    return trouble;
  }

  std::size_t longest_bulk() const {
    return std::min(limits_.longest_piece, bulk_transfer::most_parts * longest_part_);
  }

  std::size_t pin_some(bulk_transfer& bulk, std::byte* data, std::size_t size) const {
    return bulk.pin_some(data, size, context_.events->buffer_around(peer_, {data, size}));
  }

  std::byte* next_byte() const { return const_cast<std::byte*>(pieces_.front().data()) + offset_; }

  /// Bulk data must have been taken: the end of it could otherwise be left in the fabric's queue.
  bool all_sent() const {
    return pieces_.empty() && unfinished_ == 0 && !bulk_unacked_ && failure_ == nullptr;
  }

  /// A send that waits for one to another peer would never finish if that peer died.
  bool may_offer_bulk() const {
    const fabric_pipe* const last = context_.last_lender;
    if (!limits_.sends_in_turn || !last) return true;
    return last->bulk_out_.is_over() &&
           (last->stage_ != stage::requested || last->failure_ != nullptr);
  }

  bool send_next() {
    if (cts_due_ && !bulk_in_.has_unposted()) {
      cts_due_ = false;
      send_control(type::cts, cleared_ ? bulk_in_.size() : 0);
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
      if (rest.size() >= limits_.bulk_from && declined_ == 0 && may_offer_bulk()) {
        const std::size_t wanted = std::min(rest.size(), longest_bulk());
        offered = pin_some(bulk_out_, next_byte(), wanted);
        if (offered > 0) break;
        declined_ = wanted;
      }
      const std::size_t count = std::min(rest.size(), limits_.eager_size - eager.size);
      if (count == 0) break;
      copy_payload(eager.data + eager.size, rest.data(), count);
      eager.size += count;
      declined_ -= std::min(declined_, count);
      consume(count);
    }
    type kind = type::bytes;
    if (offered > 0) {
      kind = limits_.outlives_close ? type::sealed_rts : type::rts;
      stage_ = stage::requested;
      offered_ = offered;
      context_.last_lender = this;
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
        static_cast<std::uint32_t>(length << eager_header::type_bits | static_cast<unsigned>(kind)),
        kind == type::cts ? static_cast<std::uint32_t>(bulk_in_.part_size()) : sent_, taken_};
    std::memcpy(eager.data, &header, sizeof header);
    eager.peer = peer_;
    told_ = taken_;
    ack_due_ = false;
    ++unfinished_;
  }

  void emit(fabric_transfer& message) {
    const fabric::outcome result = context_.wire->send(peers_tag_, message);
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
    if (header.kind() == type::cts) on_cts(header.length(), header.position);
    if (header.kind() == type::seal) bulk_step();
  }

  void on_cts(std::size_t length, std::size_t part_size) {
    if (stage_ != stage::requested || length > offered_ || part_size > longest_part_ ||
        length > bulk_transfer::most_parts * part_size) {
      return fail("it asked for bytes that were not offered");
    }
    if (length == 0) {
      bulk_out_.unpin();
      declined_ = std::min(copied_when_declined, offered_);
      stage_ = stage::copying;
      return;
    }
    bulk_out_.cut(length, part_size);
    bulk_mark_ = sent_;
    bulk_unacked_ = true;
    stage_ = stage::lending;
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
    const std::size_t most = std::min<std::size_t>(request.length(), longest_bulk());
    std::size_t size = std::min(room.size(), most);
    if (2 * size < std::min(most, limits_.bulk_from)) size = 0;
    if (size > 0) size = pin_some(bulk_in_, room.data(), size);
    cts_due_ = true;
    cleared_ = size > 0;
    if (!cleared_) return;
    bulk_in_.cut(size, bulk_in_.part_size_for(size, longest_part_));
    sealed_ = request.kind() == type::sealed_rts;
    bulk_awaits_ = sealed_ ? 2 : 1;
    reported_ = 0;
  }

  /// So that the rank can pass on, or reduce, the start of a long piece while the rest comes.
  void report_part() {
    if (sealed_ || bulk_in_.is_withdrawn()) return;
    const std::size_t more = bulk_in_.finished_bytes() - reported_;
    if (more > 0 && context_.events->filling(peer_, more)) reported_ += more;
  }

  /// The bulk data has come, or its seal.
  void bulk_step() {
    if (bulk_awaits_ == 0) return fail("it sealed what it had not sent");
    if (--bulk_awaits_ > 0) return;
    taken_ = after_bulk_;
    ack_due_ = true;
    context_.events->filled(peer_, bulk_in_.size() - reported_);
    deliver();
  }

  fabric_context& context_;
  const fabric::traits limits_;
  const int peer_;
  const std::uint64_t peers_tag_;
  const std::size_t longest_part_;
  const std::span<fabric* const> rails_;
  const char* failure_ = nullptr;
  bool open_ = false;
  bool forsaken_ = false;
  bool cut_off_ = false;

  std::span<const std::span<const std::byte>> pieces_;
  std::size_t offset_ = 0;    // in the first piece
  std::size_t declined_ = 0;  // bytes to copy before the next request
  std::size_t offered_ = 0;
  stage stage_ = stage::copying;
  std::uint32_t sent_ = 0;
  std::uint32_t acked_ = 0;
  std::uint32_t bulk_mark_ = 0;
  int unfinished_ = 0;  // eager messages
  bool bulk_unacked_ = false;
  bool writing_ = false;
  fabric_transfer* refused_ = nullptr;
  bulk_transfer bulk_out_;

  fabric_transfer* held_ = nullptr;
  std::uint32_t taken_ = 0;
  std::uint32_t told_ = 0;
  std::uint32_t after_bulk_ = 0;
  std::size_t reported_ = 0;  // of the bulk data
  int bulk_awaits_ = 0;
  bool cleared_ = false;  // the last request was not declined
  bool sealed_ = false;
  bool bulk_spoilt_ = false;
  bool cts_due_ = false;
  bool ack_due_ = true;  // the first eager opens the pipe
  bulk_transfer bulk_in_;
};

}  // namespace coppice::detail
