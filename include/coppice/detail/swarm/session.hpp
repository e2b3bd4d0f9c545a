// One rank's part in a replication: it does what its picker decides, and serves the other ranks.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/swarm/channel.hpp>
#include <coppice/detail/swarm/enquiry.hpp>
#include <coppice/detail/swarm/keeper.hpp>
#include <coppice/detail/swarm/limit_shares.hpp>
#include <coppice/detail/swarm/notes.hpp>
#include <coppice/detail/swarm/peer.hpp>
#include <coppice/detail/swarm/picker.hpp>
#include <coppice/detail/swarm/terms.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace coppice::detail::swarm {

class session {
 public:
  using time_point = std::chrono::steady_clock::time_point;

  /// The channels come first. If anything else is refused, the other ranks find them closed.
  session(communicator& comm, const std::function<std::shared_ptr<chunk_keeper>()>& make_keeper,
          const replication_options& how)
      : me_(comm.rank()),
        size_(comm.size()),
        job_(backend_of(comm).events()),
        peers_(peers_of(comm, how, news_)),
        how_(checked(how)),
        keeper_(make_keeper()),
        object_(keeper_->describe()),
        cuts_{object_.size, object_.chunk_size},
        picker_(settings_for(backend_of(comm).job_network(), me_, object_, how)),
        last_poll_(how.clock()) {
    journal_.add(note::with_number(verb::hello, object_.fingerprint));
    consult();
    for (int rank = 0; rank < size_; ++rank) {
      if (rank != me_ && !find_peer(rank)) picker_.lose(rank);
    }
    const network net = backend_of(comm).job_network();
    const limit_shares shares(net);
    for (peer& each : peers_) {
      const auto [low, high] = std::minmax(me_, each.rank);
      each.line.open(shares.between(low, high), shares.between(high, low));
    }
    speak();
  }

  /// The slow work comes before the last look at the notes, so that no decision rests on old news.
  void poll() {
    // Time in which this rank was away must not count against the others.
    const time_point time = how_.clock();
    now_ += std::clamp<duration>(time - std::exchange(last_poll_, time), {}, how_.patience / 2);
    picker_.set_time(now_);
    listen();
    busy_ = work(time);
    const bool informed = listen();
    consult();
    if (informed || ++uninformed_ % 16 == 0) decide();
    conclude();
    speak();
    busy_ = busy_ || !informed || has_work();
  }

  time_point next_deadline() const {
    duration next = std::min(picker_.next_decision(), now_ + how_.patience / 4);
    for (const peer& each : peers_) {
      if (each.is_open() && each.line.can_say()) next = std::min(next, next_message(each));
    }
    return last_poll_ + (busy_ ? duration{0} : std::max(next - now_, duration{0}));
  }

  /// While chunks come or go quickly, handing each from thread to thread would cost a good part of
  /// what it takes to move it. A `wake` is then heard only at the end of a short turn.
  void sleep() {
    constexpr duration spell = std::chrono::milliseconds(16);
    const time_point time = how_.clock();
    const duration longest = next_deadline() - time;
    if (moved_ >= brisk_bytes) {
      if (time - counted_since_ < spell) brisk_until_ = time + spell;
      moved_ = 0;
      counted_since_ = time;
    }
    if (time >= brisk_until_) return news_->await(longest);
    const duration left = brisk_until_ - time;
    job_->stand_in(news_->has_rung(), std::min({longest, left, spell / 16}), left);
  }

  /// Gives the progress thread its work back.
  void stop_sleeping() {
    if (how_.clock() < std::exchange(brisk_until_, {})) job_->stand_in(news_->has_rung(), {}, {});
  }

  void wake() const { news_->ring(); }

  bool is_over() const {
    return state_ != replica_state::fetching &&
           std::none_of(peers_.begin(), peers_.end(), [](auto& each) { return each.is_open(); });
  }

  /// Why this rank has failed, if it has.
  std::exception_ptr failure() const { return failure_; }

  replica_progress progress(int rank) const {
    if (rank < 0 || rank >= size_) {
      fail(errc::invalid_argument,
           {"progress: rank ", rank, " is out of range for ", size_, " ranks"});
    }
    replica_progress seen{state_, cuts_.bytes_in(picker_.held(rank)), 0, picker_.lags(rank)};
    if (rank == me_) return seen;
    const peer* const other = find_peer(rank);
    seen.state = other ? other->state : replica_state::lost;
    seen.received = other ? other->received : 0;
    seen.loss = other ? other->loss : error(errc::invalid_network, "this rank has no link to it");
    return seen;
  }

