// Runs the real engine of every rank in one thread, in simulated time, over pipes that delay, cut
// up and interleave what they carry as a seed decides.
#pragma once

#include <coppice/detail/engine/engine.hpp>
#include <coppice/detail/job/dispatcher.hpp>
#include <coppice/detail/job/job.hpp>

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "../support/random_network.hpp"

namespace support {

using coppice::duration;
using coppice::detail::instant;

class memory_job {
 public:
  /// Something that a rank does next: stay outside the library for a while, then make calls.
  struct act {
    duration pause{0};
    std::vector<coppice::detail::invocation> calls{};
    coppice::options how{};
    bool overlaps_next = false;         // the next act begins without waiting for this one
    std::function<void()> then{};       // once it has ended well
    std::function<void()> otherwise{};  // once it has failed
    std::vector<int> among{};           // a group; or the whole job
    std::optional<duration> limit{};    // to its deadline
    bool shrinks = false;               // instead of making calls
  };

  duration longest_delay = std::chrono::milliseconds(3);
  duration least_stay{0};  // ranks that have nothing more to do answer others until then

  memory_job(const coppice::network& net, dice& roll,
             const coppice::detail::session_settings& settings = {})
      : roll_(roll) {
    for (int rank = 0; rank < net.size(); ++rank) {
      ranks_.push_back(std::make_unique<member>(*this, rank, net, settings));
    }
  }

  void add(int rank, act next) { ranks_[rank]->script.push_back(std::move(next)); }

  /// The rank stops at that time, with or without its pipes closing.
  void kill(int rank, duration after, bool silently) {
    ranks_[rank]->dies_at = now_ + after;
    ranks_[rank]->dies_silently = silently;
  }

  /// Runs every script, and then closes. Returns false if that takes a simulated day.
  bool run() {
    while (now_ < instant{} + std::chrono::hours(24)) {
      instant next = instant::max();
      for (const auto& rank : ranks_) rank->step();
      for (const auto& rank : ranks_) next = std::min(next, rank->next_time());
      if (next == instant::max()) return true;
      now_ = std::max(next, now_ + duration{1});
    }
    return false;
  }

  /// Of the whole job's group.
  const std::optional<coppice::detail::fault>& failure(int rank) const {
    return ranks_[rank]->group_of({}).state->failure;
  }

  /// What the rank's shrink gave; nothing if it was left out.
  const std::vector<int>& survivors(int rank) const { return ranks_[rank]->survivors; }
  bool died(int rank) const { return ranks_[rank]->died; }
  duration ended_after(int rank) const { return ranks_[rank]->ended_at - begin; }

 private:
  static constexpr instant begin = instant{} + std::chrono::hours(1);
  using bytes = std::vector<std::byte>;
  using const_bytes = coppice::detail::const_bytes;

  struct parcel {
    enum class type { opening, data, ending, notice, write_done };
    instant due;
    type what = type::data;
    bytes content{};
  };

  struct member final : coppice::detail::transport_set {
    member(memory_job& whole, int me, const coppice::network& net,
           const coppice::detail::session_settings& settings)
        : job(whole),
          rank(me),
          incoming(3 * net.size()),
          held(net.size()),
          opened(net.size()),
          whole_net(net),
          planning(settings.planning),
          engine(me, net, settings.engine, *this) {
      group_of({});
    }

    struct planned_group {
      coppice::detail::group* state = nullptr;
      std::unique_ptr<coppice::detail::dispatcher> plans;
    };

    struct running {
      act what;
      std::size_t unfinished = 0;
      bool failed = false;
    };

    planned_group& group_of(const std::vector<int>& among) {
      planned_group& found = groups[among];
      if (found.state) return found;
      std::vector<int> ranks = among;
      std::uint64_t id = 0;
      for (const int each : among) id = coppice::detail::mix(id, each);
      for (int each = 0; among.empty() && each < whole_net.size(); ++each) ranks.push_back(each);
      found.state = &engine.groups().add(id, ranks);
      found.plans = std::make_unique<coppice::detail::dispatcher>(
          found.state->rank, whole_net.among(ranks), planning, false, token);
      return found;
    }

