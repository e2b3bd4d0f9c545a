#pragma once

#include <coppice/detail/engine/batch.hpp>
#include <coppice/detail/engine/frame.hpp>
#include <coppice/detail/engine/ledger.hpp>
#include <coppice/detail/engine/pace_clock.hpp>
#include <coppice/detail/engine/parking.hpp>
#include <coppice/units.hpp>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace coppice::detail {

/// What a rank may send any peer ungranted before it has heard from it.
inline constexpr std::uint64_t initial_allowance = 16384;

/// All that the engine knows about one other rank. Grants and credit are not queued: flags here say
/// when they are due, so they take no memory and are never stale.
struct peer {  // NOLINT(clang-analyzer-optin.performance.Padding): members are grouped by their use
  /// An active operation's business with it.
  struct visit {
    operation* op = nullptr;
    int link = 0;
  };

  /// It has closed a group that is open here, after these collectives.
  struct departure {
    std::uint64_t group_id = 0;
    ledger::channel calls{};
  };

  /// One of the rarer frames.
  struct message {
    frame_header header{};
    call_record record{};                       // of a probe
    std::shared_ptr<const std::string> text{};  // of a notice or a ballot
  };

  peer(int number, std::pmr::memory_resource* memory) : rank(number), waiting(memory) {}

  int rank = 0;
  rate bandwidth{};
  duration leisure{0};  // for which its bytes can wait unread at no cost to speak of
  coppice::transport* carrier = nullptr;  // see transport_set::carrier_of
  bool open = false;
  bool writable = false;
  bool listed = false;  // among those to write to
  std::vector<visit> visits{};

  // Sending.
  batch outgoing{};
  std::vector<message> messages{};
  std::uint64_t credit = initial_allowance;
  pace_clock pace{};
  std::vector<frame_header> early_grants{};  // for operations that have not begun here

  // Receiving.
  frame_header header{};
  std::size_t header_bytes = 0;
  std::uint64_t payload_left = 0;
  operation* receiving = nullptr;  // the payload goes to a task of this,
  int receiving_task = 0;
  parking::frame* parked = nullptr;  // or here,
  bool discarding = false;           // or nowhere,
  std::string text{};                // or else here
  bool room_lent = false;            // the transport may be filling an operation's memory
  parking waiting;
  std::uint64_t owed = 0;  // credit to hand back
  bool grants_due = false;

  // Liveness.
  bool heard = false;  // since the watchdog last looked
  bool got_data = false;
  instant last_heard{};
  instant last_data{};
  instant asked_since = instant::max();  // of the first probe since it was heard
  bool stalled_with = false;             // one has probed the other since data last came
  bool alive_due = false;

  // Ending.
  bool said_last = false;  // our goodbye or farewell is on its way, and nothing may follow it
  bool left = false;       // it said goodbye
  bool answered = false;
  bool gone = false;
  bool partner = false;  // in a group that closed well, so it may still need what was sent
  std::string how_lost{};
  std::vector<departure> departures{};
  bool expelled = false;  // nothing more that it says is believed

  std::uint64_t allowance() const { return waiting.capacity(); }

  visit visit_of(operation_id id) const {
    for (const visit& each : visits) {
      if (each.op->entry.id == id) return each;
    }
    return {};
  }

  const departure* departure_from(const group& among) const {
    for (const departure& each : departures) {
      if (each.group_id == among.id) return &each;
    }
    return nullptr;
  }

  /// Its credit may be stuck here, so even short streams need grants.
  bool pressed() const { return waiting.held() >= allowance() / 2; }
};

}  // namespace coppice::detail
