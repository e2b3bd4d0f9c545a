// Decides what to write to each peer next.
#pragma once

#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/peer_table.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <chrono>
#include <span>
#include <utility>

namespace coppice::detail {

class sender {
 public:
  /// `loopback` hears what this rank sends to itself.
  sender(engine_context& context, peer_table& peers, transport_set& pipes,
         transport_events& loopback)
      : context_(context), peers_(peers), pipes_(pipes), loopback_(loopback) {}

  static std::uint64_t sendable(const peer& to, const operation::task_state& stream) {
    if (stream.moved < stream.granted) return std::min(stream.ready, stream.granted) - stream.moved;
    if (stream.windowed || to.out.credit < unexpected_queue::cost_of(1)) return 0;
    return std::min(stream.ready - stream.moved,
                    (to.out.credit - unexpected_queue::cost_of(0)) / 8 * 8);
  }

  /// Whether a long stream's sender cannot finish before its receiver has begun: the usual credit
  /// is too little, or the two exchange data. After a request's start it may compute instead, and
  /// the receiver must not have to wait for that.
  static bool waits_in_any_case(const operation& op, int id) {
    return waits_in_any_case(op.code(), id, *op.among, op.blocking && !op.reduces());
  }

  static bool waits_in_any_case(const program& code, int id, const group& among,
                                bool may_exchange) {
    // Among many ranks, copies that wait in the pipes crowd each other out of the cache.
    const std::uint64_t longest_prompt =
        among.members.size() > 8 ? 48U << 10U : usual_allowance / 4;
    const task& work = code.tasks[id];
    if (work.length <= longest_prompt) return false;
    const program::link& link = code.links[work.link];
    return exceeds_credit(work) || (may_exchange && !link.sends.empty() && !link.receives.empty());
  }

  rate pace_of(const program::link& link) const {
    return context_.settings.pacing || link.binding ? link.pace : rate{};
  }

  /// The receiver is to hear of messages in the order in which they begin, whichever is urgent.
  void announce(operation& send) {
    operation::link_state& link = send.links.front();
    link.envelope_due = true;
    outbound::by_age& due = link.other->out.envelopes;
    due.emplace_hint(due.end(), send.serial, operation_link{&send, 0});
    peers_.want_write(*link.other);
  }

  /// A receive that is posted asks about no message, so it has to be told of one that cannot start.
  void announce_refusal(const ledger::entry& send) {
    if (send.peer != context_.rank && !context_.net.reaches(context_.rank, send.peer)) return;
    peer& to = peers_.at(send.peer);
    peers_.connect(to);
    peers_.post(to, {frame_header::of(frame_kind::envelope, send.id)});
  }

  /// A send may have more bytes that can go.
  void offer_data(operation& op, int id) {
    const operation_link mine{&op, op.task_at(id).link};
    if (enqueue(mine, op.states[id])) peers_.want_write(*mine.state().other);
  }

  /// A receive may have more room.
  void offer_room(operation& op, int id) {
    const operation_link mine{&op, op.task_at(id).link};
    operation::link_state& link = mine.state();
    peer& from = *link.other;
    if (!has_ungranted_room(op, id)) return;
    if (grant_is_due(from, op, id)) {
      if (!std::exchange(link.grant_due, true)) from.out.grants_due.emplace(op.serial, mine);
      peers_.want_write(from);
    } else if (!std::exchange(link.grant_deferred, true)) {
      from.out.grants_deferred.emplace_hint(from.out.grants_deferred.end(), op.serial, mine);
    }
  }

  /// The peer's credit is running out, so that all it may send has to be granted.
  void relieve(peer& from) {
    if (from.out.grants_deferred.empty()) return;
    for (const auto& [serial, each] : from.out.grants_deferred) {
      each.state().grant_deferred = false;
      if (!std::exchange(each.state().grant_due, true)) from.out.grants_due.emplace(serial, each);
    }
    from.out.grants_deferred.clear();
    peers_.want_write(from);
  }