  /// The chunks that are here and checked, or those that are not here.
  std::vector<object_range> ranges(bool held) const {
    chunk_set chosen(chunks());
    for (chunk_id chunk = 0; chunk < chunks(); ++chunk) {
      const bool here = picker_.mine().contains(chunk);
      if (held ? here && keeper_->is_checked(chunk) : !here) chosen.add(chunk);
    }
    return cuts_.ranges_of(chosen);
  }

 private:
  using verb = note::verb;

  static constexpr std::size_t brisk_bytes = 2U << 20U;

  static std::deque<peer> peers_of(communicator& comm, const replication_options& how,
                                   const std::shared_ptr<bell>& news) {
    std::deque<peer> all;
    const mesh links(backend_of(comm).job_network(), how.hub);
    for (int rank = 0; rank < comm.size(); ++rank) {
      if (links.joins(comm.rank(), rank))
        all.push_back({rank, {comm, rank, group_key(how.key), news}});
    }
    return all;
  }

  const peer* find_peer(int rank) const {
    const auto found = std::ranges::lower_bound(peers_, rank, {}, &peer::rank);
    return found != peers_.end() && found->rank == rank ? &*found : nullptr;
  }

  peer& peer_of(int rank) { return *std::ranges::lower_bound(peers_, rank, {}, &peer::rank); }
  chunk_id chunks() const { return picker_.mine().size(); }
  bool is_fetching() const { return state_ == replica_state::fetching && !standing_.failure; }

  // Hearing.

  /// Returns whether all that has come is read.
  bool listen() {
    constexpr int most_rounds = 64;
    for (int round = 0; round < most_rounds; ++round) {
      news_->hush();
      job_->poll();
      bool more = false;
      for (peer& from : peers_) {
        if (from.is_open()) more |= listen_to(from);
      }
      if (!more) return true;
    }
    return false;
  }

  bool listen_to(peer& from) {
    const std::optional<message> came = from.line.take_message();
    if (came) {
      picker_.hear(from.rank);
      for (const note& each : *came) {
        if (!from.loss) take(from, each);
      }
    }
    from.line.tidy();
    if (from.line.arrival()) picker_.excuse(from.rank);
    if (const std::optional<error> why = from.line.failure()) {
      lose(from, *why);
      from.line.clear();
      from.closed = true;
    }
    from.closed |= from.line.is_over() && from.requested.empty();
    return came.has_value();
  }

  bool is_sound(const peer& from, const note& said) const {
    if (said.what > verb::last) return false;
    if (said.is_for_neighbours() && !picker_.is_near(from.rank)) return false;
    return !said.names_chunks() || (said.first < chunks() && said.count <= chunks() - said.first);
  }

  void take(peer& from, const note& said) {
    if (!is_sound(from, said)) {
      lose(from, from.blame(errc::protocol, "sent a note that makes no sense here"));
      return from.line.revoke();
    }
    switch (said.what) {
      case verb::hello:
        if (said.number() == object_.fingerprint) return;
        return lose(from, from.blame(errc::mismatch, "has another manifest or digest function"));
      case verb::have:
        for (chunk_id at = 0; at < said.count; ++at) picker_.gain(from.rank, said.first + at);
        return;
      case verb::lack:
        return picker_.drop(from.rank, said.first);
      case verb::introduced:
        return picker_.introduce(from.rank);
      case verb::seek:
      case verb::seek_near:
        return picker_.seek(from.rank, said.first, said.what == verb::seek_near);
      case verb::rest:
        return picker_.rest(from.rank, said.first != 0);
      case verb::complete:
      case verb::failed:
        from.state = said.what == verb::complete ? replica_state::complete : replica_state::failed;
        return picker_.retire(from.rank);
      case verb::confirm:
        return picker_.confirm(from.rank, said.first);
      case verb::claim:
        ++from.claims;
        from.owed_confirmation = true;
        return picker_.claim(from.rank, said.first);
      case verb::release:
        return picker_.release(from.rank, said.first);
      case verb::parts:
        from.next_parts = said.number();
        return;
      case verb::request:
        from.requested.emplace_back(said.first, std::exchange(from.next_parts, 0));
        return;
      case verb::reject:
        return from.rejected.push_back(said.first);
      case verb::enquire:
        from.due_answer = {verb::exhausted, said.first};
        return;
      case verb::exhausted:
        from.answered_enquiry = said.first;
        return;
      case verb::nothing:
      case verb::last:
        return;
    }
  }

