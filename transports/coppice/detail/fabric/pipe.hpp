// An ordered pipe of bytes to one peer, made of tagged messages. docs/fabrics.md describes it.
#pragma once

#include <coppice/detail/fabric/fabric.hpp>
#include <coppice/runtime/transport.hpp>

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

namespace coppice::detail {

/// Starts every note. Only `bytes` and the offers are part of the stream, in order and on credit.
struct note_header {
  enum class type : std::uint8_t {
    bytes,
    offer,         // bytes, after which `length` more could come as bulk
    sealed_offer,  // the same, and the bulk counts only once a seal has followed it
    answer,        // a receive is posted for `length` bytes. Zero asks for notes instead
    seal,          // the sender had not closed when its bulk was read
    receipt,       // says nothing else
  };

  std::uint32_t source = 0;
  std::uint32_t type_and_length = 0;
  std::uint32_t position = 0;  // the credit that the stream's earlier notes cost
  std::uint32_t taken = 0;     // how far the opposite stream has been delivered

  static note_header of(const fabric_transfer& note) {
    note_header header;
    std::memcpy(&header, note.data, sizeof header);
    return header;
  }

  type kind() const { return static_cast<type>(type_and_length & 0xffU); }
  std::uint32_t length() const { return type_and_length >> 8U; }
};

/// What a rank's pipes share.
struct fabric_commons {
  static constexpr std::uint64_t note_tag = 0;
  static constexpr std::uint64_t bulk_tag(int source) { return 1 + static_cast<unsigned>(source); }

  fabric* wire = nullptr;
  transport_events* events = nullptr;
  int rank = 0;
  fabric_transfer* spare = nullptr;

  /// The pool grows, so that no peer can starve another, but credit bounds what each can hold.
  fabric_transfer& take_note(fabric_transfer::role purpose) {
    if (!spare) add_note();
    fabric_transfer& note = *std::exchange(spare, spare->next);
    note.purpose = purpose;
    return note;
  }

  void give_back(fabric_transfer& note) { note.next = std::exchange(spare, &note); }

  [[gnu::noinline]] void add_note() {
    fabric_transfer& note = wire->make(fabric_transfer::role::note_in, -1);
    note.buffer.reserve(fabric::longest_note);
    note.data = note.buffer.data();
    give_back(note);
  }
};

class fabric_pipe {
 public:
  fabric_pipe(fabric_commons& commons, int peer)
      : commons_(commons),
        limits_(commons.wire->limits()),
        peer_(peer),
        bulk_out_(commons.wire->make(fabric_transfer::role::bulk_out, peer)),
        bulk_in_(commons.wire->make(fabric_transfer::role::bulk_in, peer)) {}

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
      unposted_ = commons_.wire->receive(fabric_commons::bulk_tag(peer_), bulk_in_) ==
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
    commons_.events->writable(peer_);
  }

  /// Bulk data on its way out cannot be called back. That which is to come is sent elsewhere.
  bool let_go() {
    if (room_in_use_ && commons_.events->room(peer_).data() == bulk_in_.data) return !piece_in_use_;
    if (room_in_use_ && !unposted_ && !std::exchange(cancelling_, true))
      commons_.wire->cancel(bulk_in_);
    if (unposted_ && !room_in_use_ && commons_.events->room(peer_).data() != bulk_in_.data) spill();
    return !room_in_use_ && !piece_in_use_;
  }

