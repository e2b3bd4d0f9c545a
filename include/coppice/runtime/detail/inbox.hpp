// Reads frames, and puts their payload where it belongs.
#pragma once

#include <coppice/runtime/detail/engine_state.hpp>

#include <algorithm>
#include <cstring>
#include <span>

namespace coppice::detail {

class inbox {
 public:
  explicit inbox(engine_state& state) : state_(state) {}

  static std::span<std::byte> room(peer& from) {
    if (from.payload_left == 0 || from.disputed) return {};
    if (from.receiving) return from.receiving->room(from.receiving_task, from.payload_left);
    if (from.parked) return {from.parked->payload() + from.parked->arrived, from.payload_left};
    return std::as_writable_bytes(std::span(&from.probed, 1)).last(from.payload_left);
  }

  void filled(peer& from, std::size_t bytes) {
    from.heard = true;
    from.payload_left -= bytes;
    if (from.receiving) from.receiving->advance(from.receiving_task, bytes);
    if (from.parked) from.parked->arrived += bytes;
    if (from.receiving || from.parked) {
      from.got_data = true;
      if (state_.observer && from.header.channel != collective_channel(own_key)) {
        const bool early = state_.find(from.header.id(), from.rank) == nullptr;
        state_.observer->received(from.rank, bytes, early);
      }
      state_.note_progress();
    }
    if (from.payload_left == 0) end_frame(from);
  }

  void received(peer& from, const_bytes bytes) {
    from.heard = true;
    while (!bytes.empty() && !from.disputed) {
      const bool in_header = from.payload_left == 0;
      const std::span<std::byte> to =
          in_header ? std::as_writable_bytes(std::span(&from.header, 1)).subspan(from.header_bytes)
                    : room(from);
      const const_bytes part = bytes.first(std::min(to.size(), bytes.size()));
      std::size_t count =
          from.receiving ? from.receiving->combine_on_arrival(from.receiving_task, part) : 0;
      if (count == 0) std::memcpy(to.data(), part.data(), count = part.size());
      bytes = bytes.subspan(count);
      if (!in_header) {
        filled(from, count);
        continue;
      }
      from.header_bytes += count;
      if (from.header_bytes == sizeof(frame_header)) {
        from.header_bytes = 0;
        begin_frame(from);
      }
    }
  }

