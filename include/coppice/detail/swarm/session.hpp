// One rank's part in a replication: it does what its picker decides, and serves the other ranks.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/swarm/channel.hpp>
#include <coppice/detail/swarm/chunk_store.hpp>
#include <coppice/detail/swarm/limit_shares.hpp>
#include <coppice/detail/swarm/notes.hpp>
#include <coppice/detail/swarm/picker.hpp>
#include <coppice/detail/swarm/terms.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::swarm {

class session {
 public:
  using time_point = std::chrono::steady_clock::time_point;

  /// The channels come first. If anything else is refused, the other ranks find them closed.
  session(communicator& comm, chunk_manifest object, replica mine, const replication_options& how)
      : me_(comm.rank()),
        job_(backend_of(comm).events()),
        peers_(peers_of(comm, how.key, news_)),
        how_(checked(how)),
        store_(std::move(object), std::move(mine), how.digest),
        picker_(settings_for(backend_of(comm).job_network(), me_, store_.chunks(),
                             store_.chunk_size(), how)),
        fingerprint_(store_.fingerprint()),
        last_poll_(how.clock()) {
    const note hello{verb::hello, static_cast<std::uint32_t>(fingerprint_ >> 32U),
                     static_cast<std::uint32_t>(fingerprint_)};
    journal_.add(hello);
    store_.held_at_first().for_each_run([&](chunk_id first, chunk_id count) {
      journal_.add({verb::have, first, count});
      for (chunk_id chunk = first; chunk < first + count; ++chunk) picker_.gain(me_, chunk);
    });
    journal_.add({verb::introduced});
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
    if (informed || ++uninformed_ % 16 == 0) decide();
    conclude();
    speak();
    busy_ = busy_ || !informed || has_work();
  }

  time_point next_deadline() const {
    duration next = std::min(picker_.next_decision(), now_ + heartbeat());
    for (const peer& each : peers_) {
      if (each.is_open() && each.line.can_say()) next = std::min(next, next_message(each));
    }
    return last_poll_ + (busy_ ? duration{0} : std::max(next - now_, duration{0}));
  }

  void sleep() { news_->await(next_deadline() - how_.clock()); }

  bool is_over() const {
    return state_ != replica_state::fetching &&
           std::none_of(peers_.begin(), peers_.end(), [](auto& each) { return each.is_open(); });
  }

  /// Why this rank has failed, if it has.
  std::exception_ptr failure() const { return failure_; }

  replica_progress progress(int rank) const {
    if (rank < 0 || rank > std::ssize(peers_)) {
      fail(errc::invalid_argument,
           {"progress: rank ", rank, " is out of range for ", peers_.size() + 1, " ranks"});
    }
    replica_progress seen{state_, store_.bytes_in(picker_.held(rank)), 0, picker_.lags(rank)};
    if (rank == me_) return seen;
    const peer& other = peers_[rank - (rank > me_ ? 1 : 0)];
    seen.state = other.state;
    seen.received = other.received;
    seen.loss = other.loss;
    return seen;
  }

  /// The chunks that are here and checked, or those that are not here.
  std::vector<object_range> ranges(bool held) const {
    chunk_set chosen(store_.chunks());
    for (chunk_id chunk = 0; chunk < store_.chunks(); ++chunk) {
      const bool here = picker_.mine().contains(chunk);
      if (held ? here && !store_.unchecked().contains(chunk) : !here) chosen.add(chunk);
    }
    return store_.ranges_of(chosen);
  }

 private:
  using verb = note::verb;

  struct peer {
    int rank;
    channel line;
    replica_state state = replica_state::fetching;
    std::optional<error> loss{};
    bool closed = false;
    std::uint64_t received = 0;

    std::uint64_t told = 0;    // its place in the journal
    std::deque<note> notes{};  // for it alone, which follow the journal's
    duration last_told = -forever;

    std::deque<chunk_id> requested{};
    std::deque<chunk_id> rejected{};   // by it, and to be checked here
    std::map<chunk_id, int> wrong{};   // how often each came wrong from it
    std::optional<note> due_answer{};  // to its enquiry
    std::uint32_t answered_enquiry = 0;
    std::uint32_t claims = 0;
    bool owed_confirmation = false;

