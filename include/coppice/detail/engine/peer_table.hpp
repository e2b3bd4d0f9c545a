// The peers that this rank has met, and which of them there is something to write to.
#pragma once

#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/peer.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

class peer_table {
 public:
  peer_table(engine_context& context, transport_set& pipes)
      : context_(context),
        pipes_(pipes),
        pool_(context.settings.allowance_pool),
        by_rank_(context.net.size()) {}

  /// This rank is a peer of its own, once it sends to itself.
  peer& at(int rank) { return by_rank_[rank] ? *by_rank_[rank] : meet(rank); }

  /// Null if it has not been met.
  peer* find(int rank) const { return by_rank_[rank].get(); }

  /// It is good until another is met.
  std::span<peer* const> all() const { return met_; }

  void connect(peer& other) {
    if (other.pipe == pipe_state::unopened) pipes_.open(other.rank);
  }

  void want_write(peer& to) {
    if (!std::exchange(to.listed, true)) to_write_.push_back(&to);
  }

  bool has_writes() const { return !to_write_.empty(); }

  /// Calls `write` for those that are listed now.
  template <class Write>
  void take_writes(Write write) {
    const std::ptrdiff_t count = std::ssize(to_write_);
    for (std::ptrdiff_t at = 0; at < count; ++at) {
      to_write_[at]->listed = false;
      write(*to_write_[at]);
    }
    to_write_.erase(to_write_.begin(), to_write_.begin() + count);
  }

  void post(peer& to, control_message next) {
    if (!to.takes_frames() || (to.is_expelled() && next.header.kind() != frame_kind::notice))
      return;
    to.messages.push_back(std::move(next));
    want_write(to);
  }

  /// For what is said again if need be, so that a peer which does not read costs no memory.
  void post_unless_backed_up(peer& to, control_message next) {
    constexpr std::size_t most_messages = 4096;
    if (to.messages.size() < most_messages) post(to, std::move(next));
  }

  void queue_chunk(const queued_chunk& next) {
    peer& to = *next.from.state().other;
    queued_chunk_bytes_ += next.header.length();
    to.out.chunks.emplace(next.from.op->serial, next);
    want_write(to);
  }

  queued_chunk take_chunk(peer& to) {
    queued_chunk next = std::move(to.out.chunks.extract(to.out.chunks.begin()).mapped());
    queued_chunk_bytes_ -= next.header.length();
    return next;
  }

  void withdraw_chunks(peer& to, const operation& op) {
    const auto [first, last] = to.out.chunks.equal_range(op.serial);
    for (auto each = first; each != last; ++each)
      queued_chunk_bytes_ -= each->second.header.length();
    to.out.chunks.erase(first, last);
  }

  /// For all peers together.
  std::uint64_t queued_chunk_bytes() const { return queued_chunk_bytes_; }

  void follow_network() {
    for (peer* other : met_) fit_to_route(*other);
  }

 private:
  [[gnu::noinline]] peer& meet(int rank) {
    auto made = std::make_unique<peer>(rank, context_.settings.memory, context_.nodes());
    if (rank == context_.rank) made->pipe = pipe_state::writable;
    made->in.unexpected.set_capacity(initial_allowance);
    made->in.text.reserve(sizeof(call_record));
    made->messages.reserve(16);
    made->how_lost.reserve(64);
    fit_to_route(*made);
    met_.push_back(made.get());
    to_write_.reserve(2 * met_.capacity());
    return *(by_rank_[rank] = std::move(made));
  }

  /// An allowance covers what is in flight until the first grant arrives. It never shrinks.
  void fit_to_route(peer& other) {
    const network& net = context_.net;
    const int me = context_.rank;
    std::uint64_t in_flight = 0;
    other.read_slack = duration{0};
    if (other.rank != me && net.reaches(other.rank, me)) {
      const duration round_trip = 2 * net.latency(other.rank, me);
      const rate speed = net.bandwidth(other.rank, me);
      const std::uint64_t sites = topology_of(net).places().front().children.size();
      in_flight = std::min(bytes_in(round_trip, speed), context_.settings.allowance_pool / sites);
      other.read_slack = std::min(
          {round_trip / 32, transfer_time(65536, speed), duration{std::chrono::milliseconds(2)}});
    }
    other.is_near =
        other.rank != me && topology_of(net).host_of(other.rank) == topology_of(net).host_of(me);
    other.bandwidth =
        other.rank != me && net.reaches(me, other.rank) ? net.bandwidth(me, other.rank) : rate{};
    const std::uint64_t wanted = initial_allowance + std::max(usual_allowance, in_flight);
    if (wanted <= other.in.allowance() || other.in.unexpected.held() > 0) return;
    const std::uint64_t extra = std::min(wanted - other.in.allowance(), pool_ / 2) / 8 * 8;
    other.in.unexpected.set_capacity(other.in.allowance() + extra);
    pool_ -= extra;
    other.in.owed += extra;
  }

  engine_context& context_;
  transport_set& pipes_;
  std::uint64_t pool_;
  std::vector<std::unique_ptr<peer>> by_rank_;
  std::vector<peer*> met_;
  std::vector<peer*> to_write_;
  std::uint64_t queued_chunk_bytes_ = 0;
};

}  // namespace coppice::detail