  /// Takes what the peer sent for an operation before it began here.
  void adopt(peer& from, operation& op) {
    from.early_grants.remove_if([&](const frame_header& grant) {
      if (state_.find(grant.id(), from.rank) != &op) return false;
      apply_grant(from, op, grant);
      return true;
    });
    if (from.waiting.held() == 0) return;
    const int link = op.code().link_to(from.rank);
    std::uint64_t expected = link < 0 ? 0 : op.code().links[link].inbound;
    from.waiting.offer([&](const parking::frame& frame) {
      if (state_.find(frame.header.id(), from.rank) != &op) {
        return expected > 0 || frame.header.channel != op.entry.id.channel;
      }
      if (announce(from, op, frame.header) < 0) return false;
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

  /// Fails if the operation needs more from a peer that has said goodbye, or more to reach it.
  void check_not_needed(const peer& absent, const operation& op) {
    const int link = op.code().link_to(absent.rank);
    if (link < 0) return;
    for (int id = 0; id < std::ssize(op.done); ++id) {
      if (op.task_at(id).link != link || op.states[id].moved == op.task_at(id).length) continue;
      return state_.raise(state_.blame(errc::peer_failed, absent.rank,
                                       {"closed its communicator without making this call"}));
    }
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
    from.early_grants.remove_if(
        [&](const frame_header& grant) { return state_.calls.has_begun(grant.id(), from.rank); });
  }

  [[gnu::always_inline]] void repay(peer& from, std::uint64_t credit) {
    from.owed += credit;
    if (from.owed >= from.allowance() / 4) state_.want_write(from);
  }

 private:
  void begin_frame(peer& from) {
    const frame_header& header = from.header;
    const frame_kind kind = header.kind();
    from.credit += header.credit;
    if (header.credit > 0 && !state_.active.empty()) state_.want_write(from);
    if (kind == frame_kind::data || kind == frame_kind::data_on_credit) return begin_data(from);
    if (header.length() != (kind == frame_kind::probe ? sizeof(call_record) : 0)) {
      return violated(from, "a frame of the wrong length");
    }
    from.payload_left = header.length();
    switch (kind) {
      case frame_kind::grant:
      case frame_kind::window:
        return take_grant(from);
      case frame_kind::alive:
        return learn_epoch(header.value);
      case frame_kind::goodbye:
        return take_goodbye(from);
      case frame_kind::farewell:
        from.answered = true;
        return;
      case frame_kind::credit:
      case frame_kind::probe:
        return;
      default:
        return violated(from, "a frame of an unknown kind");
    }
  }

  void begin_data(peer& from) {
    const frame_header& header = from.header;
    const bool on_credit = header.kind() == frame_kind::data_on_credit;
    const std::uint64_t cost = parking::cost_of(header.length());
    if (header.length() == 0) return violated(from, "an empty frame");
    if (on_credit && from.waiting.held() + from.owed + cost > from.allowance()) {
      return violated(from, "more than its credit");
    }
    if (operation* op = state_.find(header.id(), from.rank)) {
      const int id = announce(from, *op, header);
      if (id < 0) return;
      const std::uint64_t end = op->states[id].moved;
      if (op->done[id] + header.length() == end && end <= reach(op->task_at(id), op->done)) {
        from.receiving = op;
        from.receiving_task = id;
        from.payload_left = header.length();
        return repay(from, on_credit ? cost : 0);
      }
    } else if (state_.calls.has_begun(header.id(), from.rank)) {
      return dispute(from, header.id());
    }
    if (!on_credit) return violated(from, "data that was not granted");
    from.parked = &from.waiting.add(header);
    from.payload_left = header.length();
    if (from.pressed()) {
      from.grants_due = true;
      state_.want_write(from);
    }
  }

  /// Returns the receive that a data frame is for, or -1 if the ranks disagree.
  int announce(peer& from, operation& op, const frame_header& header) {
    const int link = op.code().link_to(from.rank);
    if (header.value == op.entry.record.signature && link >= 0 &&
        header.stream < op.code().links[link].receives.size()) {
      const int id = op.code().links[link].receives[header.stream];
      operation::task_state& stream = op.states[id];
      if (header.length() <= op.task_at(id).length - stream.moved) {
        stream.moved += header.length();
        if (op.task_at(id).window > 0) op.wake(id);  // its sender may now be out of grant
        return id;
      }
    }
    dispute(from, header.id());
    return -1;
  }

  void end_frame(peer& from) {
    from.receiving = nullptr;
    if (from.header.kind() == frame_kind::probe) return take_probe(from);
    if (std::exchange(from.parked, nullptr) == nullptr || from.disputed) return;
    if (operation* op = state_.find(from.header.id(), from.rank)) {
      // At once, because the next frame may be a granted one that has to follow this.
      const int id = op->code().links[op->code().link_to(from.rank)].receives[from.header.stream];
      op->states[id].ready = reach(op->task_at(id), op->done);
      unpark(from, *op, id);
    }
  }

  void take_grant(peer& from) {
    const frame_header& grant = from.header;
    if (operation* op = state_.find(grant.id(), from.rank)) return apply_grant(from, *op, grant);
    if (state_.calls.has_begun(grant.id(), from.rank)) return;  // it all went on credit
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
  void apply_grant(peer& from, operation& op, const frame_header& grant) {
    const int link = op.code().link_to(from.rank);
    if (link < 0 || grant.stream >= op.code().links[link].sends.size()) return;
    operation::task_state& stream = op.states[op.code().links[link].sends[grant.stream]];
    stream.granted = grant.value;
    stream.windowed = grant.kind() == frame_kind::window;
    state_.want_write(from);
  }

  void take_probe(peer& from) {
    const ledger::entry* mine = state_.calls.find(from.header.id(), from.rank);
    if (mine && mine->record.signature != from.probed.signature) {
      const bool earlier = mine->record.same_call_as(from.probed);
      return state_.raise(state_.blame(
          errc::mismatch, from.rank,
          {"called ", from.probed.describe(), " where ", state_.name_of(state_.rank), " called ",
           mine->record.describe(), earlier ? ", after calls that differed" : ""}));
    }
    learn_epoch(from.header.value);
    if (std::exchange(state_.moved_since_epoch, false) || state_.active.empty()) ++state_.epoch;
    from.stalled_with = from.alive_due = true;
    state_.want_write(from);
  }

  /// News of progress spreads at once among stalled ranks, however long their chain.
  void learn_epoch(std::uint64_t epoch) {
    if (epoch <= state_.epoch) return;
    state_.epoch = epoch;
    state_.moved = true;
    for (peer* other : state_.peers) {
      if (!other->stalled_with) continue;
      other->alive_due = true;
      state_.want_write(*other);
    }
  }

  void take_goodbye(peer& from) {
    from.left = true;
    from.its_calls = {from.header.sequence, from.header.value};
    for (const operation* op : state_.active) check_not_needed(from, *op);
    state_.want_write(from);
  }

  /// Only the peer knows what it called. A probe makes it compare, and tell everyone.
  void dispute(peer& from, operation_id id) {
    from.disputed = true;
    const ledger::entry* mine = state_.calls.find(id, from.rank);
    if (mine) from.probe_due = *mine;
    state_.want_write(from);
    state_.suspected.reset();
    state_.suspect(
        state_.blame(errc::mismatch, from.rank,
                     {"made another call, now or earlier, where ", state_.name_of(state_.rank),
                      " called ", mine ? mine->record.describe() : "something else"}),
        std::chrono::seconds(1));
  }

  void violated(peer& from, const char* what) {
    from.disputed = true;
    state_.raise(state_.blame(errc::protocol, from.rank, {"sent ", what}));
  }

  engine_state& state_;
};

}  // namespace coppice::detail
