#pragma once

#include <coppice/buffers.hpp>
#include <coppice/detail/base/kernels.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/call/describe.hpp>
#include <coppice/error.hpp>
#include <coppice/operators.hpp>
#include <coppice/options.hpp>
#include <coppice/raw_operator.hpp>
#include <coppice/request.hpp>
#include <coppice/transport_choice.hpp>

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

#define COPPICE_BARE(...) __VA_ARGS__

// Every form of one call: NAME waits, with or without an error code; iNAME returns a request; and
// prepare_NAME plans. `op` is `(, op)` if there is an operator.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define COPPICE_CALL(name, types, parameters, description, op)                                  \
  template <COPPICE_BARE types>                                                                 \
  void name(COPPICE_BARE parameters, const options& how = {}) {                                 \
    run(description, how);                                                                      \
  }                                                                                             \
  template <COPPICE_BARE types>                                                                 \
  void name(COPPICE_BARE parameters, std::error_code& code) {                                   \
    detail::without_throwing(code, [&] { run(description, {}); });                              \
  }                                                                                             \
  template <COPPICE_BARE types>                                                                 \
  void name(COPPICE_BARE parameters, const options& how, std::error_code& code) {               \
    detail::without_throwing(code, [&] { run(description, how); });                             \
  }                                                                                             \
  template <COPPICE_BARE types>                                                                 \
    requires detail::lasting<In>                                                                \
  request i##name(COPPICE_BARE parameters, const options& how = {}) {                           \
    return start(description, how COPPICE_BARE op);                                             \
  }                                                                                             \
  template <COPPICE_BARE types>                                                                 \
    requires detail::lasting<In>                                                                \
  request i##name(COPPICE_BARE parameters, const options& how, std::error_code& code) {         \
    request started;                                                                            \
    detail::without_throwing(code, [&] { started = start(description, how COPPICE_BARE op); }); \
    return started;                                                                             \
  }                                                                                             \
  template <COPPICE_BARE types>                                                                 \
    requires detail::lasting<In>                                                                \
  prepared_call prepare_##name(COPPICE_BARE parameters, const options& how = {}) {              \
    return prepare(description, how COPPICE_BARE op);                                           \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace coppice {

/// One of several multicasts that run at once. It refers to its data and to its members.
class multicast_part {
 public:
  template <output_buffer Data>
  multicast_part(Data&& data, int root, std::span<const int> members)
      : call_(detail::multicasting(data, root, members)) {}

 private:
  friend class communicator;
  detail::invocation call_;
};

/// This rank's end of a group of ranks. Any number of threads may use it, if calls that can be made
/// in any order have different keys.
///
/// A call ends once its peers need nothing more from this rank. A call with wrong arguments throws
/// errc::invalid_argument and has no effect. Any other failure ends the communicator, on all ranks:
/// buffers are not touched again, and later calls throw the same cause.
class communicator {
 public:
  /// Use `connect()`.
  communicator(int rank, int size, std::unique_ptr<detail::backend> backend)
      : rank_(rank), size_(size), backend_(std::move(backend)) {}

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// The number with which one of its ranks was launched, and how many were. Errors use these.
  int job_rank(int rank) const { return backend_of(*this).job_rank(rank); }
  int job_size() const { return backend_of(*this).job_size(); }

  void barrier(const options& how = {}) { run({}, how); }
  void barrier(std::error_code& code) { barrier({}, code); }

  void barrier(const options& how, std::error_code& code) {
    detail::without_throwing(code, [&] { barrier(how); });
  }

  request ibarrier(const options& how = {}) { return start({}, how); }

  request ibarrier(const options& how, std::error_code& code) {
    request started;
    detail::without_throwing(code, [&] { started = ibarrier(how); });
    return started;
  }

  prepared_call prepare_barrier(const options& how = {}) { return prepare({}, how); }

  // clang-format off

  COPPICE_CALL(broadcast, (output_buffer In), (In&& data, int root),
               detail::filling(collective::broadcast, data, root), ())

  /// A broadcast to `members` alone. The root and the members give the same set, in any order,
  /// with or without the root. Other ranks need not call, and nothing happens if they do.
  COPPICE_CALL(multicast, (output_buffer In), (In&& data, int root, std::span<const int> members),
               detail::multicasting(data, root, members), ())

  /// `all` has one block for each rank, and counts only at the root.
  COPPICE_CALL(scatter, (input_buffer In, output_buffer_for<In> Out),
               (In&& all, Out&& mine, int root),
               detail::moving(collective::scatter, all, mine, root), ())

  COPPICE_CALL(gather, (input_buffer In, output_buffer_for<In> Out),
               (In&& mine, Out&& all, int root),
               detail::moving(collective::gather, mine, all, root), ())

  COPPICE_CALL(allgather, (input_buffer In, output_buffer_for<In> Out), (In&& mine, Out&& all),
               detail::moving(collective::allgather, mine, all), ())

  /// Block j of rank i's `in` becomes block i of rank j's `out`.
  COPPICE_CALL(alltoall, (input_buffer In, output_buffer_for<In> Out), (In&& in, Out&& out),
               detail::moving(collective::alltoall, in, out), ())

  /// Rank i's block has `counts[i]` elements, and blocks lie end to end. All give the same counts.
  COPPICE_CALL(scatterv, (input_buffer In, output_buffer_for<In> Out),
               (In&& all, std::span<const std::uint64_t> counts, Out&& mine, int root),
               detail::moving(collective::scatterv, all, mine, root, counts), ())

  COPPICE_CALL(gatherv, (input_buffer In, output_buffer_for<In> Out),
               (In&& mine, Out&& all, std::span<const std::uint64_t> counts, int root),
               detail::moving(collective::gatherv, mine, all, root, counts), ())

  COPPICE_CALL(allgatherv, (input_buffer In, output_buffer_for<In> Out),
               (In&& mine, Out&& all, std::span<const std::uint64_t> counts),
               detail::moving(collective::allgatherv, mine, all, 0, counts), ())

  /// Each rank gives its own counts, of what it sends to each and of what it gets from each.
  COPPICE_CALL(alltoallv, (input_buffer In, output_buffer_for<In> Out),
               (In&& in, std::span<const std::uint64_t> send_counts,
                Out&& out, std::span<const std::uint64_t> receive_counts),
               detail::moving(collective::alltoallv, in, out, 0, send_counts, receive_counts), ())

  /// `out` counts only at the root.
  COPPICE_CALL(reduce, (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
               (In&& in, Out&& out, Op op, int root),
               detail::reducing(collective::reduce, in, out, op, root), (, op))

  COPPICE_CALL(allreduce,
               (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
               (In&& in, Out&& out, Op op),
               detail::reducing(collective::allreduce, in, out, op), (, op))

  COPPICE_CALL(allreduce, (output_buffer In, detail::reduction_for<In> Op), (In&& data, Op op),
               detail::reducing(collective::allreduce, data, data, op), (, op))

  /// Rank i gets block i of the reduction.
  COPPICE_CALL(reduce_scatter,
               (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
               (In&& in, Out&& out, Op op),
               detail::reducing(collective::reduce_scatter, in, out, op), (, op))

  COPPICE_CALL(reduce_scatterv,
               (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
               (In&& in, Out&& out, std::span<const std::uint64_t> counts, Op op),
               detail::reducing(collective::reduce_scatterv, in, out, op, 0, counts), (, op))

  /// Rank i gets the reduction of ranks 0 to i. `in` may be `out`.
  COPPICE_CALL(inclusive_scan,
               (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
               (In&& in, Out&& out, Op op),
               detail::reducing(collective::inclusive_scan, in, out, op), (, op))

  /// Rank i gets that of ranks 0 to i - 1, and rank 0's `out` is left as it is.
  COPPICE_CALL(exclusive_scan,
               (input_buffer In, output_buffer_for<In> Out, detail::reduction_for<In> Op),
               (In&& in, Out&& out, Op op),
               detail::reducing(collective::exclusive_scan, in, out, op), (, op))

  /// A long message waits for its receive.
  COPPICE_CALL(send, (input_buffer In), (In&& data, int peer), detail::sending(data, peer), ())

  COPPICE_CALL(receive, (output_buffer In), (In&& data, int peer),
               detail::filling(collective::send_receive, data, peer), ())

  // clang-format on

  /// Several multicasts at once, each on its own tree.
  void multicast(std::span<const multicast_part> parts, const options& how = {}) {
    // They are laid out as their calls are, so that repeating them allocates nothing.
    static_assert(sizeof(multicast_part) == sizeof(detail::invocation));
    if (!parts.empty()) running().run({&parts.front().call_, parts.size()}, how);
  }

  void multicast(std::initializer_list<multicast_part> parts, const options& how = {}) {
    multicast(std::span(parts), how);
  }

  /// All ranks call it. Those of one color form a group, in order of `key` and then of rank.
  communicator split(int color, int key, const options& how = {}) {
    return communicator(running().split(color, key, how));
  }

  /// Only those ranks call it, each with the same list, and it waits for none of them. Groups of
  /// one list and key meet in the order in which they are made.
  communicator group(std::span<const int> ranks, std::uint32_t key = 0) {
    return communicator(running().subgroup(ranks, key));
  }

  communicator group(std::initializer_list<int> ranks, std::uint32_t key = 0) {
    return group(std::span(ranks), key);
  }

  /// Revokes this communicator, and returns one of the ranks that call this within the timeout, in
  /// their order. All get the same one. It fails in turn if one of them has died meanwhile.
  communicator shrink() { return communicator(running().shrink()); }

  /// Ends it, at all ranks, with errc::cancelled, unless it has failed already.
  void revoke() { running().revoke(); }

  /// What ended it, if anything has.
  std::optional<error> failure() const { return backend_of(*this).failure(); }

  /// Does what can be done now for all groups of the job, runs callbacks, and never waits for a
  /// peer. It throws if this communicator has ended.
  void poll() { running().poll(); }

  void poll(std::error_code& code) {
    detail::without_throwing(code, [&] { poll(); });
  }

  /// For an event loop: if `arm` returns true, sleep until `descriptor` is readable or until
  /// `next_deadline`. Either way, then `poll`. All groups of a job have the same descriptor.
  bool arm() { return running().events()->arm(); }
  int descriptor() { return running().events()->descriptor(); }
  std::chrono::steady_clock::time_point next_deadline() {
    return running().events()->next_deadline();
  }

  /// Whether a thread of the library's moves the job's data while no other is in a call.
  void use_progress_thread(bool on = true) { running().use_progress_thread(on); }

  /// Waits for its requests. The job's last communicator then says goodbye, and waits until peers
  /// have all that this rank sent. The destructor does the same, but cancels requests, and cannot
  /// report that a peer failed or disagreed.
  void close() { running().close(); }

  void close(std::error_code& code) {
    detail::without_throwing(code, [&] { close(); });
  }

  /// What carries, or would carry, the bytes to `peer`, and why.
  transport_choice transport_to(int peer) const { return backend_of(*this).transport_to(peer); }

 private:
  explicit communicator(std::unique_ptr<detail::backend> backend)
      : rank_(backend->rank()), size_(backend->size()), backend_(std::move(backend)) {}

  friend detail::backend& backend_of(const communicator& comm) {
    if (!comm.backend_) detail::fail(errc::closed, {"the communicator was moved from"});
    return *comm.backend_;
  }

  // NOLINTNEXTLINE(*-make-member-function-const): what it returns is part of this object's state
  detail::backend& running() { return backend_of(*this); }

  void run(const detail::invocation& call, const options& how) { running().run({&call, 1}, how); }

  template <class... Op>
  request start(detail::invocation call, const options& how, Op&... op) {
    std::shared_ptr<void> kept = detail::keep(call, op...);
    return running().start({&call, 1}, how, std::move(kept));
  }

  template <class... Op>
  prepared_call prepare(detail::invocation call, const options& how, Op&... op) {
    std::shared_ptr<void> kept = detail::keep(call, op...);
    return running().prepare(call, how, std::move(kept));
  }

  int rank_;
  int size_;
  std::unique_ptr<detail::backend> backend_;
};

}  // namespace coppice

#undef COPPICE_CALL
#undef COPPICE_BARE
