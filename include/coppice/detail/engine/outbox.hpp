// Decides what to write to each peer next.
#pragma once

#include <coppice/detail/engine/engine_state.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <span>
#include <utility>

namespace coppice::detail {

class outbox {
 public:
  outbox(engine_state& state, transport_set& pipes) : state_(state), pipes_(pipes) {}

  /// Whether a receive's sender should hear how far it may go. Short streams fit in the credit, so
  /// they cost no extra message.
  static bool grant_is_due(const peer& from, const operation& op, int id) {
    const task& work = op.task_at(id);
    const operation::task_state& stream = op.states[id];
    if (stream.ready <= stream.granted || stream.moved == work.length) return false;
    if (from.pressed()) return true;
    if (work.window > 0) {
      return stream.ready == work.length || stream.moved >= stream.granted ||
             stream.ready - stream.granted >= work.window / 4;
    }
    if (op.code().links[work.link].inbound <= from.allowance() / 4) return false;
    return stream.ready == work.length || stream.ready - stream.granted >= from.allowance() / 8;
  }

  static std::uint64_t sendable(const peer& to, const operation::task_state& stream) {
    if (stream.moved < stream.granted) return std::min(stream.ready, stream.granted) - stream.moved;
    if (stream.windowed || to.credit < parking::cost_of(1)) return 0;
    return std::min(stream.ready - stream.moved, (to.credit - parking::cost_of(0)) / 8 * 8);
  }

  rate pace_of(const program::link& link) const {
    return state_.settings.pacing || link.binding ? link.pace : rate{};
  }

  /// Makes one write to each peer that wants one. Returns whether more could be written now.
  bool write_round() {
    if (state_.now >= next_paced_) {
      next_paced_ = instant::max();
      for (peer* to : state_.peers) {
        if (to->pace.is_running() && !to->visits.empty()) state_.want_write(*to);
      }
    }
    const std::size_t count = state_.to_write.size();
    for (std::size_t i = 0; i < count; ++i) {
      peer& to = *state_.to_write[i];
      to.listed = false;
      if (to.writable && !to.said_last && !to.gone && !to.expelled) write(to);
    }
    state_.to_write.erase(state_.to_write.begin(), state_.to_write.begin() + count);
    return !state_.to_write.empty();
  }

  void written(peer& to) {
    for (const batch::cargo& sent : to.outgoing.cargoes()) {
      if (!sent.op) continue;
      sent.op->advance(sent.task, sent.bytes);
      if (traffic_observer* observer = observer_of(*sent.op))
        observer->sent(peer_of(sent), sent.bytes);
    }
    if (!to.outgoing.cargoes().empty()) state_.note_progress();
    to.outgoing.clear();
    to.writable = true;
  }

  /// When a paced connection may go on.
  instant next_paced() const { return next_paced_; }

 private:
  static traffic_observer* observer_of(const operation& op) {
    return op.entry.id.channel == collective_channel(own_key) ? nullptr : op.among->observer;
  }

  static int peer_of(const batch::cargo& sent) {
    return sent.op->code().links[sent.op->task_at(sent.task).link].peer;
  }

  struct choice {
    operation* op = nullptr;
    int task = 0;
    std::uint64_t bytes = 0;
  };

  void write(peer& to) {
    bool more = add_messages(to);
    if (!more && (to.left || state_.closing)) {
      to.outgoing.add(
          frame_header::of(state_.closing ? frame_kind::goodbye : frame_kind::farewell));
      to.said_last = true;
    } else if (!more) {
      more = add_control(to) || add_data(to);
      if (to.outgoing.empty() && to.owed >= to.allowance() / 4) {
        to.outgoing.add(header(to, frame_header::of(frame_kind::credit)));
      }
    }
    if (to.outgoing.empty()) return;
    to.writable = false;
    if (!pipes_.write(to.rank, to.outgoing.pieces())) {
      if (to.outgoing.cargoes().empty()) return;
      const batch::cargo& first = to.outgoing.cargoes().front();
      if (traffic_observer* observer = observer_of(*first.op)) observer->held_up(peer_of(first));
      return;
    }
    written(to);
    if (more) state_.want_write(to);
  }

  static frame_header header(peer& to, frame_header plain) {
    plain.credit = static_cast<std::uint32_t>(std::exchange(to.owed, 0));
    return plain;
  }

