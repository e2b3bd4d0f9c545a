// What the engine's parts share.
#pragma once

#include <coppice/detail/engine/group.hpp>
#include <coppice/detail/engine/operation.hpp>
#include <coppice/detail/engine/peer.hpp>
#include <coppice/error.hpp>
#include <coppice/log.hpp>
#include <coppice/network/network.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

inline constexpr duration default_timeout = std::chrono::minutes(5);

struct engine_settings {
  duration timeout = default_timeout;  // `forever` for none
  bool pacing = true;
  std::uint64_t allowance_pool = 16U << 20U;  // for all peers, beyond their initial allowances
  duration spin{0};                           // how long a wait polls before it sleeps
  std::pmr::memory_resource* memory = nullptr;
  log_sink log{};
  std::vector<int> launch_ranks{};  // if the job started without some
};

struct engine_state {
  /// A fault that is held back for a moment, in case a better explanation is on its way.
  struct suspicion {
    fault what{};
    std::uint64_t among = 0;  // unless it is fatal
    duration grace{0};
    std::optional<instant> until{};
  };

  /// What comes late for a group that has ended here is known as such, and dropped.
  static constexpr std::size_t most_remembered = 1024;

  engine_state(int me, network job, engine_settings chosen)
      : rank(me),
        net(std::move(job)),
        settings(std::move(chosen)),
        pool_(settings.allowance_pool),
        by_rank_(net.size()) {}

  int rank;
  network net;
  engine_settings settings;
  instant now{};
  std::vector<peer*> peers;  // those met so far
  std::vector<peer*> to_write;
  std::vector<operation*> active;
  std::map<std::uint64_t, std::unique_ptr<group>> groups;
  std::map<int, fault> casualties;  // by rank. This one is among them once it cannot go on
  std::vector<suspicion> suspected;
  bool unsettled = false;  // a failure is yet to be acted on
  bool closing = false;
  int observers = 0;

  // Progress anywhere in the job shows as a rising epoch, so a deadlock shows as a steady one.
  std::uint64_t epoch = 0;
  bool moved_since_epoch = false;
  bool moved = false;   // since the watchdog last looked
  bool blocked = true;  // the program can make no other call until an active one ends

  peer& peer_at(int other) { return by_rank_[other] ? *by_rank_[other] : meet(other); }

  /// Null if it has not been met.
  peer* known(int other) const { return by_rank_[other].get(); }

  void want_write(peer& to) {
    if (!std::exchange(to.listed, true)) to_write.push_back(&to);
  }

  void post(peer& to, peer::message next) {
    if (to.gone || to.expelled || to.said_last) return;
    to.messages.push_back(std::move(next));
    want_write(to);
  }

  void probe(peer& to, const ledger::entry& about) {
    post(to, {frame_header::of(frame_kind::probe, about.id, epoch, 0, sizeof(call_record)),
              about.record});
  }

  void note_progress() { moved = moved_since_epoch = true; }

  group* group_of(std::uint64_t id) const {
    const auto found = groups.find(id);
    return found == groups.end() ? nullptr : found->second.get();
  }

  /// Whether no call of that group will take any more data.
  bool has_ended(std::uint64_t id) const {
    const group* const among = group_of(id);
    return among ? among->failure || among->disputed : ended_.contains(id);
  }

  bool has_begun(operation_id id, int other) const {
    const group* const among = group_of(id.group);
    return among != nullptr && among->calls.has_begun(id, other);
  }

  /// The call that a frame from `other` names, if it is running or was among the last few.
  const ledger::entry* entry_of(operation_id id, int other) const {
    if (const operation* op = running(id, other)) return &op->entry;
    const group* const among = group_of(id.group);
    return among ? among->calls.find(id, other) : nullptr;
  }

  operation* running(operation_id id, int other) const {
    for (operation* op : active) {
      if (op->entry.is(id, other)) return op;
    }
    return nullptr;
  }

  int launch_rank(int other) const {
    return settings.launch_ranks.empty() || other < 0 ? other : settings.launch_ranks[other];
  }

  std::string name_of(int other) const {
    return concat({"rank ", launch_rank(other), " (host ", net.host_of(other), ")"});
  }

