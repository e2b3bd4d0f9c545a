// What the engine needs from a network: an ordered, reliable pipe of bytes to each peer.
#pragma once

#include <coppice/core/error.hpp>
#include <coppice/network/network.hpp>

#include <chrono>
#include <cstddef>
#include <span>
#include <string_view>

namespace coppice::detail {

using clock = std::chrono::steady_clock;
using instant = clock::time_point;
using const_bytes = std::span<const std::byte>;

/// What a transport reports, from `poll` and `wait` only. None of these calls back into it.
class transport_events {
 public:
  virtual ~transport_events() = default;

  /// The pipe has opened, whichever side asked for it, or has finished a write.
  virtual void writable(int peer) = 0;

  /// Where the peer's next bytes belong, if that is known. It holds until they are reported.
  virtual std::span<std::byte> room(int peer) = 0;

  /// The peer's next bytes were put in its room.
  virtual void filled(int peer, std::size_t bytes) = 0;

  /// The peer's next bytes, from the transport's own memory.
  virtual void received(int peer, const_bytes bytes) = 0;

  /// Nothing more will come from the peer. `how` continues a sentence about it.
  virtual void lost(int peer, std::string_view how) = 0;

  /// A message that another rank passed to `notify`.
  virtual void notified(std::string_view message) = 0;

  /// The transport itself cannot go on.
  virtual void broken(std::string_view cause) = 0;
};

class transport {
 public:
  static constexpr std::size_t most_pieces = 64;

  virtual ~transport() = default;

  virtual void attach(transport_events& events) = 0;

  /// What is known of the routes has changed.
  virtual void use_network(const network& /*net*/) {}

  /// Starts to open the pipe, unless that has begun.
  virtual void open(int peer) = 0;

  /// Writes to a writable pipe. Returns true if the memory is free again and the pipe still
  /// writable. Otherwise the pieces, and the list of them, are in use until `writable`.
  virtual bool write(int peer, std::span<const const_bytes> pieces) = 0;

  /// Reports what has happened, and says whether anything had.
  virtual bool poll() = 0;

  /// Likewise, after sleeping until something happens or the time comes.
  virtual void wait(instant until) = 0;

  /// Tries to get a short message to some peers, past whatever is queued in their pipes, and then
  /// closes everything. Afterwards, no event comes and no memory is touched.
  virtual void shut_down(std::span<const int> peers, std::string_view message) = 0;
};

}  // namespace coppice::detail
