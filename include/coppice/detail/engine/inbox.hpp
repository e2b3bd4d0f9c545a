// Reads frames, and puts their payload where it belongs.
#pragma once

#include <coppice/detail/engine/engine_state.hpp>

#include <algorithm>
#include <cstring>
#include <span>

namespace coppice::detail {

/// Takes the frames that move no data and give no leave to. Their payload is in `from.text`.
class message_reader {
 public:
  static constexpr std::size_t longest_notice = 8192;

  virtual ~message_reader() = default;
  virtual void read_message(peer& from) = 0;
};

class inbox {
 public:
  inbox(engine_state& state, message_reader& messages) : state_(state), messages_(messages) {}

  static std::span<std::byte> room(peer& from) {
    if (from.payload_left == 0 || from.discarding || from.expelled) return {};
    if (from.receiving) return from.receiving->room(from.receiving_task, from.payload_left);
    if (from.parked) return {from.parked->payload() + from.parked->arrived, from.payload_left};
    return std::as_writable_bytes(std::span(from.text)).last(from.payload_left);
  }

  void filled(peer& from, std::size_t bytes) {
    if (from.expelled) return;
    from.heard = true;
    from.payload_left -= bytes;
    if (from.receiving) from.receiving->advance(from.receiving_task, bytes);
    if (from.parked) from.parked->arrived += bytes;
    if (from.receiving || from.parked) {
      from.got_data = true;
      if (state_.observers > 0) report(from, bytes);
      state_.note_progress();
    }
    if (from.payload_left == 0) end_frame(from);
  }

  void received(peer& from, const_bytes bytes) {
    from.heard = true;
    while (!bytes.empty() && !from.expelled) {
      const bool in_header = from.payload_left == 0;
      const std::size_t count = in_header ? take_header(from, bytes) : take_payload(from, bytes);
      bytes = bytes.subspan(count);
    }
  }

  /// Takes what the peer sent for an operation before it began here.
  void adopt(peer& from, operation& op) {
    const peer::visit here = from.visit_of(op.entry.id);
    std::erase_if(from.early_grants, [&](const frame_header& grant) {
      if (!op.entry.is(grant.id(), from.rank)) return false;
      if (here.op) apply_grant(from, here, grant);
      return true;
    });
    if (from.waiting.held() == 0) return;
    std::uint64_t expected = here.op ? op.code().links[here.link].inbound : 0;
    from.waiting.offer([&](const parking::frame& frame) {
      if (!op.entry.is(frame.header.id(), from.rank)) {
        return expected > 0 || frame.header.channel != op.entry.id.channel ||
               frame.header.group != op.entry.id.group;
      }
      if (announce(from, here, frame.header) < 0) return false;
      expected -= frame.header.length();
      return true;
    });
  }

  /// Moves a receive's parked bytes to their place, as far as that is free.
  void unpark(peer& from, operation& op, int id) {
    const auto limit = [&] { return std::min(op.states[id].ready, op.states[id].moved); };
    if (op.done[id] >= limit() || from.waiting.held() == 0) return;
    const auto stream = static_cast<std::uint32_t>(op.task_at(id).stream);
    repay(from, from.waiting.offer([&](parking::frame& frame) {
      if (frame.header.id() != op.entry.id || frame.header.stream != stream) return true;
      while (frame.whole() && !frame.spent() && op.done[id] < limit()) {
        const std::span<std::byte> to = op.room(
            id, std::min<std::uint64_t>(frame.arrived - frame.taken, limit() - op.done[id]));
        std::memcpy(to.data(), frame.payload() + frame.taken, to.size());
        frame.taken += to.size();
        op.advance(id, to.size());
      }
      return frame.spent() && op.done[id] < limit();
    }));
  }

  enum class claim { absent, taken, unlike };

  /// Moves a whole stream that is parked as the one frame `wanted`.
  claim claim_parked(peer& from, const frame_header& wanted, std::byte* to) {
    claim found = claim::absent;
    repay(from, from.waiting.offer([&](parking::frame& frame) {
      if (frame.header.id() != wanted.id() || frame.header.stream != wanted.stream) return true;
      if (!frame.header.says_the_same_as(wanted)) {
        found = claim::unlike;
      } else if (frame.whole()) {
        std::memcpy(to, frame.payload(), frame.taken = frame.arrived);
        found = claim::taken;
      }
      return false;
    }));
    return found;
  }