  /// A grant for a stream that does not exist is left for the signatures to explain.
  void take_grant(operation_link mine, const frame_header& grant) {
    const std::vector<int>& sends = mine.code().sends;
    if (grant.stream >= sends.size()) return;
    operation::task_state& stream = mine.op->states[sends[grant.stream]];
    stream.granted = grant.value;
    stream.windowed = grant.kind() == frame_kind::window;
    const int id = sends[grant.stream];
    mine.op->task_at(id).steered ? mine.op->wake(id) : offer_data(*mine.op, id);
  }

  /// The operation has ended.
  static void forget(operation_link mine) {
    const operation::link_state& link = mine.state();
    outbound& out = link.other->out;
    if (link.queued_granted) out.granted.erase(urgency_of(mine));
    if (link.queued_on_credit) out.on_credit.erase(urgency_of(mine));
    if (link.envelope_due) out.envelopes.erase(mine.op->serial);
    if (link.grant_due) out.grants_due.erase(mine.op->serial);
    if (link.grant_deferred) out.grants_deferred.erase(mine.op->serial);
  }

  /// From now on each peer gets what is queued for it, and then a goodbye.
  void begin_closing() {
    closing_ = true;
    for (peer* other : peers_.all()) peers_.want_write(*other);
  }

  /// Makes one write to each peer that wants one. Returns whether more could be written now.
  bool write_round() {
    if (context_.now >= next_paced_) {
      next_paced_ = instant::max();
      for (peer* to : peers_.all()) {
        if (to->out.pace.is_running() && !to->operations.empty()) peers_.want_write(*to);
      }
    }
    peers_.take_writes([&](peer& to) {
      if (to.pipe == pipe_state::writable && to.takes_frames()) write(to);
    });
    return peers_.has_writes();
  }

  void written(peer& to) {
    for (const batch::cargo& sent : to.out.frames.cargoes()) {
      if (sent.op) sent.op->advance(sent.task, sent.bytes);
    }
    if (!to.out.frames.cargoes().empty()) context_.note_progress();
    to.out.frames.clear();
    to.pipe = pipe_state::writable;
  }

  /// When a paced connection may go on.
  instant next_paced() const { return next_paced_; }

 private:
  /// A late wake-up may be made up for, but an idle spell earns no long burst.
  static constexpr duration slack = std::chrono::milliseconds(4);

  struct choice {
    operation* op = nullptr;
    int task = 0;
    std::uint64_t bytes = 0;
  };

  static bool has_ungranted_room(const operation& op, int id) {
    const operation::task_state& stream = op.states[id];
    return stream.ready > stream.granted && stream.moved < op.task_at(id).length;
  }

  static bool exceeds_credit(const task& work) {
    return work.length > initial_allowance + usual_allowance;
  }

  static bool awaits_first_grant(const operation& op, int id) {
    return op.states[id].granted == 0 && exceeds_credit(op.task_at(id));
  }

  /// Short streams fit in the credit, so they cost no extra message.
  static bool grant_is_due(const peer& from, const operation& op, int id) {
    const task& work = op.task_at(id);
    const operation::task_state& stream = op.states[id];
    if (from.in.pressed() || awaits_first_grant(op, id)) return true;
    if (work.window > 0) {
      return stream.ready == work.length || stream.moved >= stream.granted ||
             stream.ready - stream.granted >= work.window / 4;
    }
    if (op.code().links[work.link].inbound <= from.in.allowance() / 4) return false;
    return stream.ready == work.length || stream.ready - stream.granted >= from.in.allowance() / 8;
  }

  /// The call with the least left to send goes first, so that a barrier passes a gigabyte, and the
  /// chunks of a stream keep their order.
  static std::pair<std::uint64_t, std::uint64_t> urgency_of(operation_link mine) {
    return {mine.state().unsent, mine.op->serial};
  }