    void attach(coppice::detail::engine_events& sink) override { events = &sink; }

    void open(int peer) override {
      if (opened[peer]) return;
      member& other = *job.ranks_[peer];
      opened[peer] = other.opened[rank] = true;
      if (other.ended && !(other.died && other.dies_silently))
        return post(peer, parcel::type::ending);
      post(peer, parcel::type::opening);
      other.post(rank, parcel::type::opening);
    }

    bool write(int peer, std::span<const const_bytes> pieces) override {
      held[peer] = pieces;
      if (job.roll_.one_in(3)) {  // the pieces are read only later
        post(peer, parcel::type::write_done);
        return false;
      }
      pass_on(peer);
      return true;
    }

    bool poll() override { return false; }
    void wait(instant /*until*/) override {}

    bool let_go(int /*peer*/) override { return true; }
    bool notifying() override { return false; }

    void notify(std::span<const int> peers, std::string_view message) override {
      const auto text = std::as_bytes(std::span(message));
      for (const int peer : peers)
        job.ranks_[peer]->post(rank, parcel::type::notice, {text.begin(), text.end()});
    }

    void shut_down(bool /*in_order*/) override {
      for (std::size_t peer = 0; peer < opened.size(); ++peer) {
        if (opened[peer]) job.ranks_[peer]->post(rank, parcel::type::ending);
      }
    }

    /// Each peer has three queues: its pipe, its notices, and this rank's writes to it.
    void post(int peer, parcel::type what, bytes content = {}) {
      const int lane =
          what == parcel::type::notice ? 1 : 2 * static_cast<int>(what == parcel::type::write_done);
      const duration delay = job.longest_delay * job.roll_.between(0, 100) / 100;
      incoming[3 * peer + lane].push_back({job.now_ + delay, what, std::move(content)});
    }

    void pass_on(int peer) {
      bytes all;
      for (const const_bytes piece : held[peer]) all.insert(all.end(), piece.begin(), piece.end());
      const auto cut = all.begin() + job.roll_.between(0, static_cast<int>(all.size()));
      job.ranks_[peer]->post(rank, parcel::type::data, {all.begin(), cut});
      job.ranks_[peer]->post(rank, parcel::type::data, {cut, all.end()});
    }

    void deliver(int peer, const parcel& next) {
      if (next.what == parcel::type::write_done) pass_on(peer);
      if (next.what == parcel::type::write_done || next.what == parcel::type::opening)
        events->writable(peer);
      if (next.what == parcel::type::ending) events->lost(peer, "went away");
      if (next.what == parcel::type::notice) {
        return events->notified(
            {reinterpret_cast<const char*>(next.content.data()), next.content.size()});
      }
      const_bytes rest = next.content;
      const std::span<std::byte> room = events->room(peer);
      if (const std::size_t direct = std::min(room.size(), rest.size());
          direct > 0 && job.roll_.one_in(2)) {
        std::copy_n(rest.begin(), direct, room.begin());
        events->filled(peer, direct);
        rest = rest.subspan(direct);
      }
      if (!rest.empty()) events->received(peer, rest);
    }

    void step() {
      if (ended) return;
      if (job.now_ >= dies_at) {
        if (!dies_silently) shut_down(false);
        died = true;
        return end();
      }
      if (job.now_ < away_until) return;
      for (std::size_t queue = 0; queue < incoming.size(); ++queue) {
        for (auto& parcels = incoming[queue];
             !parcels.empty() && parcels.front().due <= job.now_;) {
          const parcel next = std::move(parcels.front());
          parcels.pop_front();
          deliver(static_cast<int>(queue / 3), next);
        }
      }
      busy = engine.advance(job.now_, [](const coppice::detail::operation& op) {
        running& call = *static_cast<running*>(op.owner);
        --call.unfinished;
        call.failed |= op.failed;
      });
      std::erase_if(active, [](const running& call) {
        const auto& sequel = call.failed ? call.what.otherwise : call.what.then;
        if (call.unfinished == 0 && sequel) sequel();
        return call.unfinished == 0;
      });
      if (shrinking) return learn_survivors();
      if (active.empty() || (overlapping && !script.empty())) script.empty() ? close() : go_on();
    }