  void lose(peer& other, const error& why) {
    if (other.loss) return;
    other.lose(why);
    picker_.lose(other.rank);
    enquiry_.drop();
  }

  // Reading, writing and checking.

  bool can_serve(const peer& to, std::size_t sending) const {
    // Each may have one chunk, so that those which are frozen cannot hold up the rest.
    const std::size_t usual = std::max<std::size_t>(4, (4U << 20U) / object_.chunk_size);
    const std::size_t most = sending * object_.chunk_size < how_.memory ? usual : 1;
    return !to.requested.empty() && to.line.sending() < most;
  }

  std::size_t sending() const {
    std::size_t all = 0;
    for (const peer& each : peers_) all += each.line.sending();
    return all;
  }

  bool has_work() const {
    const std::size_t all = sending();
    return std::any_of(peers_.begin(), peers_.end(), [&](const peer& each) {
      return each.line.arrival() != nullptr || !each.rejected.empty() || can_serve(each, all);
    });
  }

  /// Gives the peers turns, for a few milliseconds. Returns whether it stopped for that reason.
  bool work(time_point began) {
    constexpr int most_rounds = 16;
    const auto is_late = [&] { return how_.clock() - began > std::chrono::milliseconds(5); };
    for (int round = 0; round < most_rounds; ++round) {
      consult();
      bool any = standing_.busy;
      std::size_t all = sending();
      for (std::size_t left = peers_.size(); left > 0; --left) {
        peer& other = peers_[turn_++ % peers_.size()];
        if (!work_for(other, all)) continue;
        if (is_late()) return true;
        any = true;
      }
      if (!any || is_late()) return any;
    }
    return true;
  }

  bool work_for(peer& other, std::size_t& all_sending) {
    const bool serves = can_serve(other, all_sending);
    const bool checks = !other.rejected.empty();
    transfer* const came = other.line.arrival();
    for (; can_serve(other, all_sending); ++all_sending) serve(other);
    if (checks) check_again(other);
    if (came) store(other, *came);
    return serves || checks || came != nullptr;
  }

  void serve(peer& to) {
    const auto [chunk, parts] = to.requested.front();
    to.requested.pop_front();
    auto answer = std::make_shared<transfer>(keeper_->size_of(chunk, parts));
    if (!picker_.mine().contains(chunk) || !keeper_->read(chunk, parts, answer->bytes())) {
      std::ranges::fill(answer->bytes(), std::byte{0});
      disown(chunk);
    }
    moved_ += answer->bytes().size();
    to.line.send(std::move(answer));
  }

  void store(peer& from, transfer& came) {
    constexpr int most_tries = 3;
    const chunk_id chunk = came.chunk;
    from.received += came.bytes().size();
    moved_ += came.bytes().size();
    if (is_fetching() && !picker_.mine().contains(chunk)) {
      if (!keeper_->keep(chunk, came.parts, came.bytes(), came.shared_from_this())) {
        picker_.drop(from.rank, chunk);
        if (++from.wrong[chunk] < most_tries) from.notes.push_back({verb::reject, chunk});
      }
      consult();
    }
    if (!from.loss) picker_.deliver(from.rank);
    from.line.discard_arrival();
  }

  /// Passes on what has changed at the keeper.
  void consult() {
    changes_.clear();
    const chunk_keeper::standing before = std::exchange(standing_, keeper_->update(changes_));
    std::optional<note> run;
    const auto end_run = [&] {
      if (run) journal_.add(*run);
      run.reset();
    };
    for (const auto [what, chunk] : changes_) {
      if (chunk >= chunks())
        fail(errc::invalid_argument, {"replication: the keeper has no chunk ", chunk});
      if (what == chunk_keeper::change::verb::wanted) {
        picker_.want(chunk);
      } else if (what == chunk_keeper::change::verb::dropped) {
        end_run();
        picker_.forgo(chunk);
        disown(chunk);
      } else if (!picker_.mine().contains(chunk)) {
        picker_.gain(me_, chunk);
        if (run && run->first + run->count != chunk) end_run();
        run = note{verb::have, run ? run->first : chunk, run ? run->count + 1 : 1};
      }
    }
    end_run();
    if (standing_.introduced && !before.introduced) {
      journal_.add({verb::introduced});
      picker_.introduce(me_);
    }
    if (standing_.resting == before.resting) return;
    journal_.add({verb::rest, standing_.resting ? 1U : 0U});
    picker_.rest(me_, standing_.resting);
  }

