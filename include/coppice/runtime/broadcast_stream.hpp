// A broadcast of any length in bounded memory, made of overlapping broadcasts of one key.
//
// A reader must know a chunk's size to start its broadcast, and must start it long before it is
// due, or the pipeline would drain. So each chunk begins with the size of the one that comes
// `depth` places later, and the first `depth` chunks hold nothing else. Nothing is ever padded.
#pragma once

#include <coppice/buffers.hpp>
#include <coppice/communicator.hpp>
#include <coppice/error.hpp>
#include <coppice/options.hpp>
#include <coppice/request.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

namespace coppice {

/// Equal at all ranks. A reader keeps `depth` + 1 chunks, and the writer 2 × `depth` + 1.
struct stream_options {
  std::size_t chunk_size = std::size_t{4} << 20U;
  std::size_t depth = 4;  ///< How many chunks are under way at once.
  options each{};         ///< For each chunk. No other call may use its key during the stream.
};

namespace detail {

/// The chunks of a stream that are in memory, by their numbers.
class chunk_ring {
 public:
  static constexpr std::size_t header = sizeof(std::uint64_t);
  static constexpr std::uint64_t none = 0;  // the size of a chunk past the end

  struct chunk {
    std::unique_ptr<std::byte[]> bytes{};  // NOLINT(*-avoid-c-arrays): pages are touched as needed
    std::size_t size = header;
    request sending{};
  };

  /// A stream that cannot begin keeps its place in the order of calls, as one call would.
  chunk_ring(communicator& comm, int root, bool reads, const stream_options& how) try
      : comm_(comm), root_(root), how_(how) {
    constexpr std::size_t deepest = 1024;
    if (how.chunk_size <= header || how.depth == 0 || how.depth > deepest) {
      fail(errc::invalid_argument,
           {"a stream needs chunks of over ", header, " bytes and a depth of 1 to ", deepest,
            ", not ", how.chunk_size, " and ", how.depth});
    }
    if (root < 0 || root >= comm.size()) {
      fail(errc::invalid_argument,
           {"a stream's root ", root, " is out of range for ", comm.size(), " ranks"});
    }
    if (reads && root == comm.rank())
      fail(errc::invalid_argument, {"rank ", root, " cannot read its own stream"});
    chunks_.resize((reads ? 1 : 2) * how.depth + 1);
    for (chunk& each : chunks_) each.bytes.reset(new std::byte[how.chunk_size]);
  } catch (...) {
    const invocation first{collective::broadcast};
    backend_of(comm).refuse({&first, 1}, how.each.key);
  }

  chunk_ring(const chunk_ring&) = delete;
  chunk_ring& operator=(const chunk_ring&) = delete;

  /// The other ranks must neither wait for the rest, nor take a part for the whole.
  ~chunk_ring() {
    if (ended_) return;
    std::error_code revoked;
    without_throwing(revoked, [&] { comm_.revoke(); });
    for (chunk& each : chunks_) each.sending.wait(revoked);  // and for its callback
  }

  std::size_t depth() const { return how_.depth; }
  std::size_t chunk_size() const { return how_.chunk_size; }
  std::uint64_t started() const { return started_; }
  bool ended() const { return ended_; }
  chunk& operator[](std::uint64_t number) { return chunks_[number % chunks_.size()]; }

  void start_next() {
    chunk& next = (*this)[started_];
    how_.each.sustained = next.size == how_.chunk_size;
    next.sending = comm_.ibroadcast(std::span(next.bytes.get(), next.size), root_, how_.each);
    ++started_;
    comm_.poll();
  }

  void end() {
    for (chunk& each : chunks_) each.sending.wait();
    ended_ = true;
  }

 private:
  communicator& comm_;
  int root_;
  stream_options how_;
  std::vector<chunk> chunks_;
  std::uint64_t started_ = 0;
  bool ended_ = false;
};

}  // namespace detail

/// The root's end of a stream. Every other rank makes a `broadcast_reader`.
///
/// One that is destroyed before `close` revokes the communicator, which must outlive it.
class broadcast_writer {
 public:
  /// `on_sent` is given the number of bytes of each chunk that has left this rank. It runs as a
  /// request's callback does, and never after this is destroyed.
  explicit broadcast_writer(communicator& comm, const stream_options& how = {},
                            std::function<void(std::size_t)> on_sent = {})
      : on_sent_(std::move(on_sent)), ring_(comm, comm.rank(), false, how) {}