    void go_on() {
      busy = true;
      act& next = script.front();
      coppice::detail::group& among = *group_of(next.among).state;
      if (!among.failure || next.shrinks)
        away_until = job.now_ + std::exchange(next.pause, duration{0});
      if (away_until > job.now_) return;
      overlapping = next.overlaps_next;
      shrinking = next.shrinks;
      if (shrinking) {
        engine.state().raise(among, {coppice::errc::cancelled, rank, "revoked"});
        engine.shrinking().begin(1, among.members);
      } else {
        start(std::move(next), among);
      }
      script.pop_front();
    }

    void start(act next, coppice::detail::group& among) {
      running& call = active.emplace_back(running{std::move(next)});
      const coppice::detail::commission whose{
          &among, &call, call.what.limit ? job.now_ + *call.what.limit : instant::max()};
      coppice::detail::dispatcher& plans = *group_of(call.what.among).plans;
      plans.prepare(call.what.calls, call.what.how);
      for (const auto& part : plans.pending()) engine.start(part, whose, job.now_);
      if (plans.pending().empty()) engine.start_empty(whose, job.now_);
      call.unfinished = std::max<std::size_t>(plans.pending().size(), 1);
    }

    void learn_survivors() {
      const coppice::detail::rank_set* const chosen = engine.shrinking().outcome(1);
      if (!chosen) return;
      for (int each = 0; chosen->has(rank) && each < whole_net.size(); ++each) {
        if (chosen->has(each)) survivors.push_back(each);
      }
      shrinking = false;
      busy = true;
      if (!survivors.empty()) script.push_back({.calls = {{}}, .among = survivors});
    }

    /// As a session does: leave, say goodbye, check the accounts, and pass on what they show.
    void close() {
      if (job.now_ < begin + job.least_stay || (closing == 1 && !engine.has_closed())) return;
      busy = true;
      for (const auto& [among, each] : groups) {
        if (closing == 0) engine.groups().leave(*each.state);
        if (closing == 1) engine.groups().check_accounts(*each.state);
      }
      if (closing == 0) engine.begin_close(job.now_);
      if (closing == 1) start({}, *group_of({}).state);
      if (++closing < 3) return;
      engine.shut_down(true);
      end();
    }

    void end() {
      ended = true;
      ended_at = job.now_;
    }

    instant next_time() const {
      if (ended) return instant::max();
      instant next = busy ? job.now_ : engine.next_deadline();
      if (job.now_ < begin + job.least_stay) next = std::min(next, begin + job.least_stay);
      for (const auto& parcels : incoming) {
        if (!parcels.empty()) next = std::min(next, parcels.front().due);
      }
      return std::min(std::max(next, away_until), dies_at);
    }

    memory_job& job;
    int rank;
    std::vector<std::deque<parcel>> incoming;
    std::vector<std::span<const const_bytes>> held;
    std::vector<bool> opened;
    coppice::detail::engine_events* events = nullptr;
    coppice::network whole_net;
    coppice::detail::planning_defaults planning;
    coppice::detail::engine engine;
    std::array<std::byte, 2> token{};
    std::map<std::vector<int>, planned_group> groups;
    std::list<running> active;
    std::vector<int> survivors;
    std::deque<act> script;
    instant away_until{};
    instant dies_at = instant::max();
    instant ended_at{};
    bool dies_silently = false;
    bool busy = true;
    bool overlapping = false;
    bool shrinking = false;
    int closing = 0;  // steps taken
    bool died = false;
    bool ended = false;
  };

  dice& roll_;
  instant now_ = begin;
  std::vector<std::unique_ptr<member>> ranks_;
};

}  // namespace support
