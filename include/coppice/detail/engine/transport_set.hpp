// What the engine needs from a network: an ordered, reliable pipe of bytes to each peer.
#pragma once

#include <coppice/error.hpp>
#include <coppice/link_reading.hpp>
#include <coppice/network/network.hpp>
#include <coppice/runtime/transport.hpp>
#include <coppice/transport_choice.hpp>

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace coppice::detail {

using clock = std::chrono::steady_clock;
using instant = clock::time_point;
using const_bytes = std::span<const std::byte>;

/// What the engine hears, from `poll` and `wait` only.
class engine_events : public coppice::transport_events {
 public:
  /// A message that another rank passed to `notify`.
  virtual void notified(std::string_view message) = 0;

  /// The peer has closed in good order, so its last word may never come. `lost` follows.
  virtual void parted(int peer) = 0;

  /// The peer has shown by another way that it lives, though its pipe is slow to recover.
  virtual void vouched_for(int /*peer*/) {}
};

/// Where a thread sleeps for the armed pipes while others use them.
class waiter {
 public:
  virtual ~waiter() = default;

  /// Readable whenever `sleep` would end.
  virtual int descriptor() = 0;

  /// No sleep lasts from now until `hush`.
  virtual void ring() = 0;
  virtual void hush() = 0;

  virtual void sleep(instant until) = 0;

  /// Likewise, but the pipes do not end it.
  virtual void doze(instant until) = 0;

  /// Starts a thread that takes none of the process's signals.
  virtual std::thread spawn(std::function<void()> work) = 0;
};

/// All of a rank's pipes, whatever carries each, and the place where it sleeps.
class transport_set {
 public:
  static constexpr std::size_t most_pieces = coppice::transport::most_pieces;

  virtual ~transport_set() = default;

  virtual void attach(engine_events& events) = 0;

  /// What is known of the routes has changed.
  virtual void use_network(const network& /*net*/) {}

  /// Starts to open the pipe, unless that has begun.
  virtual void open(int peer) = 0;

  /// Writes to a writable pipe. Returns true if the memory is free again and the pipe still
  /// writable. Otherwise the pieces, and the list of them, are in use until `writable`.
  virtual bool write(int peer, std::span<const const_bytes> pieces) = 0;

  /// Reports what has happened, and says whether anything had.
  virtual bool poll() = 0;

  /// What carries an open pipe, if that may be written to and polled by itself.
  virtual coppice::transport* carrier_of(int /*peer*/) { return nullptr; }

  /// The job's clock, which a simulation replaces.
  virtual instant now() { return clock::now(); }

  /// The time, or up to a few milliseconds less, more cheaply than the clock gives it.
  virtual instant rough_time() { return now(); }

  virtual transport_choice choice_for(int /*peer*/) { return {}; }

  /// Of the TCP links that are open, by increasing peer.
  virtual std::vector<link_reading> links() { return {}; }

  /// Why the way to a silent peer may be to blame, such as a gateway that does not answer; or
  /// empty.
  virtual std::string trouble_with(int /*peer*/) { return {}; }

  /// Whether this process could end now, and all that was written would still reach the peer soon.
  /// Otherwise it asks the peer, who must be polling.
  virtual bool confirm_delivery(int /*peer*/) { return true; }

  /// Like `poll`, after sleeping until something happens or the time comes.
  virtual void wait(instant until) = 0;

  /// For sleeping elsewhere: readable when there may be work, once `arm` has returned true.
  virtual int descriptor() { return -1; }
  virtual std::unique_ptr<waiter> make_waiter() { return nullptr; }

  /// Returns false if there is work, and may report it. It may bring `until` forward.
  virtual bool arm(instant& /*until*/) { return true; }

  /// Ends a `wait`, and makes the descriptor readable. Any thread may call it at any time.
  virtual void wake() {}

  /// See coppice::transport::let_go.
  virtual bool let_go(int peer) = 0;

  /// Starts to get a short message to some peers, past whatever is queued in their pipes. It may
  /// fail without a word.
  virtual void notify(std::span<const int> peers, std::string_view message) = 0;

  /// Whether some of those messages would be lost if the process ended now.
  virtual bool notifying() = 0;

  /// Closes everything. Afterwards, no event comes and no memory is touched.
  virtual void shut_down(bool in_order) = 0;
};

}  // namespace coppice::detail