    bool is_open() const { return !closed; }
    bool is_heeded() const { return !closed && !loss; }
  };

  static std::deque<peer> peers_of(communicator& comm, std::uint32_t key,
                                   const std::shared_ptr<bell>& news) {
    std::deque<peer> all;
    for (int rank = 0; rank < comm.size(); ++rank) {
      if (rank != comm.rank()) all.push_back({rank, {comm, rank, group_key(key), news}});
    }
    return all;
  }

  peer& peer_of(int rank) { return peers_[rank - (rank > me_ ? 1 : 0)]; }
  bool is_fetching() const { return state_ == replica_state::fetching && !store_.failure(); }
  duration heartbeat() const { return how_.patience / 4; }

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
    return !said.names_chunks() ||
           (said.first < store_.chunks() && said.count <= store_.chunks() - said.first);
  }

  void take(peer& from, const note& said) {
    if (!is_sound(from, said)) {
      lose(from, blame(from, errc::protocol, "sent a note that makes no sense here"));
      return from.line.revoke();
    }
    switch (said.what) {
      case verb::hello:
        if ((std::uint64_t{said.first} << 32U | said.count) == fingerprint_) return;
        return lose(from, blame(from, errc::mismatch, "has another manifest or digest function"));
      case verb::have:
        for (chunk_id at = 0; at < said.count; ++at) picker_.gain(from.rank, said.first + at);
        return;
      case verb::lack:
        return picker_.drop(from.rank, said.first);
      case verb::introduced:
        return picker_.introduce(from.rank);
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
      case verb::request:
        return from.requested.push_back(said.first);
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

  static error blame(const peer& other, errc code, const char* deed) {
    const int rank = other.line.job_rank();
    return {code, concat({"rank ", rank, " ", deed}), rank};
  }

  void lose(peer& other, const error& why) {
    if (other.loss) return;
    other.loss = why;
    if (other.state == replica_state::fetching) other.state = replica_state::lost;
    other.notes.clear();
    other.requested.clear();
    other.rejected.clear();
    picker_.lose(other.rank);
    enquiring_ = false;
  }

  // Reading, writing and checking.

  bool can_serve(const peer& to, std::size_t sending) const {
    // Each may have one chunk, so that those which are frozen cannot hold up the rest.
    const std::size_t most = sending * store_.chunk_size() < how_.memory ? 4 : 1;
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
      bool any = check_next();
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
    const chunk_id chunk = to.requested.front();
    to.requested.pop_front();
    auto answer = std::make_shared<transfer>(store_.range_of(chunk).size);
    if (!picker_.mine().contains(chunk) || !store_.read(chunk, answer->bytes())) {
      std::ranges::fill(answer->bytes(), std::byte{0});
      disown(chunk);
    }
    to.line.send(std::move(answer));
  }

  void store(peer& from, transfer& came) {
    constexpr int most_tries = 3;
    const chunk_id chunk = came.chunk;
    from.received += came.bytes().size();
    if (is_fetching() && !picker_.mine().contains(chunk)) {
      if (!store_.matches(chunk, came.bytes())) {
        picker_.drop(from.rank, chunk);
        if (++from.wrong[chunk] < most_tries) from.notes.push_back({verb::reject, chunk});
      } else if (store_.write(chunk, came.bytes())) {
        picker_.gain(me_, chunk);
        journal_.add({verb::have, chunk});
      }
    }
    if (!from.loss) picker_.deliver(from.rank);
    from.line.discard_arrival();
  }

  bool check_next() {
    next_check_ = store_.unchecked().next(next_check_);
    if (next_check_ == store_.chunks()) return false;
    if (!store_.check(next_check_)) disown(next_check_);
    return true;
  }

  /// If it is right here after all, the peer may ask again.
  void check_again(peer& by) {
    const chunk_id chunk = by.rejected.front();
    by.rejected.pop_front();
    if (!picker_.mine().contains(chunk)) return;
    store_.check(chunk) ? by.notes.push_back({verb::have, chunk}) : disown(chunk);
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
      if (each.what == decision::verb::request) {
        peer& from = peer_of(each.source);
        from.line.expect(each.chunk, store_.range_of(each.chunk).size);
        from.notes.push_back({verb::request, each.chunk});
      } else {
        journal_.add(
            {each.what == decision::verb::claim ? verb::claim : verb::release, each.chunk});
      }
    }
  }

  void conclude() {
    if (store_.failure() && !failure_) retire(store_.failure());
    const bool checked_all = store_.unchecked().empty();
    if (is_fetching() && checked_all && picker_.mine().full()) retire(nullptr);
    const bool exhausted = !is_fetching() || (checked_all && picker_.is_exhausted());
    for (peer& each : peers_) {
      if (!exhausted || !each.due_answer || !each.rejected.empty()) continue;
      each.notes.push_back(*each.due_answer);
      each.due_answer.reset();
    }
    enquiring_ = enquiring_ && exhausted;
    if (is_fetching() && exhausted) enquire();
  }

  /// A chunk that nobody has may still be on its way to someone, from a rank that is lost. So it is
  /// missing only once all have said that they expect nothing more.
  void enquire() {
    if (!std::exchange(enquiring_, true)) {
      ++enquiry_;
      for (peer& each : peers_) {
        if (each.is_heeded()) each.notes.push_back({verb::enquire, enquiry_});
      }
    }
    const auto is_awaited = [&](const peer& each) {
      return each.is_heeded() && each.answered_enquiry != enquiry_;
    };
    if (std::none_of(peers_.begin(), peers_.end(), is_awaited))
      retire(std::make_exception_ptr(missing_bytes()));
  }

  error missing_bytes() const {
    constexpr std::size_t most_named = 8;
    const std::vector<object_range> gaps = ranges(false);
    std::string text = "replication: no rank has bytes ";
    for (std::size_t at = 0; at < std::min(gaps.size(), most_named); ++at) {
      const auto [offset, size] = gaps[at];
      text += concat({at == 0 ? "" : ", ", offset, " to ", offset + size - 1});
    }
    if (gaps.size() > most_named)
      text += concat({" and ", gaps.size() - most_named, " more ranges"});
    for (const peer& each : peers_) {
      if (each.loss)
        return {errc::peer_failed, concat({text, ", and ", each.loss->what()}), each.loss->rank()};
    }
    return {errc::peer_failed, text};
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
    return to.last_told + (needs_news ? std::min(pause, heartbeat()) : heartbeat());
  }

  void speak() {
    std::uint64_t oldest = journal_.end();
    for (peer& to : peers_) {
      if (to.is_open() && to.line.can_say() && next_message(to) <= now_) tell(to);
      if (to.is_heeded()) oldest = std::min(oldest, to.told);
    }
    journal_.forget_before(oldest);
  }

  void tell(peer& to) {
    message notes{};
    std::size_t used = 0;
    for (; !to.loss && used < notes.size() && to.told < journal_.end(); ++to.told) {
      const note& next = journal_[to.told];
      if (!next.is_for_neighbours() || picker_.is_near(to.rank)) notes[used++] = next;
    }
    if (used < notes.size() && std::exchange(to.owed_confirmation, false))
      notes[used++] = {verb::confirm, to.claims};
    for (; used < notes.size() && !to.notes.empty(); to.notes.pop_front())
      notes[used++] = to.notes.front();
    if (used < notes.size() && is_parting(to)) notes[used] = {verb::last};
    to.line.say(notes);
    to.last_told = used < notes.size() ? now_ : -forever;
  }

  int me_;
  std::shared_ptr<event_source> job_;
  std::shared_ptr<bell> news_ = std::make_shared<bell>();
  std::deque<peer> peers_;
  replication_options how_;
  chunk_store store_;
  picker picker_;
  std::uint64_t fingerprint_;
  journal journal_;

  replica_state state_ = replica_state::fetching;
  std::exception_ptr failure_;
  chunk_id next_check_ = 0;
  std::size_t turn_ = 0;
  std::uint32_t enquiry_ = 0;
  bool enquiring_ = false;
  unsigned uninformed_ = 0;  // polls that left notes unread, of which few may put off decisions
  bool busy_ = true;
  time_point last_poll_;
  duration now_{0};
};

}  // namespace coppice::detail::swarm
