// What carries bytes between ranks: an ordered, reliable pipe to each peer. Framing, flow control,
// liveness and goodbyes are the communicator's business, not the transport's.
#pragma once

#include <coppice/units.hpp>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace coppice {

/// What a transport reports, and only from within its `poll`; `let_go` may ask for a room. None of
/// these calls back into it, but `writable` may ask for a `mapping_of` its pipe.
class transport_events {
 public:
  virtual ~transport_events() = default;

  /// The pipe has opened, whichever side asked for it, or has finished a write that was left
  /// unfinished. A pipe is reported open before any of its bytes are.
  virtual void writable(int peer) = 0;

  /// Where the peer's next bytes belong, or nothing if that is not known yet. The memory stays
  /// valid until those bytes are reported, by either of the next two calls. Asking is optional.
  virtual std::span<std::byte> room(int peer) = 0;

  /// The peer's next bytes, at least one, were put at the start of its room.
  virtual void filled(int peer, std::size_t bytes) = 0;

  /// So many bytes are at the start of the room, which is not yet all that `filled` will report.
  /// Saying so is optional. If it returns true, they have been taken, and the rest is the room.
  virtual bool filling(int /*peer*/, std::size_t /*bytes*/) { return false; }

  /// The peer's next bytes, in the transport's own memory, which is free again on return.
  virtual void received(int peer, std::span<const std::byte> bytes) = 0;

  /// The whole buffer that a room, or a piece of an unfinished write, is part of; or just that
  /// part. It is valid for as long as the part. This may be asked from `write` too.
  virtual std::span<const std::byte> buffer_around(int /*peer*/, std::span<const std::byte> part) {
    return part;
  }

  /// Whether the pieces that are being written may as well wait for the peer to take them from
  /// where they lie, rather than be copied at once. This may be asked from `write`.
  virtual bool may_lend(int /*peer*/) { return true; }

  /// Whether the peer's `next` bytes are early, and had better stay in the pipe than be copied
  /// aside. This may be asked from `arm` too. A yes holds for one poll, or a millisecond's sleep.
  virtual bool may_postpone(int /*peer*/, std::span<const std::byte> /*next*/) { return false; }

  /// So many of the peer's bytes have now arrived out of order, and wait in the transport. Saying
  /// so is optional. It keeps a measurement from taking their release for a burst of speed.
  virtual void holding(int /*peer*/, std::size_t /*bytes*/) {}

  /// The bytes of one or more of the peer's writes have all arrived, ahead of their turn. Saying so
  /// is optional, and they must still be reported in order. It lets a chunk pass a lost packet.
  virtual void previewed(int /*peer*/, std::span<const std::byte> /*bytes*/) {}

  /// Nothing more will come from the peer. `how` continues a sentence about it: "was lost: ...".
  virtual void lost(int peer, std::string_view how) = 0;

  /// The transport itself cannot go on.
  virtual void broken(std::string_view cause) = 0;
};

/// A pipe whose bytes can be written and read where they lie, as in shared memory. Nothing is
/// reported meanwhile. No other call of the transport comes between the two halves of either.
class mapped_pipe {
 public:
  virtual ~mapped_pipe() = default;

  /// A hint that a short write is likely within some tens of nanoseconds.
  virtual void expect_write() = 0;

  /// Where a whole write to the writable pipe is to be put, or null if it must go through `write`.
  virtual std::byte* reserve(std::size_t bytes) = 0;
  virtual void commit(std::size_t bytes) = 0;

  /// The peer's next bytes, or nothing. `poll` reports them unless they are skipped, all together.
  virtual std::span<const std::byte> peek() = 0;
  virtual void skip() = 0;
};

/// The laws:
///
/// 1. Bytes written to a peer reach it once and in order, though perhaps cut up differently.
/// 2. No call blocks, and one thread at a time makes them.
/// 3. `open` by either side, or by both at once, gives each side one `writable`.
/// 4. Once a write has finished, its bytes arrive without another call by the writer, as long as
///    the writer does not close: a rank may compute for hours after its last write.
/// 5. While both sides poll, every write finishes, and a full pipe holds up no other.
/// 6. After `arm` has returned true, anything that `poll` would report makes `descriptor` readable,
///    or else can wait for `longest_sleep`.
/// 7. A dead peer need not be noticed, but must not block, crash or corrupt this rank.
class transport {
 public:
  static constexpr std::size_t most_pieces = 64;

  virtual ~transport() = default;

  /// What peers need to reach this rank: any bytes, up to 4 KiB. It is asked for before `start`.
  virtual std::string address() = 0;

  /// `addresses` has every rank's, and lasts only for the call. That of a rank which this
  /// transport will not be asked to reach may be empty. Peers may have started, and written,
  /// already.
  virtual void start(int rank, std::span<const std::string> addresses,
                     transport_events& events) = 0;

  /// Starts to open the pipe to another rank, unless that has begun.
  virtual void open(int peer) = 0;

  /// Writes up to `most_pieces` pieces, none empty, to a writable pipe. Returns true if the write
  /// has finished: the memory is free again and the pipe still writable. Otherwise the pieces, and
  /// the list of them, are in use until `writable`.
  virtual bool write(int peer, std::span<const std::span<const std::byte>> pieces) = 0;

  /// Another way to an open pipe, or null if it has none. It lasts until `close`.
  virtual mapped_pipe* mapping_of(int /*peer*/) { return nullptr; }

  /// How long it would like the pieces of a large message to be, up to 64 MiB; or 0 for the usual.
  /// Long ones suit a transport that has a handshake for each, but nothing can pass them.
  virtual std::size_t longest_piece() { return 0; }

  /// Does a bounded amount of work, reports what has happened, and says whether anything had.
  virtual bool poll() = 0;

  /// Readable when there may be work, and the same from `start` to `close`; -1 if there is none.
  virtual int descriptor() = 0;

  /// Comes before each sleep. Returns false if there is work, so that the rank must poll instead.
  virtual bool arm() = 0;

  /// Asked after `arm`: for retries, and for devices that cannot wake a rank. Otherwise `forever`.
  virtual duration longest_sleep() = 0;

  /// Afterwards no event comes, and neither pieces nor rooms are touched, here or by a peer. It may
  /// be called at any time, and more than once.
  virtual void close() = 0;

  /// A call has failed, and its buffers are to be freed while the pipe goes on. Each piece of an
  /// unfinished write has been replaced, in its list, by a copy, and the room that was last given
  /// is withdrawn, though bytes that are in it already are still to be reported. Returns whether
  /// the old memory is out of use. If not, it is asked again after each poll, and at last closed.
  virtual bool let_go(int /*peer*/) { return false; }

  /// Nothing more is wanted of that pipe. It is said again while `let_go` fails. `dead`: its peer
  /// was seen to end a while ago, so it reads and writes no memory.
  virtual void forsake(int /*peer*/, bool /*dead*/) {}

  /// For people, such as "ofi: verbs;ofi_rxm on rxe0".
  virtual std::string describe() = 0;
};

}  // namespace coppice
