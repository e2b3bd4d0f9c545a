// A long piece may be lent, so that it is copied once: the ring carries an offer, and the reader
// takes the bytes out of the writer's memory.
//
// One word in the ring says which loan is open and how much of it has been taken. Either side may
// end the loan there at any time, and the rest of the piece then goes through the ring. Bytes count
// only if the loan was still open after they were read, so a writer never waits for its buffer.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/shm/peer_memory.hpp>
#include <coppice/detail/shm/ring.hpp>
#include <coppice/runtime/transport.hpp>

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

namespace coppice::detail::shm {

/// What ranks that share a processor lend at once, since a loan costs both of them a turn on it.
inline constexpr std::size_t longest_turn = 4U << 20U;

struct offer {
  // Of the loan's word. Its high half is the loan's number.
  static constexpr std::uint64_t ended = 1U << 31U;
  static constexpr std::uint64_t taken = ended - 1;

  std::uint64_t word = 0;  // at first
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  landmark proof{};
};

class lender {
 public:
  lender() = default;

  /// One that is not `patient` calls in a loan of which nothing has been taken for a moment.
  lender(loan_desk& desk, bool patient) : desk_(&desk), patient_(patient) {
    desk.mark = mix(clock::now().time_since_epoch().count(), ::getpid());
  }

  /// The first of the pieces that is worth lending, or their number.
  std::size_t first_long(std::span<const std::span<const std::byte>> pieces) const {
    // A shorter one is copied sooner than its reader could answer, or than a loan is arranged.
    const std::size_t longest_copied = patient_ ? 32768 : 65536;
    const auto is_long = [&](std::span<const std::byte> piece) {
      return piece.size() > longest_copied && piece.size() <= offer::taken;
    };
    return std::ranges::find_if(pieces, is_long) - pieces.begin();
  }

  bool is_wanted() const { return desk_->wanted.load(std::memory_order_relaxed) != 0; }
  void begin(std::span<const std::span<const std::byte>> pieces) { rest_ = pieces; }
  bool unfinished() const { return !rest_.empty(); }

  bool can_go_on() const { return unfinished() && (!is_lent_ || has_news() || is_neglected()); }

  /// It may begin a write to the ring, whose last one must have finished.
  [[gnu::noinline]] void go_on(ring_writer& out) {
    if (is_lent_) return follow_loan(out);
    const std::size_t count = first_long(rest_);
    if (count == 0) return lend(out);
    out.begin(rest_.first(count), count < rest_.size() ? record_kind::prelude : record_kind::bytes);
    rest_ = rest_.subspan(count);
  }

  /// Whatever is read of the piece from now on is thrown away.
  void call_in() {
    if (is_lent_) desk_->word.fetch_or(offer::ended);
  }

 private:
  using clock = std::chrono::steady_clock;

  static constexpr duration moment = std::chrono::milliseconds(1);

  bool has_news() const { return desk_->word.load(std::memory_order_relaxed) != seen_; }
  bool is_neglected() const { return !patient_ && clock::now() - seen_at_ > moment; }

  void lend(ring_writer& out) {
    seen_ = offer_.word + (std::uint64_t{1} << 32U);
    offer_ = {seen_,
              reinterpret_cast<std::uintptr_t>(rest_.front().data()),
              rest_.front().size(),
              {reinterpret_cast<std::uintptr_t>(&desk_->mark), desk_->mark}};
    desk_->word.store(seen_, std::memory_order_release);
    if (!patient_) seen_at_ = clock::now();
    is_lent_ = true;
    offer_bytes_ = std::as_bytes(std::span(&offer_, 1));
    out.begin({&offer_bytes_, 1}, record_kind::offer);
  }

  void follow_loan(ring_writer& out) {
    if (!has_news() && is_neglected()) call_in();
    seen_ = desk_->word.load(std::memory_order_acquire);
    if (!patient_) seen_at_ = clock::now();
    const std::size_t taken = seen_ & offer::taken;
    if (taken < offer_.size) {
      if ((seen_ & offer::ended) == 0) return;
      out.begin(rest_.first(1), record_kind::bytes, taken);
    }
    is_lent_ = false;
    rest_ = rest_.subspan(1);
  }

  std::span<const std::span<const std::byte>> rest_;
  loan_desk* desk_ = nullptr;
  std::uint64_t seen_ = 0;  // the word
  clock::time_point seen_at_;
  offer offer_;
  std::span<const std::byte> offer_bytes_;
  bool patient_ = false;
  bool is_lent_ = false;  // the first of the rest
};

class borrower {
 public:
  struct step {
    std::size_t bytes = 0;
    bool ends_loan = true;
  };

  borrower() = default;

  /// In short parts, the writer sees progress before it would fall asleep, and the reader can pass
  /// them on. Neither helps ranks that take turns on a processor.
  borrower(loan_desk& desk, const peer_memory& writer, bool takes_turns)
      : desk_(&desk), memory_(writer), longest_part_(takes_turns ? longest_turn : 256U << 10U) {}

  void ask_for_loans(bool wanted) {
    const std::uint32_t wish = wanted && memory_.may_be_read() ? 1 : 0;
    if (desk_->wanted.load(std::memory_order_relaxed) != wish)
      desk_->wanted.store(wish, std::memory_order_relaxed);
  }

  /// Takes the next part of what a record offers, and reports it.
  step take(std::span<const std::byte> record, int peer, coppice::transport_events& events) {
    offer lent;
    std::memcpy(&lent, record.data(), std::min(sizeof lent, record.size()));
    std::uint64_t word = desk_->word.load(std::memory_order_acquire);
    const std::size_t taken = word & offer::taken;
    if (word - taken != lent.word || taken >= lent.size) return {};
    const std::size_t left = lent.size - taken;
    std::span<std::byte> room = events.room(peer);
    room = room.first(std::min({room.size(), left, longest_part_}));
    if (room.size() >= std::min(left, shortest_part)) {
      if (memory_.read(room, lent.address + taken, lent.proof) &&
          desk_->word.compare_exchange_strong(word, word + room.size())) {
        events.filled(peer, room.size());
        return {room.size(), room.size() == left};
      }
      std::ranges::fill(room, std::byte{0});  // those may be anybody's bytes
    }
    word = lent.word + taken;
    desk_->word.compare_exchange_strong(word, word | offer::ended);
    return {};
  }

 private:
  static constexpr std::size_t shortest_part = 16384;  // that is worth a system call

  loan_desk* desk_ = nullptr;
  peer_memory memory_;
  std::size_t longest_part_ = 0;
};

}  // namespace coppice::detail::shm
