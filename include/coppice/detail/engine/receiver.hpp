// Reads frames, and puts their payload where it belongs.
#pragma once

#include <coppice/detail/base/payload_copy.hpp>
#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/matcher.hpp>
#include <coppice/detail/engine/peer_table.hpp>
#include <coppice/detail/engine/sender.hpp>

#include <algorithm>
#include <cstring>
#include <span>

namespace coppice::detail {

/// Takes what is no business of the receiver's. The frame is in `from.in.header`.
class control_handler {
 public:
  virtual ~control_handler() = default;

  /// A frame that moves no data and gives no leave to. Its payload is in `from.in.text`.
  virtual void read_message(peer& from) = 0;

  /// A frame for a call of a group that has ended here.
  virtual void came_late(peer& from) = 0;

  /// The peer has not made the same call as this rank.
  virtual void dispute(peer& from, operation_id id) = 0;
};

class receiver {
 public:
  receiver(engine_context& context, peer_table& peers, group_table& groups, sender& out,
           matcher& receives, control_handler& control)
      : context_(context),
        peers_(peers),
        groups_(groups),
        sender_(out),
        matcher_(receives),
        control_(control) {}

  static std::span<std::byte> room(peer& from) {
    inbound& in = from.in;
    if (in.payload_left == 0 || in.target == sink::nowhere || from.is_expelled()) return {};
    if (in.target == sink::task) return in.op->room(in.task, in.payload_left);
    if (in.target == sink::unexpected)
      return {in.held->payload() + in.held->arrived, in.payload_left};
    return std::as_writable_bytes(std::span(in.text)).last(in.payload_left);
  }

  void filled(peer& from, std::size_t bytes) {
    inbound& in = from.in;
    if (from.is_expelled()) return;
    ++in.reads;
    in.payload_left -= bytes;
    if (in.target == sink::task) in.op->advance(in.task, bytes);
    if (in.target == sink::unexpected) in.held->arrived += bytes;
    if (in.target == sink::task || in.target == sink::unexpected) {
      ++in.data_reads;
      if (!observed_.empty()) report(from, bytes);
      context_.note_progress();
    }
    if (in.payload_left == 0) end_frame(from);
  }

  [[gnu::noinline]] void received(peer& from, const_bytes bytes) {
    ++from.in.reads;
    while (!bytes.empty() && !from.is_expelled()) {
      const bool in_header = from.in.payload_left == 0;
      const std::size_t count = in_header ? take_header(from, bytes) : take_payload(from, bytes);
      bytes = bytes.subspan(count);
    }
  }

  /// Takes what the peer sent for a call before it began here. One that was refused has no
  /// business with any peer.
  void adopt(peer& from, operation_id id) {
    if (from.in.unexpected.held() == 0 && from.out.early_grants.empty()) return;
    const operation_link mine = from.business(id);
    const stream_range streams = stream_range::of(id);
    erase_grants(from, streams, [&](const frame_header& grant) {
      if (mine.op) sender_.take_grant(mine, grant);
      return true;
    });
    from.in.unexpected.offer(streams, [&](const unexpected_queue::frame& frame) {
      return announce(from, mine, frame.header) >= 0;
    });
  }

  /// Moves a receive's unexpected bytes to their place, as far as that is free.
  void deliver(peer& from, operation& op, int id) {
    const auto limit = [&] { return std::min(op.states[id].ready, op.states[id].moved); };
    if (op.done[id] >= limit() || from.in.unexpected.held() == 0) return;
    const stream_id stream{op.entry.id, static_cast<std::uint32_t>(op.task_at(id).stream)};
    repay(from, from.in.unexpected.offer({stream, stream}, [&](unexpected_queue::frame& frame) {
      while (frame.whole() && !frame.spent() && op.done[id] < limit()) {
        const std::span<std::byte> to = op.room(
            id, std::min<std::uint64_t>(frame.arrived - frame.taken, limit() - op.done[id]));
        copy_payload(to.data(), frame.payload() + frame.taken, to.size());
        frame.taken += to.size();
        op.advance(id, to.size());
      }
      return frame.spent() && op.done[id] < limit();
    }));
  }