  /// Those for calls that took the short path, and so were never adopted.
  void forget_old_grants(peer& from) const {
    std::erase_if(from.early_grants, [&](const frame_header& grant) {
      return state_.has_begun(grant.id(), from.rank);
    });
  }

  /// Drops what the peer has sent for a group, and returns whether there was any data.
  bool drop(peer& from, std::uint64_t group_id) {
    std::erase_if(from.early_grants,
                  [&](const frame_header& grant) { return grant.group == group_id; });
    bool found = false;
    repay(from, from.waiting.offer([&](parking::frame& frame) {
      found |= frame.header.group == group_id;
      if (frame.header.group == group_id && frame.whole()) frame.taken = frame.arrived;
      return true;
    }));
    return found;
  }

  void repay(peer& from, std::uint64_t credit) {
    from.owed += credit;
    if (from.owed >= from.allowance() / 4) state_.want_write(from);
  }

 private:
  std::size_t take_header(peer& from, const_bytes bytes) {
    const std::size_t count = std::min(sizeof(frame_header) - from.header_bytes, bytes.size());
    std::memcpy(reinterpret_cast<std::byte*>(&from.header) + from.header_bytes, bytes.data(),
                count);
    from.header_bytes = (from.header_bytes + count) % sizeof(frame_header);
    if (from.header_bytes == 0) begin_frame(from);
    return count;
  }

  std::size_t take_payload(peer& from, const_bytes bytes) {
    std::size_t count = std::min<std::uint64_t>(from.payload_left, bytes.size());
    if (!from.discarding) {
      const std::span<std::byte> to = room(from);
      const const_bytes part = bytes.first(std::min(to.size(), count));
      count = from.receiving ? from.receiving->combine_on_arrival(from.receiving_task, part) : 0;
      if (count == 0) std::memcpy(to.data(), part.data(), count = part.size());
    }
    filled(from, count);
    return count;
  }

  void report(const peer& from, std::size_t bytes) const {
    const group* const among = state_.group_of(from.header.group);
    if (!among || !among->observer || from.header.channel == collective_channel(own_key)) return;
    const bool early = from.visit_of(from.header.id()).op == nullptr;
    among->observer->received(among->rank_of(from.rank), bytes, early);
  }

  void begin_frame(peer& from) {
    const frame_header& header = from.header;
    const frame_kind kind = header.kind();
    from.credit += header.credit;
    if (header.credit > 0 && !from.visits.empty()) state_.want_write(from);
    if (kind == frame_kind::data || kind == frame_kind::data_on_credit) return begin_data(from);
    if (kind < frame_kind::data || kind > frame_kind::ballot)
      return violated(from, "a frame of an unknown kind");
    if (!has_proper_length(header)) return violated(from, "a frame of the wrong length");
    if (kind == frame_kind::grant || kind == frame_kind::window) return take_grant(from);
    if (kind == frame_kind::credit) return;
    from.text.resize(from.payload_left = header.length());
    if (from.payload_left == 0) messages_.read_message(from);
  }

  bool has_proper_length(const frame_header& header) const {
    switch (header.kind()) {
      case frame_kind::probe:
        return header.length() == sizeof(call_record);
      case frame_kind::notice:
        return header.length() <= message_reader::longest_notice;
      case frame_kind::ballot:
        return header.length() == ceil_div(state_.net.size(), 8);
      default:
        return header.length() == 0;
    }
  }

  void begin_data(peer& from) {
    const frame_header& header = from.header;
    const bool on_credit = header.kind() == frame_kind::data_on_credit;
    const std::uint64_t cost = on_credit ? parking::cost_of(header.length()) : 0;
    if (header.length() == 0) return violated(from, "an empty frame");
    if (on_credit && from.waiting.held() + from.owed + cost > from.allowance()) {
      return violated(from, "more than its credit");
    }
    from.payload_left = header.length();
    if (const peer::visit here = from.visit_of(header.id()); here.op) {
      operation& op = *here.op;
      const int id = op.among->disputed ? -1 : announce(from, here, header);
      if (id < 0) return discard(from, cost);
      const std::uint64_t end = op.states[id].moved;
      if (op.done[id] + header.length() == end && end <= reach(op.task_at(id), op.done)) {
        from.receiving = &op;
        from.receiving_task = id;
        return repay(from, cost);
      }
      if (!on_credit) return violated(from, "data that was not granted");
    } else if (state_.has_ended(header.group)) {
      return discard(from, cost);
    } else if (state_.has_begun(header.id(), from.rank)) {
      dispute(from, header.id());
      return discard(from, cost);
    } else if (!on_credit) {
      if (state_.group_of(header.group)) return violated(from, "data that was not granted");
      return discard(from, cost);  // its group failed too long ago to be remembered
    }
    from.parked = &from.waiting.add(header);
    if (from.pressed()) {
      from.grants_due = true;
      state_.want_write(from);
    }
  }

