// All that a program needs of a job once it has connected. This header is thin.
#pragma once

#include <coppice/buffers.hpp>
#include <coppice/detail/base/kernels.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/call/describe.hpp>
#include <coppice/detail/call/messages.hpp>
#include <coppice/error.hpp>
#include <coppice/operators.hpp>
#include <coppice/options.hpp>
#include <coppice/raw_operator.hpp>
#include <coppice/request.hpp>
#include <coppice/transport_choice.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <system_error>
#include <utility>
#include <vector>

#define COPPICE_BARE(...) __VA_ARGS__

// Every form of one call: NAME waits, with or without an error code; iNAME returns a request; and
// prepare_NAME plans. The description, which comes last, may use `form`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define COPPICE_CALL(name, types, parameters, ...)                                         \
  template <COPPICE_BARE types>                                                            \
  void name(COPPICE_BARE parameters, const options& how = detail::default_options) {       \
    [[maybe_unused]] constexpr auto form = detail::call_form::blocking;                    \
    run(__VA_ARGS__, how);                                                                 \
  }                                                                                        \
  template <COPPICE_BARE types>                                                            \
  void name(COPPICE_BARE parameters, std::error_code& code) {                              \
    [[maybe_unused]] constexpr auto form = detail::call_form::blocking;                    \
    run(__VA_ARGS__, detail::default_options, code);                                       \
  }                                                                                        \
  template <COPPICE_BARE types>                                                            \
  void name(COPPICE_BARE parameters, const options& how, std::error_code& code) {          \
    [[maybe_unused]] constexpr auto form = detail::call_form::blocking;                    \
    run(__VA_ARGS__, how, code);                                                           \
  }                                                                                        \
  template <COPPICE_BARE types>                                                            \
  request i##name(COPPICE_BARE parameters, const options& how = detail::default_options) { \
    [[maybe_unused]] constexpr auto form = detail::call_form::lasting;                     \
    return running().start(own(__VA_ARGS__), how);                                         \
  }                                                                                        \
  template <COPPICE_BARE types>                                                            \
  request i##name(COPPICE_BARE parameters, const options& how, std::error_code& code) {    \
    [[maybe_unused]] constexpr auto form = detail::call_form::lasting;                     \
    return start(own(__VA_ARGS__), how, code);                                             \
  }                                                                                        \
  template <COPPICE_BARE types>                                                            \
  prepared_call prepare_##name(COPPICE_BARE parameters,                                    \
                               const options& how = detail::default_options) {             \
    [[maybe_unused]] constexpr auto form = detail::call_form::lasting;                     \
    return running().prepare(own(__VA_ARGS__), how);                                       \
  }

// The blocking forms of a call whose invocations end with an open receive.
#define COPPICE_RECEIVE(name, types, parameters, ...)                                    \
  template <COPPICE_BARE types>                                                          \
  received name(COPPICE_BARE parameters, const options& how = detail::default_options) { \
    return running().receive(std::array{__VA_ARGS__}, how);                              \
  }                                                                                      \
  template <COPPICE_BARE types>                                                          \
  received name(COPPICE_BARE parameters, std::error_code& code) {                        \
    return take(std::array{__VA_ARGS__}, {}, code);                                      \
  }                                                                                      \
  template <COPPICE_BARE types>                                                          \
  received name(COPPICE_BARE parameters, const options& how, std::error_code& code) {    \
    return take(std::array{__VA_ARGS__}, how, code);                                     \
  }

