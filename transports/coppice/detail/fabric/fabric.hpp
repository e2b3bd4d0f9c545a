// What libfabric and UCX have in common: reliable tagged messages that finish in any order.
#pragma once

#include <coppice/detail/engine/raw_memory.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

namespace coppice::detail {

/// One send or receive. It stays where it is until the fabric has closed.
struct fabric_transfer {
  enum class role : std::uint8_t { eager_out, eager_in, bulk_out, bulk_in, alarm };

  std::array<void*, 8> scratch{};  // the fabric's, and first, so that it can be an fi_context2
  void* handle = nullptr;          // the fabric's: a request
  void* region = nullptr;          // the fabric's: the registration of this memory
  const fabric_transfer* within = nullptr;  // the pinned memory of which bulk data is a part
  std::byte* data = nullptr;
  std::size_t size = 0;         // a finished receive has the length that came
  const char* error = nullptr;  // why it failed
  fabric_transfer* next = nullptr;
  int peer = -1;
  role purpose = role::alarm;
  bool pending = false;
  raw_memory buffer;  // of an eager message. Bulk data is in the user's memory, which may be
                      // unmapped later
};

class fabric {
 public:
  /// A failure is `pending`, and then finishes with an error.
  enum class outcome { done, pending, try_again };

  /// The longest message that goes to a receive which may not be posted yet.
  static constexpr std::size_t longest_eager = 16384;

  /// The longest piece where the wire may be slow, or where none of it can be passed on early.
  static constexpr std::size_t short_piece = 4U << 20U;

  /// The longest piece elsewhere. A piece's handshake leaves the wire idle for some round trips, so
  /// a reduction's scratch must have room for one this long too.
  static constexpr std::size_t long_piece = 64U << 20U;

  struct traits {
    std::size_t longest_message = ~std::size_t{0};
    std::uint64_t tag_mask = ~std::uint64_t{0};
    std::size_t eager_size = longest_eager;
    std::size_t longest_piece = long_piece;  // see coppice::transport
    std::size_t bulk_from = 65537;  // a shorter piece is copied sooner than a handshake is made
    bool outlives_close = false;    // a peer may read a send's memory after this side has closed
    bool sends_in_turn = false;     // a long send finishes only after earlier ones to other peers
    bool caches = false;  // pinning memory again, or any part of it, costs next to nothing
    bool wakes = true;    // its descriptor, if it has one, can be slept on
  };

  fabric() = default;
  fabric(const fabric&) = delete;
  fabric& operator=(const fabric&) = delete;

  virtual ~fabric() = default;

  virtual std::string address() = 0;
  virtual std::string describe() = 0;

  /// Makes `alarm.peer` reachable. The alarm finishes, once, if that fails now or later.
  virtual void connect(std::string_view address, fabric_transfer& alarm) = 0;

  /// Registers memory for the bulk data that lies within it. The system may refuse, as it does
  /// for memory that is read-only or beyond RLIMIT_MEMLOCK.
  virtual bool pin(fabric_transfer& /*memory*/) { return true; }

  /// It need not have been pinned.
  virtual void unpin(fabric_transfer& /*memory*/) {}

  virtual outcome send(std::uint64_t tag, fabric_transfer& message) = 0;

  /// From any peer. It is never `done` at once.
  virtual outcome receive(std::uint64_t tag, fabric_transfer& message) = 0;

  /// A receive that nothing has met yet then finishes with an error.
  virtual void cancel(fabric_transfer& message) = 0;

  /// Ends what is under way with a peer, as far as the fabric can. Nothing more is sent to it.
  /// Returns whether the memory of its transfers is out of use even if they never finish.
  virtual bool disconnect(int /*peer*/) { return false; }

  /// Says whether anything moved.
  virtual bool progress() = 0;

  virtual int descriptor() = 0;
  virtual bool arm() = 0;

  /// Drops whatever is pending. It may be called more than once.
  virtual void close() = 0;

  const traits& limits() const { return limits_; }
  const char* fault() const { return fault_; }
  bool has_finished() const { return first_ != nullptr; }

  fabric_transfer& make(fabric_transfer::role purpose, int peer) {
    fabric_transfer& made = transfers_.emplace_back();
    made.purpose = purpose;
    made.peer = peer;
    return made;
  }

  fabric_transfer& take_finished() {
    fabric_transfer& taken = *first_;
    first_ = taken.next;
    return taken;
  }

  outcome finish(fabric_transfer& message, const char* error) {
    message.pending = false;
    message.error = error;
    message.next = nullptr;
    (first_ ? last_->next : first_) = &message;
    last_ = &message;
    return outcome::pending;
  }

 protected:
  traits limits_;
  std::deque<fabric_transfer> transfers_;
  const char* fault_ = nullptr;  // why the fabric as a whole cannot go on

 private:
  fabric_transfer* first_ = nullptr;
  fabric_transfer* last_ = nullptr;
};

}  // namespace coppice::detail