  static bool is_ready(const operation::task_state& stream, bool granted) {
    if (stream.moved >= stream.ready) return false;
    return stream.moved < stream.granted ? granted : !granted && !stream.windowed;
  }

  static bool enqueue(operation_link mine, const operation::task_state& stream) {
    const bool granted = stream.moved < stream.granted;
    if (!is_ready(stream, granted)) return false;
    operation::link_state& link = mine.state();
    outbound::by_urgency& queue = granted ? link.other->out.granted : link.other->out.on_credit;
    if (!std::exchange(granted ? link.queued_granted : link.queued_on_credit, true))
      queue.emplace_hint(queue.end(), urgency_of(mine), mine);
    return true;
  }

  void write(peer& to) {
    batch& frames = to.out.frames;
    bool more = add_messages(to);
    const bool adds = !more && !to.is_expelled();
    if (adds && (to.has_left() || closing_)) {
      frames.add(frame_header::of(closing_ ? frame_kind::goodbye : frame_kind::farewell));
      to.goodbye = parting::said;
    } else if (adds) {
      more = add_grants(to) || add_envelopes(to) || add_data(to) || add_chunks(to);
      // Grants and data have taken the credit along, but messages do not.
      if (frames.has_room() && to.in.owed >= to.in.allowance() / 4) {
        frames.add(with_credit(to, frame_header::of(frame_kind::credit)));
      }
    }
    if (frames.empty()) return;
    to.pipe = pipe_state::busy;
    if (to.rank == context_.rank) {
      for (const const_bytes piece : frames.pieces()) loopback_.received(to.rank, piece);
    } else if (!pipes_.write(to.rank, frames.pieces())) {
      return;
    }
    written(to);
    if (more) peers_.want_write(to);
  }

  static frame_header with_credit(peer& to, frame_header plain) {
    plain.credit = static_cast<std::uint32_t>(std::exchange(to.in.owed, 0));
    return plain;
  }

  /// Returns whether the batch is full.
  static bool add_messages(peer& to) {
    batch& frames = to.out.frames;
    auto next = to.messages.begin();
    for (; next != to.messages.end() && frames.has_room(); ++next) {
      if (next->text) {
        frames.add(next->header, next->text);
      } else {
        frames.add(next->header,
                   std::as_bytes(std::span(&next->record, 1)).first(next->header.length()));
      }
    }
    to.messages.erase(to.messages.begin(), next);
    return !frames.has_room();
  }

  /// Returns whether some did not fit.
  static bool add_grants(peer& to) {
    for (outbound::by_age& due = to.out.grants_due; !due.empty(); due.erase(due.begin())) {
      const operation_link mine = due.begin()->second;
      operation& op = *mine.op;
      for (const int id : mine.code().receives) {
        if (!has_ungranted_room(op, id)) continue;
        if (!grant_is_due(to, op, id)) {
          if (!std::exchange(mine.state().grant_deferred, true))
            to.out.grants_deferred.emplace(op.serial, mine);
          continue;
        }
        if (!to.out.frames.has_room()) return true;
        const task& work = op.task_at(id);
        const frame_kind kind = work.window > 0 ? frame_kind::window : frame_kind::grant;
        op.states[id].granted = op.states[id].ready;
        to.out.frames.add(with_credit(
            to, frame_header::of(kind, op.entry.id, op.states[id].granted, work.stream)));
      }
      mine.state().grant_due = false;
    }
    return false;
  }