  enum class claim { absent, taken, unlike };

  /// Moves a whole stream that came early as the one frame `wanted`.
  [[gnu::noinline]] claim claim_unexpected(peer& from, const frame_header& wanted, std::byte* to) {
    claim found = claim::absent;
    const stream_id stream = wanted.stream_of();
    repay(from, from.in.unexpected.offer({stream, stream}, [&](unexpected_queue::frame& frame) {
      if (!frame.header.says_the_same_as(wanted)) {
        found = claim::unlike;
      } else if (frame.whole()) {
        copy_payload(to, frame.payload(), frame.taken = frame.arrived);
        found = claim::taken;
      }
      return false;
    }));
    return found;
  }

  /// Those for a channel's calls that took the short path, and so were never adopted.
  [[gnu::noinline]] void forget_old_grants(peer& from, operation_id current) const {
    const stream_range earlier{{{current.group, current.channel}}, {current}};
    erase_grants(from, earlier, [&](const frame_header& grant) {
      return groups_.has_begun(grant.id(), from.rank);
    });
  }

  /// Drops what the peer has sent for a group, and returns whether there was any data.
  bool drop(peer& from, std::uint64_t group_id) {
    const stream_range streams = stream_range::of_group(group_id);
    erase_grants(from, streams, [](const frame_header& /*grant*/) { return true; });
    bool found = false;
    repay(from, from.in.unexpected.offer(streams, [&](unexpected_queue::frame& frame) {
      if (frame.whole()) frame.taken = frame.arrived;
      return found = true;
    }));
    return found;
  }

  /// The rest of a frame for a failed operation goes nowhere. Returns whether there is one.
  static bool cut_off(peer& from, const operation& op) {
    if (from.in.target != sink::task || from.in.op != &op) return false;
    from.in.target = sink::nowhere;
    return true;
  }

  void repay(peer& from, std::uint64_t credit) {
    from.in.owed += credit;
    if (from.in.owed >= from.in.allowance() / 4) peers_.want_write(from);
  }

  /// Null for none.
  void observe(group& among, traffic_observer* observer) {
    if (among.observer) std::erase(observed_, &among);
    if (observer) observed_.push_back(&among);
    among.observer = observer;
  }

  void report_holding(int rank, std::size_t bytes) const {
    for (const group* among : observed_) {
      if (const int member = among->rank_of(rank); member >= 0)
        among->observer->holding(member, bytes);
    }
  }

 private:
  using sink = inbound::sink;

  /// Stops at the first that `use` leaves.
  template <class Use>
  static void erase_grants(peer& from, const stream_range& streams, Use use) {
    auto& grants = from.out.early_grants;
    auto entry = grants.lower_bound(streams.first);
    while (entry != grants.end() && entry->first <= streams.last && use(entry->second)) {
      entry = grants.erase(entry);
    }
  }

  std::size_t take_header(peer& from, const_bytes bytes) {
    inbound& in = from.in;
    const std::size_t count = std::min(sizeof(frame_header) - in.header_bytes, bytes.size());
    std::memcpy(reinterpret_cast<std::byte*>(&in.header) + in.header_bytes, bytes.data(), count);
    in.header_bytes = (in.header_bytes + count) % sizeof(frame_header);
    if (in.header_bytes == 0) begin_frame(from);
    return count;
  }

  std::size_t take_payload(peer& from, const_bytes bytes) {
    inbound& in = from.in;
    std::size_t count = std::min<std::uint64_t>(in.payload_left, bytes.size());
    if (in.target != sink::nowhere) {
      const std::span<std::byte> to = room(from);
      const const_bytes part = bytes.first(std::min(to.size(), count));
      count = part.size();
      if (in.target != sink::task) {
        copy_payload(to.data(), part.data(), count);
      } else if (const std::size_t combined = in.op->combine_on_arrival(in.task, part)) {
        count = combined;
      } else {
        in.op->store(in.task, to.data(), part);
      }
    }
    filled(from, count);
    return count;
  }

