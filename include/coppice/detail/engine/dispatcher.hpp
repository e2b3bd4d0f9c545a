// Owns the engine's parts. It hands each event of the transports, and each of the rarer frames, to
// the part that it concerns.
#pragma once

#include <coppice/detail/engine/agreement.hpp>
#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/departures.hpp>
#include <coppice/detail/engine/failure_detector.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/loans.hpp>
#include <coppice/detail/engine/matcher.hpp>
#include <coppice/detail/engine/notices.hpp>
#include <coppice/detail/engine/operation_table.hpp>
#include <coppice/detail/engine/peer_table.hpp>
#include <coppice/detail/engine/receiver.hpp>
#include <coppice/detail/engine/sender.hpp>
#include <coppice/detail/engine/short_path.hpp>
#include <coppice/detail/engine/steerer.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <chrono>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace coppice::detail {

class dispatcher : public engine_events, control_handler, match_handler {
 protected:
  dispatcher(int rank, network net, const engine_settings& settings, transport_set& pipes)
      : context_(rank, std::move(net), settings), pipes_(pipes) {}

  engine_context context_;
  transport_set& pipes_;
  operation_table operations_{context_};
  peer_table peers_{context_, pipes_};
  group_table groups_{context_, peers_};
  sender sender_{context_, peers_, pipes_, *this};
  matcher matcher_{context_, peers_, groups_, operations_, *this};
  receiver receiver_{context_, peers_, groups_, sender_, matcher_, *this};
  failure_detector detector_{context_, peers_, groups_, operations_, matcher_, pipes_};
  notices notices_{context_, peers_, pipes_};
  loans loans_{context_, pipes_};
  departures departures_{context_, peers_, groups_, receiver_};
  agreement agreement_{context_, peers_, groups_, departures_, detector_};
  waiting_policy idling_{context_.settings.when_idle, context_.net.size()};
  short_path short_path_{context_, peers_,   groups_, operations_, receiver_,
                         sender_,  matcher_, pipes_,  idling_};
  steerer steerer_{context_, peers_, groups_, pipes_, *this};

 private:
  void read_message(peer& from) override {
    switch (from.in.header.kind()) {
      case frame_kind::probe:
        came_late(from);
        return detector_.take_probe(from);
      case frame_kind::alive:
        return detector_.take_answer(from);
      case frame_kind::notice:
        return notified(from.in.text);
      case frame_kind::ballot:
        detector_.take_ballot(from);
        return agreement_.take_ballot(from);
      case frame_kind::steered:
        return steerer_.take_message(from);
      case frame_kind::leave:
        return departures_.take_leave(from);
      case frame_kind::goodbye:
        return departures_.take_goodbye(from);
      default:
        return parted(from.rank);
    }
  }

  void came_late(peer& from) override { departures_.turn_away(from, from.in.header.group); }
  void dispute(peer& from, operation_id id) override { detector_.dispute(from, id); }

  void writable(int rank) override {
    peer& other = peers_.at(rank);
    if (other.is_lost()) return;
    if (other.pipe == pipe_state::unopened) ++other.in.reads;
    other.carrier = pipes_.carrier_of(rank);
    other.mapping = other.carrier ? other.carrier->mapping_of(rank) : nullptr;
    loans_.returned(other, true);
    sender_.written(other);
    peers_.want_write(other);
  }

  std::span<std::byte> room(int rank) override {
    peer& from = peers_.at(rank);
    from.in.room_lent = from.in.target == inbound::sink::task;
    return receiver::room(from);
  }

  peer& took_room(int rank) {
    peer& from = peers_.at(rank);
    if (std::exchange(from.in.room_lent, false)) loans_.returned(from, false);
    return from;
  }

  void filled(int rank, std::size_t bytes) override { receiver_.filled(took_room(rank), bytes); }

