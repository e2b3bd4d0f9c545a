#pragma once

#include <coppice/core/buffers.hpp>
#include <coppice/core/error.hpp>
#include <coppice/core/kernels.hpp>
#include <coppice/core/list.hpp>
#include <coppice/core/operators.hpp>
#include <coppice/runtime/detail/backend.hpp>
#include <coppice/runtime/options.hpp>
#include <coppice/runtime/transport_choice.hpp>

#include <initializer_list>
#include <memory>
#include <span>
#include <utility>

#include <coppice/runtime/detail/full_speed_begin.hpp>

namespace coppice {

/// One of several multicasts that run at once. It refers to its data and to its members.
class multicast_part {
 public:
  template <output_buffer Data>
  multicast_part(Data&& data, int root, std::span<const int> members)
      : call_{.kind = collective::broadcast,
              .element_size = sizeof(detail::element_t<Data>),
              .output = std::as_writable_bytes(detail::elements_of(data)),
              .root = root,
              .multicast = true,
              .members = members} {}

 private:
  friend class communicator;
  detail::invocation call_;
};

/// This rank's end of a job. One thread at a time may use it.
///
/// A call returns once its peers need nothing more from this rank. A call with wrong arguments
/// throws errc::invalid_argument and has no effect. Any other failure ends the communicator, on all
/// ranks: buffers are not touched again, and later calls throw the same cause.
class communicator {
 public:
  /// Use `connect()`.
  communicator(int rank, int size, std::unique_ptr<detail::backend> backend)
      : rank_(rank), size_(size), backend_(std::move(backend)) {}

  int rank() const { return rank_; }
  int size() const { return size_; }

  void barrier(const options& how = {}) { run({.kind = collective::barrier}, how); }

  template <output_buffer Data>
  void broadcast(Data&& data, int root, const options& how = {}) {
    run(describe<Data>(collective::broadcast, {}, writable(data), root), how);
  }

  /// A broadcast to `members` alone. The root and the members give the same set, in any order,
  /// with or without the root. Other ranks need not call, and nothing happens if they do.
  template <output_buffer Data>
  void multicast(Data&& data, int root, std::span<const int> members, const options& how = {}) {
    run(multicast_part(data, root, members).call_, how);
  }

  /// Several multicasts at once, each on its own tree.
  void multicast(std::span<const multicast_part> parts, const options& how = {}) {
    multicasts_.clear();
    for (const multicast_part& part : parts) multicasts_.push_back(part.call_);
    running().run(multicasts_, how);
  }

  void multicast(std::initializer_list<multicast_part> parts, const options& how = {}) {
    multicast(std::span(parts), how);
  }

  /// `all` has one block for each rank, and counts only at the root.
  template <input_buffer All, output_buffer_for<All> Mine>
  void scatter(All&& all, Mine&& mine, int root, const options& how = {}) {
    run(describe<All>(collective::scatter, readable(all), writable(mine), root), how);
  }

  template <input_buffer Mine, output_buffer_for<Mine> All>
  void gather(Mine&& mine, All&& all, int root, const options& how = {}) {
    run(describe<Mine>(collective::gather, readable(mine), writable(all), root), how);
  }

  template <input_buffer Mine, output_buffer_for<Mine> All>
  void allgather(Mine&& mine, All&& all, const options& how = {}) {
    run(describe<Mine>(collective::allgather, readable(mine), writable(all)), how);
  }

  /// Block j of rank i's `in` becomes block i of rank j's `out`.
  template <input_buffer In, output_buffer_for<In> Out>
  void alltoall(In&& in, Out&& out, const options& how = {}) {
    run(describe<In>(collective::alltoall, readable(in), writable(out)), how);
  }

  /// `out` counts only at the root.
  template <input_buffer In, output_buffer_for<In> Out, operator_for<In> Operator>
  void reduce(In&& in, Out&& out, Operator op, int root, const options& how = {}) {
    run(reducing<In>(collective::reduce, readable(in), writable(out), op, root), how);
  }

  template <input_buffer In, output_buffer_for<In> Out, operator_for<In> Operator>
  void allreduce(In&& in, Out&& out, Operator op, const options& how = {}) {
    run(reducing<In>(collective::allreduce, readable(in), writable(out), op), how);
  }

  template <output_buffer Data, operator_for<Data> Operator>
  void allreduce(Data&& data, Operator op, const options& how = {}) {
    run(reducing<Data>(collective::allreduce, readable(data), writable(data), op), how);
  }

  /// Rank i gets block i of the reduction.
  template <input_buffer In, output_buffer_for<In> Out, operator_for<In> Operator>
  void reduce_scatter(In&& in, Out&& out, Operator op, const options& how = {}) {
    run(reducing<In>(collective::reduce_scatter, readable(in), writable(out), op), how);
  }

  /// A long message waits for its receive.
  template <input_buffer Data>
  void send(Data&& data, int peer, const options& how = {}) {
    detail::invocation call = describe<Data>(collective::send_receive, readable(data), {}, peer);
    call.sends = true;
    run(call, how);
  }

  template <output_buffer Data>
  void receive(Data&& data, int peer, const options& how = {}) {
    run(describe<Data>(collective::send_receive, {}, writable(data), peer), how);
  }

  /// Does what can be done now, such as answering peers, and never waits for one.
  void poll() { running().poll(); }

  /// Says goodbye, and waits until peers have all that this rank sent. The destructor does the
  /// same, but cannot report that a peer failed or disagreed.
  void close() { running().close(); }

  /// What carries, or would carry, the bytes to `peer`, and why.
  transport_choice transport_to(int peer) const { return backend_of(*this).transport_to(peer); }

 private:
  friend detail::backend& backend_of(const communicator& comm) {
    if (!comm.backend_) detail::fail(errc::closed, {"the communicator was moved from"});
    return *comm.backend_;
  }

  // NOLINTNEXTLINE(*-make-member-function-const): what it returns is part of this object's state
  detail::backend& running() { return backend_of(*this); }

  template <class Buffer>
  static std::span<const std::byte> readable(Buffer& buffer) {
    return std::as_bytes(detail::elements_of(buffer));
  }

  template <class Buffer>
  static std::span<std::byte> writable(Buffer& buffer) {
    return std::as_writable_bytes(detail::elements_of(buffer));
  }

  template <class Buffer>
  static detail::invocation describe(collective kind, std::span<const std::byte> input,
                                     std::span<std::byte> output, int root = 0) {
    return {kind, sizeof(detail::element_t<Buffer>), input, output, root};
  }

  template <class Buffer, class Operator>
  static detail::invocation reducing(collective kind, std::span<const std::byte> input,
                                     std::span<std::byte> output, Operator& op, int root = 0) {
    using element = detail::element_t<Buffer>;
    return {kind, sizeof(element), input, output, root, detail::reducer_of<element>(op)};
  }

  void run(const detail::invocation& call, const options& how) { running().run({&call, 1}, how); }

  int rank_;
  int size_;
  std::unique_ptr<detail::backend> backend_;
  detail::list<detail::invocation> multicasts_;  // kept, so that repeating them allocates nothing
};

}  // namespace coppice

#include <coppice/runtime/detail/full_speed_end.hpp>