  /// Copies the data, and waits only while the stream's memory is full.
  template <input_buffer Data>
  void write(Data&& data) {
    write_bytes(std::as_bytes(detail::elements_of(data)));
  }

  /// Starts sending all that was written. Otherwise the last `depth` chunks wait for more.
  void flush() {
    check_open();
    if (filling().size > ring::header) seal();
    while (ring_.started() < filled_) seal();
  }

  /// Ends the stream, and waits until the other ranks need nothing more from this one.
  void close() {
    if (ring_.ended()) return;
    if (filling().size > ring::header) seal();
    for (std::size_t held = 0; held < ring_.depth(); ++held) start_next(ring::none);
    ring_.end();
  }

 private:
  using ring = detail::chunk_ring;

  ring::chunk& filling() { return ring_[ring_.started() + ring_.depth()]; }

  void check_open() const {
    if (ring_.ended()) detail::fail(errc::closed, {"the stream was closed"});
  }

  void write_bytes(std::span<const std::byte> data) {
    check_open();
    while (!data.empty()) {
      ring::chunk& last = filling();
      const std::size_t count = std::min(data.size(), ring_.chunk_size() - last.size);
      std::memcpy(&last.bytes[last.size], data.data(), count);
      last.size += count;
      data = data.subspan(count);
      filled_ = ring_.started() + ring_.depth() + 1;
      if (last.size == ring_.chunk_size()) seal();
    }
  }

  void seal() {
    start_next(filling().size);
    filling().sending.wait();
    filling().size = ring::header;
  }

  void start_next(std::uint64_t announced) {
    ring::chunk& next = ring_[ring_.started()];
    std::memcpy(next.bytes.get(), &announced, ring::header);
    ring_.start_next();
    if (!on_sent_ || next.size == ring::header) return;
    next.sending.then([this, bytes = next.size - ring::header](std::error_code failed) {
      if (!failed) on_sent_(bytes);
    });
  }

  std::function<void(std::size_t)> on_sent_;
  ring ring_;
  std::uint64_t filled_ = 0;  // no chunk from this one on holds data
};

/// Another rank's end of a stream. It also relays, so a slow reader slows the others.
///
/// One that is destroyed before `read` has met the end revokes the communicator, which must
/// outlive it.
class broadcast_reader {
 public:
  broadcast_reader(communicator& comm, int root, const stream_options& how = {})
      : ring_(comm, root, true, how) {
    while (ring_.started() < ring_.depth()) ring_.start_next();
  }

  /// Fills `data` and returns its size in bytes, or returns less at the end of the stream.
  template <output_buffer Data>
  [[nodiscard]] std::size_t read(Data&& data) {
    return read_bytes(std::as_writable_bytes(detail::elements_of(data)));
  }

 private:
  using ring = detail::chunk_ring;

  std::size_t read_bytes(std::span<std::byte> room) {
    std::size_t done = 0;
    while (done < room.size() && !ring_.ended()) {
      if (unread_.empty()) {
        take_chunk();
        continue;
      }
      const std::size_t count = std::min(room.size() - done, unread_.size());
      std::memcpy(&room[done], unread_.data(), count);
      unread_ = unread_.subspan(count);
      done += count;
    }
    return done;
  }

  void take_chunk() {
    if (taken_ == ring_.started()) return ring_.end();
    ring::chunk& next = ring_[taken_];
    next.sending.wait();
    std::uint64_t announced = 0;
    std::memcpy(&announced, next.bytes.get(), ring::header);
    if (announced != ring::none) {
      if (announced < ring::header || announced > ring_.chunk_size()) {
        detail::fail(errc::mismatch, {"the stream's root announced a chunk of ", announced,
                                      " bytes, but chunk_size is ", ring_.chunk_size(), " here"});
      }
      ring_[ring_.started()].size = announced;
      ring_.start_next();
    }
    unread_ = std::span(next.bytes.get(), next.size).subspan(ring::header);
    ++taken_;
  }

  ring ring_;
  std::uint64_t taken_ = 0;
  std::span<const std::byte> unread_;
};

}  // namespace coppice