  const_bytes buffer_around(int rank, const_bytes part) override {
    const peer& other = peers_.at(rank);
    if (other.in.target == inbound::sink::task) part = other.in.op->run_around(other.in.task, part);
    for (const batch::cargo& each : other.out.frames.cargoes()) {
      if (each.op) part = each.op->run_around(each.task, part);
    }
    return part;
  }

  /// A peer reduces straight out of a copy. One that shares a processor may be long in coming.
  bool may_lend(int rank) override {
    const std::span cargoes = peers_.at(rank).out.frames.cargoes();
    return !cargoes.empty() && std::ranges::all_of(cargoes, [&](const batch::cargo& each) {
      return each.op != nullptr && !each.op->reduces() &&
             (idling_.has_own_processor() || sender::waits_in_any_case(*each.op, each.task));
    });
  }

  /// Frames for the collective after the one that the program is in, which needs nothing more of
  /// that peer. Not for long, since a probe or a notice may be behind them.
  bool may_postpone(int rank, const_bytes next) override {
    const peer& from = peers_.at(rank);
    if (!from.is_between_frames() || next.size() < sizeof(frame_header)) return false;
    operation_id before = frame_header::from(next.data()).id();
    --before.sequence;
    if (is_message(before.channel)) return false;
    if (operations_.empty()) return short_path_.awaits_only_others(before, from);
    const operation& op = *operations_.all().front();
    if (operations_.all().size() > 1 || op.entry.id != before || !op.blocking) return false;
    const operation_link mine = from.business(before);
    return context_.now - op.started < std::chrono::milliseconds(10) &&
           (mine.op == nullptr || !op.needs(mine.link));
  }

  /// The rest of the room stays lent.
  bool filling(int rank, std::size_t bytes) override {
    receiver_.filled(peers_.at(rank), bytes);
    return true;
  }

  [[gnu::flatten]] void received(int rank, const_bytes bytes) override {
    peer& from = took_room(rank);
    if (from.pipe == pipe_state::unopened) from.pipe = pipe_state::busy;
    from.only_asked = false;
    if (!short_path_.catch_frames(from, bytes)) receiver_.received(from, bytes);
  }

  void holding(int rank, std::size_t bytes) override { receiver_.report_holding(rank, bytes); }
  void previewed(int rank, const_bytes bytes) override { steerer_.preview(peers_.at(rank), bytes); }

  void vouched_for(int rank) override {
    ++peers_.at(rank).in.reads;
    agreement_.note_alive(rank);
  }

  void parted(int rank) override {
    peer& other = peers_.at(rank);
    if (other.goodbye == parting::said) other.goodbye = parting::answered;
  }

  /// A rank that was only to be asked something may have closed long ago.
  void lost(int rank, std::string_view how) override {
    peer& other = peers_.at(rank);
    const pipe_state before = std::exchange(other.pipe, pipe_state::lost);
    if (before == pipe_state::lost) return;
    other.how_lost = how;
    other.note_absence(context_.now);
    const bool in_order = (other.has_left() && other.out.frames.cargoes().empty()) ||
                          other.goodbye == parting::answered;
    other.only_asked |= before == pipe_state::unopened;
    const bool needed = !other.only_asked || !other.operations.empty() || other.awaited > 0;
    if (!in_order && needed && !other.is_expelled()) groups_.suspect_loss(other);
  }

  void notified(std::string_view message) override {
    std::optional<notices::notice> news = notices_.read(message);
    if (!news) return;
    fault& what = news->what;
    if (what.is_silence()) return agreement_.take_accusation(std::move(*news));
    if (groups_.casualty(news->sender)) return;
    if (!what.fatal && what.code != errc::mismatch) departures_.has_failed_elsewhere(news->among);
    what.fatal ? groups_.expel(std::move(what)) : groups_.raise(news->among, std::move(what));
  }

  void broken(std::string_view cause) override {
    groups_.expel(context_.blame(errc::system, context_.rank, {cause}));
  }
};

}  // namespace coppice::detail