// Explains a pointer that is followed by a count, as MPI would take it.
#define COPPICE_NO_POINTER(name)                                                      \
  template <detail::pointer_like In, std::integral Count, class Next, class... Rest>  \
  void name(In&& /*pointer*/, Count /*count*/, Next&& /*next*/, Rest&&... /*rest*/) { \
    detail::check_input<detail::call_form::blocking, In>();                           \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace coppice {

/// One of several multicasts that run at once. It refers to its data and to its members.
class multicast_part {
 public:
  template <class Data>
  multicast_part(Data&& data, int root, detail::rank_list members)
      : call_(detail::multicasting<Data>(data, root, members)) {}

 private:
  friend class communicator;
  detail::invocation call_;
};

/// This rank's end of a group of ranks. Any number of threads may use it, if calls that can be made
/// in any order have different keys.
///
/// A call ends once its peers need nothing more from this rank. A call with wrong arguments throws
/// errc::invalid_argument and sends nothing, but keeps its place in the order of calls. Any other
/// failure ends the communicator, on all ranks: buffers are not touched again, and later calls
/// throw the same cause. Only a receive that nothing has matched can fail alone.
class communicator {
 public:
  /// Use `connect()`.
  explicit communicator(std::shared_ptr<detail::backend> backend)
      : rank_(backend->rank()), size_(backend->size()), backend_(std::move(backend)) {}

  communicator(communicator&& other) noexcept
      : rank_(other.rank_),
        size_(other.size_),
        backend_(std::move(other.backend_)),
        handle_(other.handle_),
        has_left_(other.has_left_.load()) {}

  communicator& operator=(communicator other) noexcept {
    if (backend_ && backend_ == other.backend_ && !has_left_ && !other.has_left_) {
      backend_->leave_to_others(other.handle_, detail::ending::merged, other.has_left_);
      return *this;  // with its requests and prepared calls
    }
    std::swap(rank_, other.rank_);
    std::swap(size_, other.size_);
    backend_.swap(other.backend_);
    std::swap(handle_, other.handle_);
    has_left_ = other.has_left_.exchange(has_left_);
    return *this;
  }

  ~communicator() {
    if (backend_ && !backend_->leave_to_others(handle_, detail::ending::destroyed, has_left_))
      backend_->release();
  }

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// The number with which one of its ranks was launched, and how many were. Errors use these.
  /// Those who join take the next numbers.
  int job_rank(int rank) const { return backend_of(*this).job_rank(rank); }
  int job_size() const { return backend_of(*this).job_size(); }

  /// The longest wait for a silent peer, or `forever`.
  duration timeout() const { return backend_of(*this).timeout(); }

  void barrier(const options& how = detail::default_options) { run({}, how); }
  void barrier(std::error_code& code) { run({}, {}, code); }
  void barrier(const options& how, std::error_code& code) { run({}, how, code); }
  request ibarrier(const options& how = detail::default_options) {
    return running().start(own({}), how);
  }
  request ibarrier(const options& how, std::error_code& code) { return start(own({}), how, code); }
  prepared_call prepare_barrier(const options& how = detail::default_options) {
    return running().prepare(own({}), how);
  }

  // clang-format off

  COPPICE_CALL(broadcast, (class Data), (Data&& data, int root),
               detail::filling<Data>(collective::broadcast, data, root))

  /// A broadcast to `members` alone. The root and the members give the same set, in any order,
  /// with or without the root. Other ranks need not call, and nothing happens if they do.
  COPPICE_CALL(multicast, (class Data), (Data&& data, int root, detail::rank_list members),
               detail::multicasting<Data>(data, root, members))

  /// `all` has one block for each rank, and counts only at the root.
  COPPICE_CALL(scatter, (class In, class Out), (In&& all, Out&& mine, int root),
               detail::moving<form, In, Out>(collective::scatter, all, mine, root))

  COPPICE_CALL(gather, (class In, class Out), (In&& mine, Out&& all, int root),
               detail::moving<form, In, Out>(collective::gather, mine, all, root))

  COPPICE_CALL(allgather, (class In, class Out), (In&& mine, Out&& all),
               detail::moving<form, In, Out>(collective::allgather, mine, all))

  /// Block j of rank i's `in` becomes block i of rank j's `out`.
  COPPICE_CALL(alltoall, (class In, class Out), (In&& in, Out&& out),
               detail::moving<form, In, Out>(collective::alltoall, in, out))

  /// Rank i's block has `counts[i]` elements, and blocks lie end to end unless a `layout` is given.
  /// All give the same counts, unless the root gives a `root_layout`.
  COPPICE_CALL(scatterv, (class In, class Out),
               (In&& all, detail::count_list counts, Out&& mine, int root),
               detail::moving<form, In, Out>(collective::scatterv, all, mine, root, counts))

  COPPICE_CALL(gatherv, (class In, class Out),
               (In&& mine, Out&& all, detail::count_list counts, int root),
               detail::moving<form, In, Out>(collective::gatherv, mine, all, root, counts))

  COPPICE_CALL(allgatherv, (class In, class Out), (In&& mine, Out&& all, detail::count_list counts),
               detail::moving<form, In, Out>(collective::allgatherv, mine, all, 0, counts))

  /// Each rank gives its own counts, of what it sends to each and of what it gets from each.
  COPPICE_CALL(alltoallv, (class In, class Out),
               (In&& in, detail::count_list send_counts,
                Out&& out, detail::count_list receive_counts),
               detail::moving<form, In, Out>(collective::alltoallv, in, out, 0, send_counts,
                                             receive_counts))

  /// `out` counts only at the root.
  COPPICE_CALL(reduce, (class In, class Out, class Op), (In&& in, Out&& out, Op op, int root),
               detail::reducing<form, In, Out>(collective::reduce, in, out, op, root))

  COPPICE_CALL(allreduce, (class In, class Out, detail::no_trailer Op), (In&& in, Out&& out, Op op),
               detail::reducing<form, In, Out>(collective::allreduce, in, out, op))

  COPPICE_CALL(allreduce, (class Data, class Op), (Data&& data, Op op),
               detail::reducing<form, Data, Data>(collective::allreduce, data, data, op))

  /// Rank i gets block i of the reduction.
  COPPICE_CALL(reduce_scatter, (class In, class Out, class Op), (In&& in, Out&& out, Op op),
               detail::reducing<form, In, Out>(collective::reduce_scatter, in, out, op))

  COPPICE_CALL(reduce_scatterv, (class In, class Out, class Op),
               (In&& in, Out&& out, detail::count_list counts, Op op),
               detail::reducing<form, In, Out>(collective::reduce_scatterv, in, out, op, 0, counts))

  /// Rank i gets the reduction of ranks 0 to i. `in` may be `out`.
  COPPICE_CALL(inclusive_scan, (class In, class Out, class Op), (In&& in, Out&& out, Op op),
               detail::reducing<form, In, Out>(collective::inclusive_scan, in, out, op))

  /// Rank i gets that of ranks 0 to i - 1, and rank 0's `out` is left as it is.
  COPPICE_CALL(exclusive_scan, (class In, class Out, class Op), (In&& in, Out&& out, Op op),
               detail::reducing<form, In, Out>(collective::exclusive_scan, in, out, op))

  /// A long message waits for its receive. The peer may be this rank.
  COPPICE_CALL(send, (class Data), (Data&& data, int peer),
               detail::sending_message<form, Data>(data, peer))

  /// Takes a message of exactly that size.
  COPPICE_CALL(receive, (class Data), (Data&& data, int peer),
               detail::receiving<Data>(detail::matching::exact, data, peer))

  COPPICE_NO_POINTER(broadcast)
  COPPICE_NO_POINTER(allreduce)
  COPPICE_NO_POINTER(send)
  COPPICE_NO_POINTER(receive)
  COPPICE_NO_POINTER(receive_some)

  /// Takes a message of up to the buffer's size. `peer` may be any_rank, and the key any_key.
  COPPICE_RECEIVE(receive_some, (class Data), (Data&& data, int peer),
                  detail::receiving<Data>(detail::matching::up_to, data, peer))

  /// Waits for the message that `receive_some` would take, and leaves it there.
  COPPICE_RECEIVE(probe, (class Element = std::byte), (int peer), detail::probing<Element>(peer))

  /// A `send` and a `receive_some` at once, so that neither waits for the other.
  COPPICE_RECEIVE(send_receive, (class In, class Out), (In&& outgoing, int to, Out&& incoming, int from),
                  detail::sending_message<detail::call_form::blocking, In>(outgoing, to),
                  detail::receiving<Out>(detail::matching::up_to, incoming, from))

  // clang-format on

  template <class Data>
  request ireceive_some(Data&& data, int peer, const options& how = detail::default_options) {
    return running().start(own(detail::receiving<Data>(detail::matching::up_to, data, peer)), how);
  }

  template <class Data>
  request ireceive_some(Data&& data, int peer, const options& how, std::error_code& code) {
    return start(own(detail::receiving<Data>(detail::matching::up_to, data, peer)), how, code);
  }

  template <class Element = std::byte>
  request iprobe(int peer, const options& how = detail::default_options) {
    return running().start(own(detail::probing<Element>(peer)), how);
  }

  /// Does what can be done now, and never waits for a peer.
  template <class Element = std::byte>
  std::optional<received> try_probe(int peer, const options& how = detail::default_options) {
    request looking = iprobe<Element>(peer, how);
    std::error_code code;
    looking.test(code);
    if (code != errc::mismatch && looking.withdraw()) return std::nullopt;
    looking.wait();
    return looking.status();
  }

  /// Several multicasts at once, each on its own tree.
  void multicast(std::span<const multicast_part> parts,
                 const options& how = detail::default_options) {
    // They are laid out as their calls are, so that repeating them allocates nothing.
    static_assert(sizeof(multicast_part) == sizeof(detail::invocation));
    if (!parts.empty()) running().run({&parts.front().call_, parts.size()}, how);
  }

  void multicast(std::initializer_list<multicast_part> parts,
                 const options& how = detail::default_options) {
    multicast(std::span(parts), how);
  }

  /// All ranks call it. Those of one color form a group, in order of `key` and then of rank.
  communicator split(int color, int key, const options& how = detail::default_options) {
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

  /// Returns the bitwise AND of the ranks' flags. It works on a communicator that has failed, and
  /// all survivors get the same. If a rank was lost, they then all have a `failure()`.
  std::uint32_t agree(std::uint32_t flags, const recovery_options& how = {}) {
    return running().agree(flags, how);
  }

  /// Revokes this communicator, and returns one of the ranks that call this within the timeout, in
  /// their order. All get the same one. It fails in turn if one of them has died meanwhile.
  communicator shrink(const recovery_options& how = {}) {
    return communicator(running().shrink(how));
  }

  /// All ranks call it. It returns a communicator of these ranks and, after them, the processes
  /// that are waiting to join; this one stays valid. If none is let in, the two are names of one
  /// group, which closes with the last of them.
  communicator grow(const recovery_options& how = {}) {
    std::uint64_t handle = 0;
    communicator grown(running().grow(how, handle));
    grown.handle_ = handle;
    return grown;
  }

  /// Whether a process is waiting to join. It is not collective, and only rank 0 knows: at any
  /// other it is false. So a job need not call `grow` until there is somebody to let in.
  bool has_joiners() { return running().has_joiners(); }

  /// Runs `step` so that it counts at all survivors or at none. If a rank is lost before it counts,
  /// the buffers `kept` get their old contents back, this becomes the communicator of the
  /// survivors, and the step runs again. Any other failure restores them too, and throws at all.
  template <std::invocable Step, class... Kept>
  void run_step(const recovery_options& how, Step&& step, Kept&&... kept) {
    if constexpr ((detail::check_output<Kept>() && ...)) {
      repeat_step(how, std::ref(step), {std::as_writable_bytes(detail::elements_of(kept))...});
    }
  }

  template <std::invocable Step, class... Kept>
  void run_step(Step&& step, Kept&&... kept) {
    run_step(recovery_options{}, std::forward<Step>(step), std::forward<Kept>(kept)...);
  }

  /// Ends it, at all ranks, with errc::cancelled, unless it has failed already.
  void revoke() { running().revoke(); }

  /// What ended it, if anything has.
  std::optional<error> failure() const { return backend_of(*this).failure(); }

  /// Why one of its ranks was lost, if it is known here to be. After `shrink` or `agree`, that is
  /// known of every rank that was left out.
  std::optional<error> loss_of(int rank) const { return backend_of(*this).loss_of(rank); }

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
  /// report that a peer failed or disagreed. Several threads may close at once, callbacks too.
  void close() {
    detail::backend& mine = backend_of(*this);
    const std::shared_ptr<detail::backend> kept = backend_;  // a callback may destroy this
    if (!mine.leave_to_others(handle_, detail::ending::closed, has_left_)) kept->close();
  }

  void close(std::error_code& code) {
    detail::without_throwing(code, [&] { close(); });
  }

  /// What carries, or would carry, the bytes to `peer`, and why.
  transport_choice transport_to(int peer) const { return backend_of(*this).transport_to(peer); }

  /// What this rank has measured of its TCP links to other members. It is not collective.
  std::vector<link_reading> links() const { return backend_of(*this).links(); }

 private:
  friend detail::backend& backend_of(const communicator& comm) {
    if (!comm.backend_) detail::fail(errc::closed, {"the communicator was moved from"});
    return *comm.backend_;
  }

  // NOLINTNEXTLINE(*-make-member-function-const): what it returns is part of this object's state
  detail::backend& running() {
    if (has_left_.load(std::memory_order_relaxed))
      detail::fail(errc::closed, {"the communicator is closed"});
    return backend_of(*this);
  }

  const detail::invocation& own(detail::invocation&& call) const {
    call.handle = handle_;
    return call;
  }

  void run(const detail::invocation& call, const options& how) { running().run({&call, 1}, how); }

  void run(const detail::invocation& call, const options& how, std::error_code& code) {
    detail::without_throwing(code, [&] { run(call, how); });
  }

  received take(std::span<const detail::invocation> calls, const options& how,
                std::error_code& code) {
    received got;
    detail::without_throwing(code, [&] { got = running().receive(calls, how); });
    return got;
  }

  request start(const detail::invocation& call, const options& how, std::error_code& code) {
    request started;
    detail::without_throwing(code, [&] { started = running().start(call, how); });
    return started;
  }

  void repeat_step(const recovery_options& how, const std::function<void()>& step,
                   std::initializer_list<std::span<std::byte>> kept) {
    std::vector<std::vector<std::byte>> before;
    const auto restore = [&] {
      for (std::size_t at = 0; at < before.size(); ++at) {
        std::copy(before[at].begin(), before[at].end(), std::data(kept)[at].begin());
      }
    };
    for (;;) {
      running().begin_step();
      std::exception_ptr thrown;
      try {
        for (const std::span<std::byte> buffer : std::span(kept).subspan(before.size())) {
          before.emplace_back(buffer.begin(), buffer.end());
        }
        step();
      } catch (...) {
        thrown = std::current_exception();
      }
      try {
        std::shared_ptr<detail::backend> survivors = running().conclude_step(thrown, how);
        if (!survivors) return;
        *this = communicator(std::move(survivors));
      } catch (...) {
        restore();
        throw;
      }
      restore();
    }
  }

  int rank_;
  int size_;
  std::shared_ptr<detail::backend> backend_;  // prepared calls share it
  std::uint64_t handle_ = 0;                  // tells it from the group's other communicators
  std::atomic<bool> has_left_ = false;        // it has closed, and the group goes on
};

}  // namespace coppice

#undef COPPICE_CALL
#undef COPPICE_RECEIVE
#undef COPPICE_NO_POINTER
#undef COPPICE_BARE
