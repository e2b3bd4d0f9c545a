#pragma once

#include <coppice/core/list.hpp>
#include <coppice/core/units.hpp>
#include <coppice/runtime/detail/batch.hpp>
#include <coppice/runtime/detail/frame.hpp>
#include <coppice/runtime/detail/ledger.hpp>
#include <coppice/runtime/detail/parking.hpp>

#include <optional>

namespace coppice::detail {

/// What a rank may send any peer ungranted before it has heard from it.
inline constexpr std::uint64_t initial_allowance = 16384;

/// All that the engine knows about one other rank. Control frames are not queued: flags here say
/// which are due, so they take no memory and are never stale.
struct peer {
  int rank = 0;
  rate bandwidth{};
  coppice::transport* carrier = nullptr;  // see transport::carrier_of
  bool open = false;
  bool writable = false;
  bool listed = false;  // among those to write to

  // Sending.
  batch outgoing{};
  std::uint64_t credit = initial_allowance;
  list<frame_header> early_grants{};  // for operations that have not begun here

  // Receiving.
  frame_header header{};
  std::size_t header_bytes = 0;
  std::uint64_t payload_left = 0;
  operation* receiving = nullptr;  // the payload goes to a task of this,
  int receiving_task = 0;
  parking::frame* parked = nullptr;  // or here, or else to `probed`
  call_record probed{};
  parking waiting{};
  std::uint64_t owed = 0;  // credit to hand back
  bool grants_due = false;
  bool disputed = false;  // nothing more that it says is believed

  // Liveness.
  bool heard = false;  // since the watchdog last looked
  bool got_data = false;
  instant last_heard{};
  instant last_data{};
  instant last_asked{};
  bool stalled_with = false;  // one has probed the other since data last came
  bool alive_due = false;
  std::optional<ledger::entry> probe_due{};

  // Ending.
  bool said_last = false;  // our goodbye or farewell is on its way, and nothing may follow it
  bool left = false;       // it said goodbye
  bool answered = false;
  bool gone = false;
  ledger::channel its_calls{};

  [[gnu::always_inline]] std::uint64_t allowance() const { return waiting.capacity(); }

  /// Its credit may be stuck here, so even short streams need grants.
  bool pressed() const { return waiting.held() >= allowance() / 2; }
};

}  // namespace coppice::detail