  /// Returns whether some did not fit. A short message that can go at once needs none.
  bool add_envelopes(peer& to) const {
    for (outbound::by_age& due = to.out.envelopes; !due.empty(); due.erase(due.begin())) {
      if (!to.out.frames.has_room()) return true;
      const operation_link mine = due.begin()->second;
      operation& op = *mine.op;
      const std::uint64_t length = op.task_at(0).length;
      mine.state().envelope_due = false;
      if (length <= (to.is_near ? short_step::longest_in_host : short_step::longest) &&
          sendable(to, op.states[0]) == length && !pace_of(mine.code()).limited()) {
        add_frame(to, {&op, 0, length});
      } else {
        to.out.frames.add(frame_header::of(frame_kind::envelope, op.entry.id, op.seal_of(0)));
      }
    }
    return false;
  }

  /// Returns how many of the bytes it holds.
  static std::uint64_t add_frame(peer& to, const choice& next) {
    const auto [op, id, most] = next;
    const operation_link mine{op, op->task_at(id).link};
    operation::task_state& stream = op->states[id];
    const bool granted = stream.moved < stream.granted;
    const frame_header plain =
        frame_header::of(granted ? frame_kind::data : frame_kind::data_on_credit, op->entry.id,
                         op->seal_of(id), op->task_at(id).stream);
    const std::uint64_t bytes = to.out.frames.add_data(with_credit(to, plain), *op, id, most);
    stream.moved += bytes;
    requeue(mine, bytes);
    enqueue(mine, stream);
    if (!granted) to.out.credit -= unexpected_queue::cost_of(bytes);
    return bytes;
  }

  /// Within a host, a grant comes sooner than bytes that were early could be copied aside and back.
  /// A few go ahead all the same, so that a mismatch shows at once.
  static choice hold_back(const peer& to, choice next) {
    constexpr std::uint64_t few = 256;
    if (!to.is_near || !awaits_first_grant(*next.op, next.task)) return next;
    next.op->states[next.task].windowed = true;
    next.bytes = std::min(next.bytes, few);
    return next;
  }

  /// Returns whether more is ready.
  bool add_data(peer& to) {
    for (std::uint64_t total = 0;;) {
      choice best;
      choose_among(to, true, best);
      if (to.out.credit >= unexpected_queue::cost_of(1)) choose_among(to, false, best);
      const auto [op, id, ready] = best;
      if (!op) return false;
      const task& work = op->task_at(id);
      const operation_link mine{op, work.link};
      const rate pace = pace_of(mine.code());
      const instant due = std::max({to.out.pace.next_for(pace), context_.now - slack, op->started});
      const std::uint64_t limit = frame_limit(to, pace, mine.code(), work, context_.now - due);
      if (!to.out.frames.has_room() || (total > 0 && total + std::min(ready, limit) > limit))
        return true;
      const std::uint64_t bytes = add_frame(to, hold_back(to, {op, id, std::min(ready, limit)}));
      const bool last = op->states[id].moved == work.length;
      total += bytes;
      if (pace.limited()) to.out.pace.sent({bytes, pace, mine.code().binding, last}, due);
    }
  }

  /// Returns whether more are queued. A write is kept short, since nothing can pass it.
  bool add_chunks(peer& to) {
    batch& frames = to.out.frames;
    for (std::uint64_t total = 0; !to.out.chunks.empty();) {
      if (!frames.has_room() || total >= 16384) return true;
      const rate pace = to.out.chunks.begin()->second.from.state().chunk_pace;
      const instant due =
          std::max(to.out.pace.next_for(pace), context_.now - slack - context_.absence);
      if (due > context_.now) {
        next_paced_ = std::min(next_paced_, due);
        return false;
      }
      const auto [from, header, text] = peers_.take_chunk(to);
      if (pace.limited()) to.out.pace.sent({header.length(), pace}, due);
      total += header.length();
      from.state().unsent -= header.length();
      context_.note_progress();
      if (text) {
        frames.add(header, text);
        continue;
      }
      const int id = from.code().sends.front();
      const std::uint64_t length = from.op->task_at(id).length;
      frames.add(header);
      if (std::exchange(from.op->states[id].moved, length) < length)
        frames.add_cargo({from.op, id, length});
    }
    return false;
  }