  void discard(peer& from, std::uint64_t cost) {
    from.discarding = true;
    repay(from, cost);
  }

  /// Returns the receive that a data frame is for, or -1 if the ranks disagree.
  int announce(peer& from, peer::visit here, const frame_header& header) {
    if (here.op && header.stream < here.op->code().links[here.link].receives.size()) {
      operation& op = *here.op;
      const int id = op.code().links[here.link].receives[header.stream];
      const std::uint64_t length = op.task_at(id).length;
      operation::task_state& stream = op.states[id];
      if (header.value == op.seal_of(id) && header.length() <= length - stream.moved) {
        stream.moved += header.length();
        if (op.task_at(id).window > 0) op.wake(id);  // its sender may now be out of grant
        return id;
      }
      // The seal of another signature is all but certain to give an absurd length.
      if (const std::uint64_t theirs = header.value - op.entry.record.signature;
          theirs >> 44U == 0) {
        state_.raise(*op.among, state_.blame(errc::mismatch, from.rank,
                                             {"sends ", theirs, " bytes where ",
                                              state_.name_of(state_.rank), " expects ", length}));
      }
    }
    dispute(from, header.id());
    return -1;
  }

  void end_frame(peer& from) {
    const bool placed = std::exchange(from.receiving, nullptr) != nullptr;
    if (std::exchange(from.discarding, false) || placed) return;
    if (std::exchange(from.parked, nullptr) == nullptr) return messages_.read_message(from);
    const auto [op, link] = from.visit_of(from.header.id());
    if (op ? op->among->disputed : state_.has_ended(from.header.group)) {
      drop(from, from.header.group);
    } else if (op) {
      // At once, because the next frame may be a granted one that has to follow this.
      const int id = op->code().links[link].receives[from.header.stream];
      op->states[id].ready = reach(op->task_at(id), op->done);
      unpark(from, *op, id);
    }
  }

  void take_grant(peer& from) {
    const frame_header& grant = from.header;
    if (const peer::visit here = from.visit_of(grant.id()); here.op)
      return apply_grant(from, here, grant);
    // It may all have gone on credit.
    if (state_.has_begun(grant.id(), from.rank) || state_.has_ended(grant.group)) return;
    for (frame_header& earlier : from.early_grants) {
      if (earlier.id() != grant.id() || earlier.stream != grant.stream) continue;
      earlier = grant;
      return;
    }
    constexpr std::size_t most_early_grants = 1U << 20U;
    if (from.early_grants.size() == most_early_grants) return violated(from, "too many grants");
    from.early_grants.push_back(grant);
  }

  /// A grant for a stream that does not exist is left for the signatures to explain.
  void apply_grant(peer& from, peer::visit here, const frame_header& grant) {
    const std::vector<int>& sends = here.op->code().links[here.link].sends;
    if (grant.stream >= sends.size()) return;
    operation::task_state& stream = here.op->states[sends[grant.stream]];
    stream.granted = grant.value;
    stream.windowed = grant.kind() == frame_kind::window;
    state_.want_write(from);
  }

  /// Only the peer knows what it called. A probe makes it compare, and tell everyone.
  void dispute(peer& from, operation_id id) {
    group& among = *state_.group_of(id.group);
    if (std::exchange(among.disputed, true)) return;
    const ledger::entry* mine = state_.entry_of(id, from.rank);
    if (mine) state_.probe(from, *mine);
    state_.suspect(
        state_.blame(errc::mismatch, from.rank,
                     {"made another call, now or earlier, where ", state_.name_of(state_.rank),
                      " called ", mine ? mine->record.describe() : "something else"}),
        among.id, std::chrono::seconds(1));
  }

  void violated(const peer& from, const char* what) {
    state_.expel(state_.blame(errc::protocol, from.rank, {"sent ", what}));
  }

  engine_state& state_;
  message_reader& messages_;
};

}  // namespace coppice::detail