  /// Returns whether the batch is full.
  static bool add_messages(peer& to) {
    std::size_t added = 0;
    for (; added < to.messages.size() && to.outgoing.has_room(); ++added) {
      const peer::message& next = to.messages[added];
      if (next.text) {
        to.outgoing.add(next.header, next.text);
      } else {
        to.outgoing.add(next.header,
                        std::as_bytes(std::span(&next.record, 1)).first(next.header.length()));
      }
    }
    if (added > 0) to.messages.erase(to.messages.begin(), to.messages.begin() + added);
    return !to.outgoing.has_room();
  }

  /// Returns whether some did not fit.
  bool add_control(peer& to) const {
    if (std::exchange(to.alive_due, false)) {
      to.outgoing.add(header(to, frame_header::of(frame_kind::alive, {}, state_.epoch)));
    }
    if (!to.grants_due) return false;
    for (const auto [op, link] : to.visits) {
      for (const int id : op->code().links[link].receives) {
        if (!grant_is_due(to, *op, id)) continue;
        if (!to.outgoing.has_room()) return true;
        const task& work = op->task_at(id);
        op->states[id].granted = op->states[id].ready;
        to.outgoing.add(
            header(to, frame_header::of(work.window > 0 ? frame_kind::window : frame_kind::grant,
                                        op->entry.id, op->states[id].granted, work.stream)));
      }
    }
    to.grants_due = false;
    return false;
  }

  /// Returns whether more is ready.
  bool add_data(peer& to) {
    for (std::uint64_t total = 0;;) {
      const auto [op, id, ready] = most_urgent(to);
      if (!op) return false;
      const task& work = op->task_at(id);
      const program::link& link = op->code().links[work.link];
      const rate pace = pace_of(link);
      // A late wake-up may be made up for, but an idle spell earns no long burst.
      constexpr duration slack = std::chrono::milliseconds(4);
      const instant due = std::max({to.pace.next_for(pace), state_.now - slack, op->started});
      const std::uint64_t limit = frame_limit(to, pace, work.segment, state_.now - due);
      if (!to.outgoing.has_room() || (total > 0 && total + std::min(ready, limit) > limit))
        return true;
      operation::task_state& stream = op->states[id];
      const bool granted = stream.moved < stream.granted;
      const frame_header plain =
          frame_header::of(granted ? frame_kind::data : frame_kind::data_on_credit, op->entry.id,
                           op->seal_of(id), work.stream);
      const std::uint64_t bytes =
          to.outgoing.add_data(header(to, plain), *op, id, std::min(ready, limit));
      stream.moved += bytes;
      op->links[work.link].unsent -= bytes;
      total += bytes;
      if (!granted) to.credit -= parking::cost_of(bytes);
      if (pace.limited())
        to.pace.sent({bytes, pace, link.binding, stream.moved == work.length}, due);
    }
  }

  /// Calls share a connection's pace. The one with the least left to send goes first, so that a
  /// barrier passes a gigabyte, and the chunks of a stream keep their order.
  choice most_urgent(const peer& to) {
    choice best;
    for (const auto [op, link] : to.visits) {
      const bool rival = best.op != nullptr && best.op->owner != op->owner;
      if (op->links[link].unsent == 0 ||
          (rival &&
           op->links[link].unsent >= best.op->links[best.op->task_at(best.task).link].unsent)) {
        continue;
      }
      for (const int id : op->code().links[link].sends) {
        const std::uint64_t bytes = sendable(to, op->states[id]);
        if (bytes == 0) continue;
        if (const instant due = to.pace.next_for(pace_of(op->code().links[link]));
            due > state_.now) {
          next_paced_ = std::min(next_paced_, due);
          break;
        }
        if (!best.op || best.op->owner != op->owner ||
            more_urgent(op->task_at(id), op->states[id].moved, best.op->task_at(best.task),
                        best.op->states[best.task].moved)) {
          best = {op, id, bytes};
        }
      }
    }
    return best;
  }

  /// A frame lasts a few milliseconds of its route, so that nothing urgent waits long behind it.
  /// Segments that have piled up go together, which lets a rank that lags catch up.
  std::uint64_t frame_limit(const peer& to, rate pace, std::uint64_t segment, duration late) const {
    using std::chrono::milliseconds;
    if (!state_.settings.pacing && !pace.limited()) return frame_header::longest;
    const std::uint64_t least = bytes_in(milliseconds(1) + late, std::min(pace, to.bandwidth));
    const std::uint64_t most =
        std::max<std::uint64_t>(bytes_in(milliseconds(6), to.bandwidth), 4096);
    return std::min(
        {std::max(segment, least - least % segment), most, std::uint64_t{frame_header::longest}});
  }

  engine_state& state_;
  transport_set& pipes_;
  instant next_paced_ = instant::max();
};

}  // namespace coppice::detail
