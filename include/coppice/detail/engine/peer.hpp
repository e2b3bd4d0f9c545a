// All that the engine knows about one other rank. Each part of it has one writer.
#pragma once

#include <coppice/detail/engine/batch.hpp>
#include <coppice/detail/engine/frame.hpp>
#include <coppice/detail/engine/operation.hpp>
#include <coppice/detail/engine/pace_clock.hpp>
#include <coppice/detail/engine/unexpected_queue.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

/// What a rank may send any peer ungranted before it has heard from it.
inline constexpr std::uint64_t initial_allowance = 16384;

/// What it may send beyond that once it has, unless the route holds more.
inline constexpr std::uint64_t usual_allowance = 262144;

/// unopened → writable ⇄ busy, and from any of them to lost. A pipe may be busy from the start, if
/// the peer's bytes come before this end can write.
enum class pipe_state : std::uint8_t { unopened, writable, busy, lost };

/// member → left, when it says goodbye; and from either to expelled, after which nothing that it
/// says is believed.
enum class presence : std::uint8_t { member, left, expelled };

/// Of this rank's goodbye or farewell, which nothing may follow.
enum class parting : std::uint8_t { not_yet, said, answered };

/// One of the rarer frames.
struct control_message {
  frame_header header{};
  call_record record{};                       // of a probe
  std::shared_ptr<const std::string> text{};  // of a notice, a ballot or a steered call
};

/// A chunk of a steered call. One with no text is the last frame of that call on its link.
struct queued_chunk {
  operation_link from{};
  frame_header header{};
  std::shared_ptr<const std::string> text{};
};

/// The sender's. Grants and credit are not queued as frames, so they are never stale.
struct outbound {
  using by_urgency = std::pmr::map<std::pair<std::uint64_t, std::uint64_t>, operation_link>;
  using by_age = std::pmr::map<std::uint64_t, operation_link>;

  explicit outbound(std::pmr::memory_resource* nodes)
      : granted(nodes),
        on_credit(nodes),
        envelopes(nodes),
        grants_due(nodes),
        grants_deferred(nodes),
        early_grants(nodes),
        chunks(nodes) {}

  batch frames{};
  std::uint64_t credit = initial_allowance;
  pace_clock pace{};
  by_urgency granted;      // operations that may have bytes to send within a grant,
  by_urgency on_credit;    // or beyond one
  by_age envelopes;        // sends of which the peer has yet to hear
  by_age grants_due;       // operations that have room to tell of
  by_age grants_deferred;  // and those that need to only if the peer runs short of credit
  std::pmr::map<stream_id, frame_header> early_grants;     // for operations not yet begun here
  std::pmr::multimap<std::uint64_t, queued_chunk> chunks;  // the oldest operation's first
};

/// The receiver's.
struct inbound {
  enum class sink : std::uint8_t { text, task, unexpected, nowhere };

  inbound(std::pmr::memory_resource* memory, std::pmr::memory_resource* nodes)
      : unexpected(memory, nodes) {}

  frame_header header{};
  std::size_t header_bytes = 0;
  std::uint64_t payload_left = 0;
  sink target = sink::text;  // of the payload
  operation* op = nullptr;
  int task = 0;
  unexpected_queue::frame* held = nullptr;
  std::string text{};
  bool room_lent = false;  // the transport may be filling an operation's memory

  unexpected_queue unexpected;
  std::uint64_t owed = 0;   // credit to hand back
  std::uint64_t reads = 0;  // these two only grow
  std::uint64_t data_reads = 0;

  std::uint64_t allowance() const { return unexpected.capacity(); }

  /// The peer's credit may be stuck here, so even short streams need grants.
  bool pressed() const { return unexpected.held() >= allowance() / 2; }
};

/// The failure detector's.
struct liveness {
  std::uint64_t reads = 0;  // when it last looked
  std::uint64_t data_reads = 0;
  instant last_heard{};
  instant last_reassured{};
  instant awaited_since{};
  instant last_probed{};
  instant asked_since = instant::max();  // of the first probe since it was heard
  operation_id next_probed{};
  bool stalled_with = false;  // one has probed the other since data last came
};

struct peer {  // NOLINT(clang-analyzer-optin.performance.Padding): members are grouped by their use
  peer(int number, std::pmr::memory_resource* memory, std::pmr::memory_resource* nodes)
      : rank(number), operations(nodes), out(nodes), in(memory, nodes) {}

  const int rank;
  rate bandwidth{};
  bool is_near = false;                   // it is another rank of this host
  duration read_slack{0};                 // for which its bytes can wait unread at little cost
  coppice::transport* carrier = nullptr;  // see transport_set::carrier_of
  mapped_pipe* mapping = nullptr;         // the carrier's

  pipe_state pipe = pipe_state::unopened;
  presence standing = presence::member;
  parting goodbye = parting::not_yet;
  bool partner = false;     // in a group that closed well, so it may still need what was sent
  bool only_asked = false;  // its pipe was opened to see if it is there, and nothing has come
  std::string how_lost{};
  instant absent_since = instant::max();  // when it stopped being present

  std::pmr::map<operation_id, operation_link> operations;  // that have business with it
  std::size_t awaited = 0;  // those of them with some left, and posted receives
  std::vector<control_message> messages{};
  bool listed = false;  // among those to write to

  outbound out;
  inbound in;
  liveness watch{};

  bool is_open() const { return pipe == pipe_state::writable || pipe == pipe_state::busy; }
  bool is_lost() const { return pipe == pipe_state::lost; }
  bool is_expelled() const { return standing == presence::expelled; }
  bool has_left() const { return standing == presence::left; }

  /// Whether it can still take part in a call.
  bool is_present() const { return standing == presence::member && !is_lost(); }

  void note_absence(instant now) { absent_since = std::min(absent_since, now); }

  bool is_between_frames() const {
    return in.header_bytes == 0 && in.payload_left == 0 && !is_expelled();
  }

  bool takes_long_pieces() const { return carrier != nullptr && carrier->longest_piece() > 0; }
  bool takes_frames() const { return !is_lost() && goodbye == parting::not_yet; }

  operation_link business(operation_id id) const {
    const auto found = operations.find(id);
    return found == operations.end() ? operation_link{} : found->second;
  }
};

}  // namespace coppice::detail
