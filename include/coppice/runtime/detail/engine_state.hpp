// What the engine's parts share.
#pragma once

#include <coppice/core/error.hpp>
#include <coppice/core/list.hpp>
#include <coppice/network/network.hpp>
#include <coppice/runtime/detail/ledger.hpp>
#include <coppice/runtime/detail/observer.hpp>
#include <coppice/runtime/detail/operation.hpp>
#include <coppice/runtime/detail/peer.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

namespace coppice::detail {

inline constexpr duration default_timeout = std::chrono::minutes(5);

struct engine_settings {
  duration timeout = default_timeout;  // `forever` for none
  bool pacing = true;
  std::uint64_t allowance_pool = 16U << 20U;  // for all peers, beyond their initial allowances
  duration spin{0};                           // how long a wait polls before it sleeps
};

/// Why a communicator ended.
struct fault {
  errc code = errc::peer_failed;
  int rank = -1;
  std::string cause{};
  bool second_hand = false;
};

struct engine_state {
  /// A fault that is held back for a moment, in case a better explanation is on its way.
  struct suspicion {
    fault what;
    duration grace{0};
    std::optional<instant> until{};
  };

  engine_state(int me, network job, const engine_settings& chosen)
      : rank(me),
        net(std::move(job)),
        settings(chosen),
        pool_(chosen.allowance_pool),
        by_rank_(net.size()) {}

  int rank;
  network net;
  engine_settings settings;
  instant now{};
  ledger calls;
  list<peer*> peers;  // those met so far
  list<peer*> to_write;
  list<operation*> active;
  std::optional<fault> failure;
  std::optional<suspicion> suspected;
  traffic_observer* observer = nullptr;
  bool closing = false;

  // Progress anywhere in the job shows as a rising epoch, so a deadlock shows as a steady one.
  std::uint64_t epoch = 0;
  bool moved_since_epoch = false;
  bool moved = false;  // since the watchdog last looked

  [[gnu::always_inline]] peer& peer_at(int other) {
    return by_rank_[other] ? *by_rank_[other] : meet(other);
  }

  void want_write(peer& to) {
    if (!std::exchange(to.listed, true)) to_write.push_back(&to);
  }

  [[gnu::always_inline]] void note_progress() { moved = moved_since_epoch = true; }

  operation* find(operation_id id, int other) const {
    for (operation* op : active) {
      if (op->entry.id == id && op->entry.peer == ledger::key_of(id.channel, other).second)
        return op;
    }
    return nullptr;
  }

  std::string name_of(int other) const {
    return concat({"rank ", other, " (host ", net.host_of(other), ")"});
  }

  fault blame(errc code, int other, std::initializer_list<text_piece> deed) const {
    return {code, other, concat({name_of(other), " ", concat(deed)})};
  }

  void raise(fault what) {
    if (!failure) failure = std::move(what);
  }

  void suspect(fault what, duration grace) {
    if (!suspected) suspected = suspicion{std::move(what), grace};
  }

  void use_network(const network& job) {
    net = job;
    for (peer* known : peers) fit_to_route(*known);
  }

 private:
  peer& meet(int other) {
    peer& met = *(by_rank_[other] = std::make_unique<peer>());
    met.rank = other;
    met.waiting.set_capacity(initial_allowance);
    fit_to_route(met);
    peers.push_back(&met);
    to_write.reserve(2 * peers.capacity());
    return met;
  }

  /// An allowance covers what is in flight until the first grant arrives. It never shrinks.
  void fit_to_route(peer& other) {
    constexpr std::uint64_t usual = 262144;
    const bool routed = net.reaches(other.rank, rank);
    const duration round_trip = routed ? 2 * net.latency(other.rank, rank) : duration{0};
    const std::uint64_t sites = topology_of(net).places().front().children.size();
    const std::uint64_t in_flight = std::min(bytes_in(round_trip, net.bandwidth(other.rank, rank)),
                                             settings.allowance_pool / sites);
    other.bandwidth = net.reaches(rank, other.rank) ? net.bandwidth(rank, other.rank) : rate{};
    const std::uint64_t wanted = initial_allowance + std::max(usual, in_flight);
    if (wanted <= other.allowance() || other.waiting.held() > 0) return;
    const std::uint64_t extra = std::min(wanted - other.allowance(), pool_ / 2) / 8 * 8;
    pool_ -= extra;
    other.waiting.set_capacity(other.allowance() + extra);
    other.owed += extra;
  }

  std::uint64_t pool_;
  list<std::unique_ptr<peer>> by_rank_;
};

}  // namespace coppice::detail
