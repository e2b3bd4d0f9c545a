// The buffers of failed calls that a transport still uses. Their callers hear of the failure only
// once they are back, and may then free them. The pipes go on, for other groups.
#pragma once

#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/peer.hpp>
#include <coppice/detail/engine/receiver.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <chrono>
#include <vector>

namespace coppice::detail {

class loans {
 public:
  /// For what a dead peer had sent to arrive.
  static constexpr duration last_gasp = std::chrono::milliseconds(100);

  loans(const engine_context& context, transport_set& pipes) : context_(context), pipes_(pipes) {}

  bool empty() const { return open_.empty(); }

  /// Takes a failed operation off the pipes.
  void call_in(const operation& op) {
    for (const operation::link_state& link : op.links) {
      peer& other = *link.other;
      const bool room = receiver::cut_off(other, op) && other.in.room_lent;
      const bool pieces = other.out.frames.disown(op);
      if (room || pieces) open_.push_back({&other, pieces, room, context_.now});
    }
  }

  /// The transport has finished with a write, or with a room.
  void returned(const peer& other, bool write) {
    for (loan& each : open_) {
      if (each.to == &other) (write ? each.pieces : each.room) = false;
    }
  }

  /// Asks for all again. Returns a peer for whose loan there is no more hope, or null.
  const peer* collect() {
    std::erase_if(open_, [&](const loan& each) { return is_returned(each); });
    for (loan& each : open_) {
      if (context_.now < std::max(deadline_of(each), each.reminded + last_gasp / 4)) continue;
      if (++each.reminders > most_reminders) return each.to;
      each.reminded = context_.now;
    }
    return nullptr;
  }

  /// Nothing is lent once the pipes are closed.
  void write_off() { open_.clear(); }

 private:
  /// After the deadline, which may have passed while this rank was not running. A transport needs a
  /// few polls to close a connection.
  static constexpr int most_reminders = 8;

  struct loan {
    const peer* to = nullptr;
    bool pieces = false;
    bool room = false;
    instant since{};
    int reminders = 0;
    instant reminded{};
  };

  bool is_returned(const loan& lent) {
    const peer& other = *lent.to;
    if ((!lent.pieces && !lent.room) || pipes_.let_go(other.rank)) return true;
    if (!other.carrier || !(other.is_lost() || other.is_expelled())) return false;
    other.carrier->forsake(other.rank, other.is_lost() && context_.now - lent.since >= last_gasp);
    return pipes_.let_go(other.rank);
  }

  /// A peer that may be merely computing gets as long as it would for any call.
  instant deadline_of(const loan& lent) const {
    const peer& other = *lent.to;
    if (other.is_expelled())
      return std::max(lent.since, other.absent_since) + std::chrono::seconds(1);
    if (other.is_lost()) return lent.since + std::chrono::seconds(1);
    const duration timeout = context_.settings.timeout;
    return lent.since + (timeout == forever ? default_timeout : timeout);
  }

  const engine_context& context_;
  transport_set& pipes_;
  std::vector<loan> open_;
};

}  // namespace coppice::detail