  void report(const peer& from, std::size_t bytes) const {
    const frame_header& header = from.in.header;
    const group* const among = groups_.find(header.group);
    if (!among || !among->observer || header.channel == collective_channel(own_key)) return;
    among->observer->received(among->rank_of(from.rank), bytes);
  }

  void begin_frame(peer& from) {
    frame_header& header = from.in.header;
    const frame_kind kind = header.kind();
    if (from.rank == context_.rank) header.channel = reversed(header.channel);
    from.out.credit += header.credit;
    if (header.credit > 0 && !from.out.on_credit.empty()) peers_.want_write(from);
    if (kind == frame_kind::data || kind == frame_kind::data_on_credit) return begin_data(from);
    if (kind < frame_kind::data || kind > frame_kind::envelope)
      return violated(from, "a frame of an unknown kind");
    if (!has_proper_length(header)) return violated(from, "a frame of the wrong length");
    if (kind == frame_kind::grant || kind == frame_kind::window) return take_grant(from);
    if (kind == frame_kind::envelope) return take_envelope(from);
    if (kind == frame_kind::credit) return;
    from.in.text.resize(from.in.payload_left = header.length());
    if (from.in.payload_left == 0) control_.read_message(from);
  }

  bool has_proper_length(const frame_header& header) const {
    switch (header.kind()) {
      case frame_kind::probe:
        return header.length() == sizeof(call_record);
      case frame_kind::notice:
        return header.length() <= longest_notice;
      case frame_kind::steered:
        return header.length() <= frame_header::longest;
      case frame_kind::ballot:
        return header.length() == 0 || header.length() == ballot_size(context_.net.size());
      default:
        return header.length() == 0;
    }
  }

  void begin_data(peer& from) {
    inbound& in = from.in;
    const frame_header& header = in.header;
    const bool on_credit = header.kind() == frame_kind::data_on_credit;
    const std::uint64_t cost = on_credit ? unexpected_queue::cost_of(header.length()) : 0;
    if (header.length() == 0) return violated(from, "an empty frame");
    if (on_credit && in.unexpected.held() + in.owed + cost > in.allowance()) {
      return violated(from, "more than its credit");
    }
    in.payload_left = header.length();
    operation_link mine = from.business(header.id());
    std::uint64_t arrival = 0;
    if (!mine.op) {
      if (!is_still_to_begin(from, on_credit)) return discard(from, cost);
      if (is_message(header.channel)) {
        const std::size_t before = from.operations.size();
        arrival = matcher_.arrive(from, header);
        if (from.operations.size() > before) mine = from.business(header.id());
      }
    }
    if (mine.op) {
      operation& op = *mine.op;
      const int id = op.among->disputed ? -1 : announce(from, mine, header);
      if (id < 0) return discard(from, cost);
      const std::uint64_t end = op.states[id].moved;
      if (op.done[id] + header.length() == end && end <= reach(op.task_at(id), op.done)) {
        in.target = sink::task;
        in.op = &op;
        in.task = id;
        return repay(from, cost);
      }
      if (!on_credit) return violated(from, "data that was not granted");
    }
    in.held = &in.unexpected.add(header, arrival);
    in.target = sink::unexpected;
    if (in.pressed()) sender_.relieve(from);
  }

  /// Of the call that a data frame names, which is not running. If not, the peer hears why.
  bool is_still_to_begin(peer& from, bool on_credit) {
    const frame_header& header = from.in.header;
    if (groups_.has_ended(header.group)) {
      control_.came_late(from);
    } else if (groups_.has_begun(header.id(), from.rank)) {
      control_.dispute(from, header.id());
    } else if (on_credit) {
      return true;
    } else if (groups_.find(header.group)) {  // or else it failed too long ago to be remembered
      violated(from, "data that was not granted");
    }
    return false;
  }