  std::string names_of(std::span<const int> ranks) const {
    constexpr std::size_t most_named = 16;
    std::string names;
    for (const int other : ranks.first(std::min(ranks.size(), most_named))) {
      names += concat({names.empty() ? "" : ", ", name_of(other)});
    }
    if (ranks.size() > most_named) names += concat({" and ", ranks.size() - most_named, " more"});
    return names;
  }

  fault blame(errc code, int other, std::initializer_list<text_piece> deed) const {
    return {code, other, concat({name_of(other), " ", concat(deed)})};
  }

  void log(log_level level, std::initializer_list<text_piece> line) const {
    try {
      if (settings.log) settings.log(level, concat(line));
    } catch (...) {  // NOLINT(bugprone-empty-catch): a line is not worth a half-handled failure
    }
  }

  /// Ends one group.
  void raise(group& among, fault what) {
    if (among.failure) return;
    log(log_level::error,
        {"a communicator of ", among.members.size(), " ranks ended: ", what.cause});
    among.failure = std::move(what);
    unsettled = true;
  }

  /// The same, for a group that may not have begun here yet.
  void raise(std::uint64_t id, fault what) {
    if (group* const among = group_of(id)) return raise(*among, std::move(what));
    remember(id, std::move(what));
  }

  /// Gives up on the rank at fault for good, and ends every group that has it.
  void expel(fault what) {
    what.fatal = true;
    if (!casualties.emplace(what.rank, what).second) return;
    if (what.rank != rank) peer_at(what.rank).expelled = true;
    for (const auto& [id, among] : groups) {
      if (among->rank_of(what.rank) >= 0) raise(*among, what);
    }
  }

  void suspect(fault what, std::uint64_t among, duration grace) {
    for (const suspicion& earlier : suspected) {
      if (earlier.among == among && earlier.what.rank == what.rank &&
          earlier.what.code == what.code)
        return;
    }
    suspected.push_back({std::move(what), among, grace});
  }

  /// A rank that fails because of another says so first, but perhaps by another path.
  void suspect_loss(const peer& other) {
    fault what = blame(errc::peer_failed, other.rank, {other.how_lost});
    what.fatal = true;
    suspect(std::move(what), 0, std::chrono::milliseconds(50));
  }

  void remember(std::uint64_t id, std::optional<fault> why) {
    if (!ended_.emplace(id, std::move(why)).second) return;
    if (by_age_.size() < most_remembered) return void(by_age_.emplace_back(id));
    ended_.erase(std::exchange(by_age_[remembered_++ % most_remembered], id));
  }

  /// What a group that is only now made here has already failed of.
  const fault* earlier_failure(const group& among) const {
    if (const auto found = ended_.find(among.id); found != ended_.end() && found->second) {
      return &*found->second;  // NOLINT(bugprone-unchecked-optional-access)
    }
    for (const auto& [other, what] : casualties) {
      if (among.rank_of(other) >= 0) return &what;
    }
    return nullptr;
  }

  void use_network(const network& job) {
    net = job;
    for (peer* met : peers) fit_to_route(*met);
  }

 private:
  peer& meet(int other) {
    auto made = std::make_unique<peer>(other, settings.memory);
    made->waiting.set_capacity(initial_allowance);
    made->messages.reserve(8);
    made->departures.reserve(2);
    made->how_lost.reserve(64);
    made->text.reserve(sizeof(call_record));
    fit_to_route(*made);
    peers.push_back(made.get());
    to_write.reserve(2 * peers.capacity());
    return *(by_rank_[other] = std::move(made));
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
    other.leisure =
        routed ? std::min({round_trip / 32, transfer_time(65536, net.bandwidth(other.rank, rank)),
                           duration{std::chrono::milliseconds(2)}})
               : duration{0};
    const std::uint64_t wanted = initial_allowance + std::max(usual, in_flight);
    if (wanted <= other.allowance() || other.waiting.held() > 0) return;
    const std::uint64_t extra = std::min(wanted - other.allowance(), pool_ / 2) / 8 * 8;
    other.waiting.set_capacity(other.allowance() + extra);
    pool_ -= extra;
    other.owed += extra;
  }

  std::uint64_t pool_;
  std::vector<std::unique_ptr<peer>> by_rank_;
  std::map<std::uint64_t, std::optional<fault>> ended_;
  std::vector<std::uint64_t> by_age_;
  std::size_t remembered_ = 0;
};

}  // namespace coppice::detail