  static void requeue(operation_link mine, std::uint64_t sent) {
    operation::link_state& link = mine.state();
    const auto before = urgency_of(mine);
    link.unsent -= sent;
    const auto move_up = [&](outbound::by_urgency& queue, bool& queued) {
      if (!queued) return;
      queue.erase(before);
      queued = link.unsent > 0;
      if (queued) queue.emplace_hint(queue.begin(), urgency_of(mine), mine);
    };
    move_up(link.other->out.granted, link.queued_granted);
    move_up(link.other->out.on_credit, link.queued_on_credit);
  }

  /// Looks past the most urgent operation only for other parts of its call, and for calls whose
  /// pace lets them go sooner.
  void choose_among(peer& to, bool granted, choice& best) {
    constexpr int most_compared = 16;
    outbound::by_urgency& queue = granted ? to.out.granted : to.out.on_credit;
    int compared = 0;
    for (auto entry = queue.begin(); entry != queue.end() && compared < most_compared;) {
      const operation_link mine = entry->second;
      const bool outranked = best.op != nullptr && best.op->owner != mine.op->owner &&
                             entry->first > urgency_of({best.op, best.op->task_at(best.task).link});
      if (outranked || compare_streams(to, mine, granted, best)) {
        ++entry;
        ++compared;
      } else {
        (granted ? mine.state().queued_granted : mine.state().queued_on_credit) = false;
        entry = queue.erase(entry);
      }
    }
  }

  /// Returns whether any of the operation's streams is ready.
  bool compare_streams(const peer& to, operation_link mine, bool granted, choice& best) {
    operation& op = *mine.op;
    bool found = false;
    for (const int id : mine.code().sends) {
      if (!is_ready(op.states[id], granted)) continue;
      found = true;
      if (const instant due = to.out.pace.next_for(pace_of(mine.code())); due > context_.now) {
        next_paced_ = std::min(next_paced_, due);
        break;
      }
      if (!best.op || best.op->owner != op.owner ||
          more_urgent(op.task_at(id), op.states[id].moved, best.op->task_at(best.task),
                      best.op->states[best.task].moved)) {
        best = {&op, id, sendable(to, op.states[id])};
      }
    }
    return found;
  }

  /// A frame lasts a few milliseconds of its route, so that nothing urgent waits long behind it.
  /// Segments that have piled up go together, which lets a rank that lags catch up.
  std::uint64_t frame_limit(const peer& to, rate pace, const program::link& link, const task& work,
                            duration late) const {
    using std::chrono::milliseconds;
    const std::uint64_t segment = work.segment;
    const std::uint64_t longest = longest_frame(to, link, work);
    // A fabric is far faster than the rate that was assumed, or measured over TCP.
    if (!pace.limited() && (!context_.settings.pacing || longest > frame_header::longest))
      return longest;
    const std::uint64_t least = bytes_in(milliseconds(1) + late, std::min(pace, to.bandwidth));
    const std::uint64_t most =
        std::max<std::uint64_t>(bytes_in(milliseconds(6), to.bandwidth), 4096);
    return std::min({std::max(segment, least - least % segment), most, longest});
  }

  /// A transport may ask for longer frames than usual, but streams that share a link take turns.
  static std::uint64_t longest_frame(const peer& to, const program::link& link, const task& work) {
    if (work.length <= frame_header::longest || !to.carrier) return frame_header::longest;
    const std::uint64_t turn = link.sends.size() > 1 ? work.length / 4 : work.length;
    return std::clamp<std::uint64_t>(std::min<std::uint64_t>(to.carrier->longest_piece(), turn),
                                     frame_header::longest, frame_header::longest_data);
  }

  engine_context& context_;
  peer_table& peers_;
  transport_set& pipes_;
  transport_events& loopback_;
  instant next_paced_ = instant::max();
  bool closing_ = false;
};

}  // namespace coppice::detail