  void take_envelope(peer& from) {
    const frame_header& header = from.in.header;
    if (!is_message(header.channel)) return violated(from, "an envelope for no message");
    if (groups_.has_ended(header.group)) return control_.came_late(from);
    if (!groups_.has_begun(header.id(), from.rank)) return void(matcher_.arrive(from, header));
    if (const operation_link mine = from.business(header.id()); mine.op)
      object_to_message(from, *mine.op, header);
  }

  /// Fails the group if a receive that has taken its number is not for that message.
  void object_to_message(const peer& from, operation& op, const frame_header& header) {
    if (header.value == op.seal_of(0)) return;
    groups_.raise(*op.among,
                  context_.blame(errc::mismatch, from.rank,
                                 {op.wanted.objection(envelope::from_seal(header.value),
                                                      context_.name_of(context_.rank))}));
  }

  void discard(peer& from, std::uint64_t cost) {
    from.in.target = sink::nowhere;
    repay(from, cost);
  }

  /// Returns the receive that a data frame is for, or -1 if the ranks disagree.
  int announce(peer& from, operation_link mine, const frame_header& header) {
    if (mine.op && header.stream < mine.code().receives.size()) {
      operation& op = *mine.op;
      const int id = mine.code().receives[header.stream];
      const std::uint64_t length = op.task_at(id).length;
      operation::task_state& stream = op.states[id];
      if (header.value == op.seal_of(id) && header.length() <= length - stream.moved) {
        stream.moved += header.length();
        if (op.task_at(id).window > 0) op.wake(id);  // its sender may now be out of grant
        return id;
      }
      if (is_message(header.channel)) {
        object_to_message(from, op, header);
      } else if (const std::uint64_t theirs = header.value - op.entry.record.signature;
                 theirs >> 44U == 0) {
        // The seal of another signature is all but certain to give an absurd length.
        groups_.raise(*op.among,
                      context_.blame(errc::mismatch, from.rank,
                                     {"sends ", theirs, " bytes where ",
                                      context_.name_of(context_.rank), " expects ", length}));
      }
    }
    control_.dispute(from, header.id());
    return -1;
  }

  void end_frame(peer& from) {
    const sink target = std::exchange(from.in.target, sink::text);
    if (target == sink::text) return control_.read_message(from);
    if (target != sink::unexpected) return;
    const frame_header& header = from.in.header;
    const operation_link mine = from.business(header.id());
    if (mine.op ? mine.op->among->disputed : groups_.has_ended(header.group)) {
      drop(from, header.group);
    } else if (mine.op) {
      // At once, because the next frame may be a granted one that has to follow this.
      const int id = mine.code().receives[header.stream];
      mine.op->states[id].ready = reach(mine.op->task_at(id), mine.op->done);
      deliver(from, *mine.op, id);
    }
  }

  void take_grant(peer& from) {
    constexpr std::size_t most_early_grants = 1U << 22U;
    const frame_header& grant = from.in.header;
    if (const operation_link mine = from.business(grant.id()); mine.op)
      return sender_.take_grant(mine, grant);
    if (groups_.has_ended(grant.group)) return control_.came_late(from);
    if (groups_.has_begun(grant.id(), from.rank)) return;  // it has all gone on credit
    if (from.out.early_grants.size() == most_early_grants) return violated(from, "too many grants");
    from.out.early_grants.insert_or_assign(grant.stream_of(), grant);
  }

  void violated(const peer& from, const char* what) {
    groups_.expel(context_.blame(errc::protocol, from.rank, {"sent ", what}));
  }

  engine_context& context_;
  peer_table& peers_;
  group_table& groups_;
  sender& sender_;
  matcher& matcher_;
  control_handler& control_;
  std::vector<const group*> observed_;
};

}  // namespace coppice::detail