  /// If it is right here after all, the peer may ask again.
  void check_again(peer& by) {
    const chunk_id chunk = by.rejected.front();
    by.rejected.pop_front();
    if (!picker_.mine().contains(chunk)) return;
    keeper_->check(chunk) ? by.notes.push_back({verb::have, chunk}) : disown(chunk);
  }

  void disown(chunk_id chunk) {
    if (!picker_.mine().contains(chunk)) return;
    picker_.drop(me_, chunk);
    journal_.add({verb::lack, chunk});
  }

  // Deciding.

  void decide() {
    if (!is_fetching()) picker_.retire(me_);
    for (const decision& each : picker_.decide()) {
      if (each.what != verb::request) {
        journal_.add({each.what, each.chunk});
        continue;
      }
      peer& from = peer_of(each.source);
      const std::uint64_t parts = keeper_->parts_wanted(each.chunk);
      from.line.expect(each.chunk, parts, keeper_->size_of(each.chunk, parts));
      if (parts != 0) from.notes.push_back(note::with_number(verb::parts, parts));
      from.notes.push_back({verb::request, each.chunk});
    }
  }

  void conclude() {
    if (standing_.failure && !failure_) retire(standing_.failure);
    if (is_fetching() && standing_.complete) retire(nullptr);
    const bool exhausted =
        standing_.settled && (!is_fetching() || standing_.resting || picker_.is_exhausted());
    if (exhausted) enquiry::answer(peers_);
    const bool stuck = exhausted && standing_.starved && !standing_.resting;
    if (!stuck) enquiry_.drop();
    if (is_fetching() && stuck && enquiry_.pursue(peers_))
      retire(std::make_exception_ptr(missing_bytes(ranges(false), peers_)));
  }

  void retire(std::exception_ptr why) {
    state_ = why ? replica_state::failed : replica_state::complete;
    journal_.add({why ? verb::failed : verb::complete});
    failure_ = std::move(why);
    picker_.retire(me_);
  }

  // Telling.

  /// Two ranks that both fetch no more have no more to say.
  bool is_parting(const peer& other) const {
    return other.loss ||
           (state_ != replica_state::fetching && other.state != replica_state::fetching);
  }

  /// News is gathered for a while, or else large jobs would drown in it.
  duration next_message(const peer& to) const {
    if (!to.notes.empty() || is_parting(to)) return now_;
    const std::uint64_t untold = journal_.end() - to.told;
    if (untold >= message{}.size()) return now_;
    const bool needs_news = (to.owed_confirmation && is_fetching()) ||
                            (untold > 0 && (to.state == replica_state::fetching || !is_fetching()));
    const duration pause = std::max(
        times(peers_.size(), std::chrono::microseconds(picker_.is_near(to.rank) ? 100 : 400)),
        picker_.round_trip_to(to.rank));
    // Heartbeats fall on the same ticks, so that one waking serves all peers.
    const duration beat = picker_.silence_of(to.rank) / 4;
    const duration next_beat = to.last_told - to.last_told % beat + beat;
    return needs_news ? std::min(to.last_told + pause, next_beat) : next_beat;
  }

  void speak() {
    std::uint64_t oldest = journal_.end();
    for (peer& to : peers_) {
      if (to.is_open() && to.line.can_say() && next_message(to) <= now_)
        to.tell(journal_, picker_.is_near(to.rank), is_parting(to), now_);
      if (to.is_heeded()) oldest = std::min(oldest, to.told);
    }
    journal_.forget_before(oldest);
  }

  int me_;
  int size_;
  std::shared_ptr<event_source> job_;
  std::shared_ptr<bell> news_ = std::make_shared<bell>();
  std::deque<peer> peers_;
  replication_options how_;
  std::shared_ptr<chunk_keeper> keeper_;
  chunk_keeper::outline object_;
  chunking cuts_;
  picker picker_;
  chunk_keeper::standing standing_{.introduced = false};
  std::vector<chunk_keeper::change> changes_;
  journal journal_;

  replica_state state_ = replica_state::fetching;
  std::exception_ptr failure_;
  std::size_t turn_ = 0;
  enquiry enquiry_;
  unsigned uninformed_ = 0;  // polls that left notes unread, of which few may put off decisions
  bool busy_ = true;
  time_point last_poll_;
  duration now_{0};
  std::size_t moved_ = 0;  // in and out
  time_point counted_since_{};
  time_point brisk_until_{};
};

}  // namespace coppice::detail::swarm
