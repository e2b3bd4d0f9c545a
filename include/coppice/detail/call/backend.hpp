// The seam between a communicator's typed calls and all that does them, which sees only bytes.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/detail/base/kernels.hpp>
#include <coppice/detail/call/observer.hpp>
#include <coppice/link_reading.hpp>
#include <coppice/options.hpp>
#include <coppice/request.hpp>
#include <coppice/transport_choice.hpp>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace coppice::detail {

/// How a message meets its receive.
enum class matching : std::uint8_t {
  fixed,  // the library's own: as `exact`, but the receive cannot end unmatched
  exact,  // the sizes are equal
  up_to,
  peek,  // a probe
};

/// Whether it leaves the size open, and perhaps the sender and the key.
constexpr bool is_open(matching match) { return match >= matching::up_to; }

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
  // Moves the operator's state to where it outlasts the function that was given it.
  std::shared_ptr<void> (*keep_operator)(void* state) = nullptr;
  std::uint64_t handle = 0;  // of a request: which of the group's communicators has started it
  // Of `counts` and of `receive_counts`. They are empty where blocks lie end to end.
  std::span<const std::uint64_t> displacements{};
  std::span<const std::uint64_t> receive_displacements{};
  bool counts_at_root = false;  // they were given as a root_layout
  matching match = matching::fixed;
};

/// How a communicator ends.
enum class ending : std::uint8_t { closed, destroyed, merged };

/// Returns what owns the operator from now on, if it has state.
inline std::shared_ptr<void> keep_operator(invocation& made) {
  if (!made.reduction.state || !made.keep_operator) return nullptr;
  std::shared_ptr<void> kept = made.keep_operator(made.reduction.state);
  made.reduction.state = kept.get();
  return kept;
}

struct plan_summary {
  std::string_view algorithm;
  std::uint64_t segment = 0;
};

/// What an event loop needs of a job. It outlives the job's communicators.
class event_source {
 public:
  virtual ~event_source() = default;

  virtual void poll() = 0;
  virtual int descriptor() = 0;
  virtual bool arm() = 0;
  virtual std::chrono::steady_clock::time_point next_deadline() = 0;

  /// Does the progress thread's work, until `done` or for the `longest` time. That thread keeps off
  /// for the `spell`, so that the two need not wake each other for each call.
  virtual void stand_in(const std::atomic<bool>& done, duration longest, duration spell) = 0;
};

class backend {
 public:
  virtual ~backend() = default;

  /// Runs the calls at once, and returns when all are complete.
  virtual void run(std::span<const invocation> calls, const options& how) = 0;

  /// The same, for calls of which the last is an open receive.
  virtual received receive(std::span<const invocation> calls, const options& how) = 0;

  virtual request start(const invocation& made, const options& how) = 0;
  virtual prepared_call prepare(const invocation& made, const options& how) = 0;

  /// Calls that could not start keep their places in the order of calls.
  virtual void refuse(std::span<const invocation> calls, std::uint32_t key) = 0;

  virtual void poll() = 0;
  virtual void close() = 0;

  /// Its communicator is gone.
  virtual void release() noexcept = 0;

  /// For a communicator that ends. Returns whether others keep this open. If so, its requests have
  /// ended too, unless it was merged into one of those, and `has_left` is set.
  virtual bool leave_to_others(std::uint64_t handle, ending how, std::atomic<bool>& has_left) = 0;

  virtual std::shared_ptr<event_source> events() = 0;

  /// Returns whether it was on.
  virtual bool use_progress_thread(bool on) = 0;

  virtual std::shared_ptr<backend> subgroup(std::span<const int> ranks, std::uint32_t key) = 0;
  virtual std::shared_ptr<backend> split(int color, int order, const options& how) = 0;

  virtual std::uint32_t agree(std::uint32_t flags, const recovery_options& how) = 0;
  virtual std::shared_ptr<backend> shrink(const recovery_options& how) = 0;

  /// If nobody has joined, it returns itself, and sets the `handle` of one more communicator.
  virtual std::shared_ptr<backend> grow(const recovery_options& how, std::uint64_t& handle) = 0;
  virtual bool has_joiners() = 0;

  /// Until the step is concluded, a failure also ends the groups that this thread makes calls in.
  virtual void begin_step() = 0;

  /// Returns null if the step counts, or the survivors who are to try again; or else throws.
  virtual std::shared_ptr<backend> conclude_step(const std::exception_ptr& thrown,
                                                 const recovery_options& how) = 0;

  virtual void revoke() = 0;
  virtual std::optional<error> failure() = 0;
  virtual std::optional<error> loss_of(int rank) = 0;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual int job_rank(int rank) const = 0;
  virtual int job_size() const = 0;
  virtual duration timeout() const = 0;

  /// Later calls are planned for `net`. All ranks must change between the same two calls.
  virtual void use_network(network net) = 0;

  /// Null for none.
  virtual void observe(traffic_observer* observer) = 0;

  /// Whether long calls are steered. All ranks must change between the same two calls.
  virtual void steer(bool on) = 0;

  virtual network job_network() const = 0;
  virtual plan_summary last_plan() const = 0;
  virtual transport_choice transport_to(int peer) const = 0;
  virtual std::vector<link_reading> links() const = 0;
};

}  // namespace coppice::detail