  /// A send to a dead peer, or a receive that it had met, may never finish.
  void forsake(bool dead) {
    fail("it was given up");
    commons_.wire->disconnect(peer_);
    if (dead) piece_in_use_ = false;
    if (dead && cancelling_) room_in_use_ = false;
  }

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
    if (done.purpose == fabric_transfer::role::note_out) {
      --unfinished_;
      commons_.give_back(done);
    } else if (done.purpose == fabric_transfer::role::note_in) {
      heard(done);
    } else if (done.purpose == fabric_transfer::role::bulk_out && !done.error) {
      consume(done.size);
      stage_ = limits_.outlives_close ? stage::sealing : stage::copying;
    } else if (done.purpose == fabric_transfer::role::bulk_in && !done.error) {
      if (done.size != cleared_) return fail("it sent a message of the wrong length");
      bulk_step();
    }
  }

  /// A receipt waits for one poll, in case a reply can carry it.
  bool owes_receipt() const { return taken_ - told_ >= window / 2; }
  void pay_receipt() { receipt_due_ = receipt_due_ || owes_receipt(); }

  /// The fabric refused something, and its descriptor need not say when to try again.
  bool must_retry() const { return refused_ != nullptr || unposted_; }

  const char* failure() const { return failure_; }
  int peer() const { return peer_; }

 private:
  using type = note_header::type;
  enum class stage { copying, offered, cleared, lending, sealing };

  // What is sent on credit fits in a socket's buffers, so it needs no later call to get out.
  static constexpr std::uint32_t window = 96 * 1024;
  static constexpr std::uint32_t cost_of(std::size_t note_size) { return 2048 + note_size; }
  static constexpr std::size_t longest_bulk = 8U << 20U;
  static constexpr std::size_t copied_when_declined = 256U << 10U;

  static bool reached(std::uint32_t position, std::uint32_t mark) {
    return static_cast<std::int32_t>(position - mark) >= 0;
  }

  void fail(const char* why) {
    if (!failure_) failure_ = why;
  }

  /// Bulk data must have been taken: the end of it could otherwise be left in the fabric's queue.
  bool all_sent() const {
    return pieces_.empty() && unfinished_ == 0 && !bulk_unreceipted_ && failure_ == nullptr;
  }

  bool send_next() {
    if (answer_due_ && !unposted_) {
      answer_due_ = false;
      send_note(type::answer, cleared_);
    } else if (stage_ == stage::cleared) {
      stage_ = stage::lending;
      piece_in_use_ = true;
      bulk_out_.data = const_cast<std::byte*>(pieces_.front().data()) + offset_;
      emit(bulk_out_);
    } else if (stage_ == stage::sealing) {
      stage_ = stage::copying;
      send_note(type::seal, 0);
    } else if (stage_ == stage::copying && !pieces_.empty() &&
               sent_ - receipted_ + cost_of(limits_.note_size) <= window) {
      send_bytes();
    } else if (receipt_due_) {
      send_note(type::receipt, 0);
    } else {
      return false;
    }
    return true;
  }

  void send_bytes() {
    fabric_transfer& note = commons_.take_note(fabric_transfer::role::note_out);
    note.size = sizeof(note_header);
    std::size_t offered = 0;
    while (!pieces_.empty()) {
      const std::span<const std::byte> rest = pieces_.front().subspan(offset_);
      if (rest.size() >= limits_.bulk_from && declined_ == 0) {
        offered = std::min(rest.size(), std::min(longest_bulk, limits_.longest_message));
        break;
      }
      const std::size_t count = std::min(rest.size(), limits_.note_size - note.size);
      if (count == 0) break;
      std::memcpy(note.data + note.size, rest.data(), count);
      note.size += count;
      declined_ -= std::min(declined_, count);
      consume(count);
    }
    type kind = type::bytes;
    if (offered > 0) {
      kind = limits_.outlives_close ? type::sealed_offer : type::offer;
      stage_ = stage::offered;
      bulk_out_.size = offered;
    }
    label(note, kind, offered);
    sent_ += cost_of(note.size);
    emit(note);
  }

  [[gnu::noinline]] void send_note(type kind, std::size_t length) {
    fabric_transfer& note = commons_.take_note(fabric_transfer::role::note_out);
    note.size = sizeof(note_header);
    label(note, kind, length);
    emit(note);
  }

  void label(fabric_transfer& note, type kind, std::size_t length) {
    const note_header header{
        static_cast<std::uint32_t>(commons_.rank),
        static_cast<std::uint32_t>(length << 8U | static_cast<std::uint8_t>(kind)), sent_, taken_};
    std::memcpy(note.data, &header, sizeof header);
    note.peer = peer_;
    told_ = taken_;
    receipt_due_ = false;
    ++unfinished_;
  }

  [[gnu::noinline]] void emit(fabric_transfer& message) {
    const bool bulk = &message == &bulk_out_;
    const fabric::outcome result = commons_.wire->send(
        bulk ? fabric_commons::bulk_tag(commons_.rank) : fabric_commons::note_tag, message);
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

  void heard(fabric_transfer& note) {
    const note_header header = note_header::of(note);
    if (!std::exchange(open_, true)) commons_.events->writable(peer_);
    if (reached(header.taken, receipted_)) receipted_ = header.taken;
    if (reached(receipted_, bulk_mark_)) bulk_unreceipted_ = false;
    if (header.kind() <= type::sealed_offer) {
      note.next = std::exchange(held_, &note);
      return deliver();
    }
    commons_.give_back(note);
    if (header.kind() == type::answer) answered(header.length());
    if (header.kind() == type::seal) bulk_step();
  }

  void answered(std::size_t length) {
    if (stage_ != stage::offered || length > bulk_out_.size) {
      return fail("it asked for bytes that were not offered");
    }
    if (length == 0) {
      declined_ = std::min(copied_when_declined, bulk_out_.size);
      stage_ = stage::copying;
      return;
    }
    bulk_out_.size = length;
    bulk_mark_ = sent_;
    bulk_unreceipted_ = true;
    stage_ = stage::cleared;
  }

  /// Reports the notes that are next in the stream. A later one may have finished sooner.
  void deliver() {
    for (fabric_transfer** link = &held_; *link && bulk_awaits_ == 0;) {
      fabric_transfer& note = **link;
      const note_header header = note_header::of(note);
      if (header.position != taken_) {
        link = &note.next;
        continue;
      }
      *link = note.next;
      link = &held_;
      if (note.size > sizeof header) {
        commons_.events->received(peer_, {note.data + sizeof header, note.size - sizeof header});
      }
      after_bulk_ = taken_ + cost_of(note.size);
      commons_.give_back(note);
      if (header.kind() != type::bytes) consider(header);
      if (bulk_awaits_ == 0) taken_ = after_bulk_;
    }
  }

  void consider(const note_header& offer) {
    const std::span<std::byte> room = commons_.events->room(peer_);
    const std::size_t most = std::min<std::size_t>(offer.length(), limits_.longest_message);
    answer_due_ = true;
    cleared_ = std::min(room.size(), most);
    if (2 * cleared_ < std::min(most, limits_.bulk_from)) cleared_ = 0;
    if (cleared_ == 0) return;
    bulk_in_.data = room.data();
    bulk_in_.size = cleared_;
    bulk_awaits_ = offer.kind() == type::sealed_offer ? 2 : 1;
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
    receipt_due_ = true;
    spill_.release();
    commons_.events->filled(peer_, cleared_);
    deliver();
  }

  fabric_commons& commons_;
  const fabric::traits limits_;
  const int peer_;
  const char* failure_ = nullptr;
  bool open_ = false;

  std::span<const std::span<const std::byte>> pieces_;
  std::size_t offset_ = 0;    // in the first piece
  std::size_t declined_ = 0;  // bytes to copy before the next offer
  stage stage_ = stage::copying;
  std::uint32_t sent_ = 0;
  std::uint32_t receipted_ = 0;
  std::uint32_t bulk_mark_ = 0;
  int unfinished_ = 0;  // notes
  bool bulk_unreceipted_ = false;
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
  bool answer_due_ = false;
  bool receipt_due_ = true;  // the first note opens the pipe
  fabric_transfer& bulk_in_;
};

}  // namespace coppice::detail
