// The seam between a communicator's typed calls and all that does them, which sees only bytes.
#pragma once

#include <coppice/core/collective.hpp>
#include <coppice/core/kernels.hpp>
#include <coppice/runtime/detail/observer.hpp>
#include <coppice/runtime/options.hpp>
#include <coppice/runtime/transport_choice.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

namespace coppice::detail {

/// A call as the user made it, unchecked.
struct invocation {
  collective kind = collective::barrier;
  std::size_t element_size = 1;
  std::span<const std::byte> input{};
  std::span<std::byte> output{};
  int root = 0;  // of a send or a receive: the peer
  reducer reduction{};
  bool sends = false;      // a send_receive that is the send
  bool multicast = false;  // a broadcast among `members`
  std::span<const int> members{};
  // Of an uneven call, in elements and by rank. An alltoallv's `counts` are those that it sends.
  std::span<const std::uint64_t> counts{};
  std::span<const std::uint64_t> receive_counts{};
};

struct plan_summary {
  std::string_view algorithm;
  std::uint64_t segment = 0;
};

/// Follows some of the calls that all ranks make, and may run a call of its own beside each.
class companion {
 public:
  virtual ~companion() = default;

  /// All ranks must answer alike, and always so for the same call on the same network.
  virtual bool follows(const call& what) = 0;

  /// A call that it follows is about to start. Returns the one to run beside it, or null.
  virtual const invocation* begin(const call& what) = 0;

  /// Both are complete.
  virtual void end() = 0;
};

class backend {
 public:
  virtual ~backend() = default;

  /// Runs the calls at once, and returns when all are complete.
  virtual void run(std::span<const invocation> calls, const options& how) = 0;
  virtual void poll() = 0;
  virtual void close() = 0;

  /// Later calls are planned for `net`. All ranks must change between the same two calls.
  virtual void use_network(network net) = 0;

  /// Null for none.
  virtual void observe(traffic_observer* observer) = 0;

  /// Null for none. All ranks must change between the same two calls.
  virtual void accompany(std::unique_ptr<companion> follower) = 0;

  virtual const network& job_network() const = 0;
  virtual plan_summary last_plan() const = 0;
  virtual transport_choice transport_to(int peer) const = 0;
};

}  // namespace coppice::detail
