// Runs the real communicator of every rank in simulated time, over pipes that delay, cut up and
// interleave what they carry as a seed decides. Each rank has a thread, but only one runs at a
// time.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/detail/job/job_group.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "../support/random_network.hpp"

namespace support {

using coppice::duration;
using coppice::detail::instant;

class simulated_job {
 public:
  static inline int seed = 0;  // for a failure to show

  duration longest_delay = std::chrono::milliseconds(3);
  bool loses_notices = false;  // those that go beside the pipes
  bool postpones = false;      // what the engine calls early, as shared memory does

  simulated_job(const coppice::network& net, dice& roll,
                coppice::detail::job_settings settings = {})
      : net_(net), settings_(std::move(settings)), roll_(roll), ranks_(net.size()) {
    for (member& each : ranks_) {
      each.incoming.resize(3 * ranks_.size());
      each.held.resize(ranks_.size());
      each.opened.resize(ranks_.size());
    }
  }

  /// The rank stops at that time, with or without its pipes closing.
  void kill(int rank, duration after, bool silently) {
    ranks_[rank].dies_at = begin + after;
    ranks_[rank].dies_silently = silently;
  }

  /// As with SIGSTOP and SIGCONT.
  void suspend(int rank, duration after, duration lasting) {
    ranks_[rank].suspended = {begin + after, begin + after + lasting};
  }

  /// Nothing passes between these ranks and the others for a while, but for those `spared`.
  void cut(std::set<int> side, duration after, duration lasting, std::set<int> spared = {}) {
    spared_ = std::move(spared);
    cut_off_ = std::move(side);
    cut_ = {begin + after, begin + after + lasting};
  }

  /// Returns false if the programs take a simulated day.
  bool run(const std::function<void(coppice::communicator&)>& program) {
    std::vector<std::thread> threads;
    threads.reserve(ranks_.size());
    for (int rank = 0; rank < net_.size(); ++rank) {
      threads.emplace_back([&, rank] { live(rank, program); });
    }
    for (std::thread& each : threads) each.join();
    return !hung_;
  }

  // For a program.

  instant now() const { return now_; }
  duration elapsed() const { return now_ - begin; }

  /// Stays outside the library.
  void compute(duration time) {
    const int rank = running_;
    ranks_[rank].wakes = now_ + time;
    ranks_[rank].listens = false;
    give_way(rank);
  }

  /// Stays inside the library, as an event loop would.
  void serve(coppice::communicator& comm, duration time) {
    const int rank = running_;
    const auto events = backend_of(comm).events();
    for (const instant until = now_ + time; now_ < until && !died(rank);) {
      events->poll();
      wait(rank, std::min(until, events->next_deadline()));
    }
  }

  std::ptrdiff_t pipes_of(int rank) const { return std::ranges::count(ranks_[rank].opened, true); }
  bool died(int rank) const { return ranks_[rank].died; }
  duration ended_after(int rank) const { return ranks_[rank].ended_at - begin; }

 private:
  static constexpr instant begin = instant{} + std::chrono::hours(1);
  using bytes = std::vector<std::byte>;
  using const_bytes = coppice::detail::const_bytes;

  struct period {
    instant from{};
    instant to{};

    instant pass(instant time) const { return time >= from && time < to ? to : time; }
  };

  struct parcel {
    enum class type { opening, data, ending, notice, write_done };
    instant due;
    type what = type::data;
    bytes content{};
  };

  struct member {
    std::vector<std::deque<parcel>> incoming;  // for each peer: its pipe, its notices, our writes
    std::vector<std::span<const const_bytes>> held;
    std::vector<bool> opened;
    coppice::detail::engine_events* events = nullptr;
    std::condition_variable turn;
    instant wakes = begin;
    instant dies_at = instant::max();
    instant ended_at{};
    period suspended;
    bool listens = false;
    bool dies_silently = false;
    bool died = false;
    bool knows_of_death = false;
    bool closed = false;
    bool ended = false;
  };

  struct pipes final : coppice::detail::transport_set {
    pipes(simulated_job& whole, int me) : job(whole), rank(me) {}

    void attach(coppice::detail::engine_events& sink) override { job.ranks_[rank].events = &sink; }
    void open(int peer) override { job.open(rank, peer); }
    bool poll() override { return job.poll(rank); }
    instant now() override { return job.now_; }
    bool let_go(int /*peer*/) override { return true; }
    bool notifying() override { return false; }
    void shut_down(bool /*in_order*/) override { job.close(rank); }

    bool write(int peer, std::span<const const_bytes> pieces) override {
      job.ranks_[rank].held[peer] = pieces;
      const bool later = job.roll_.one_in(3);  // the pieces are read only then
      later ? job.post(peer, rank, parcel::type::write_done) : job.pass_on(rank, peer);
      return !later;
    }

    void wait(instant until) override {
      job.wait(rank, until);
      poll();
    }

    void notify(std::span<const int> peers, std::string_view message) override {
      const auto text = std::as_bytes(std::span(message));
      for (const int peer : peers) {
        if (!job.died(rank) && !job.loses_notices)
          job.post(rank, peer, parcel::type::notice, {text.begin(), text.end()});
      }
    }

    simulated_job& job;
    int rank;
  };

  void live(int rank, const std::function<void(coppice::communicator&)>& program) {
    INFO("COPPICE_TEST_SEED=", seed, ", rank ", rank);
    await_turn(rank);
    try {
      coppice::communicator comm(coppice::detail::job_group::of_job(
          rank, net_, settings_, std::make_unique<pipes>(*this, rank)));
      program(comm);
    } catch (const std::exception& escaped) {
      CHECK_MESSAGE(died(rank), std::string(escaped.what()));
    }
    ranks_[rank].ended = true;
    ranks_[rank].ended_at = std::min(now_, ranks_[rank].dies_at);
    give_way(rank);
  }

  void wait(int rank, instant until) {
    ranks_[rank].wakes = std::max(until, now_ + duration{1});
    ranks_[rank].listens = true;
    give_way(rank);
  }

  static instant next_turn_of(const member& one) {
    instant next = one.wakes;
    for (const auto& parcels : one.incoming) {
      if (one.listens && !one.died && !parcels.empty()) next = std::min(next, parcels.front().due);
    }
    return one.died ? next : std::min(one.suspended.pass(next), one.dies_at);
  }

  void give_way(int rank) {
    int chosen = -1;
    instant earliest = instant::max();
    for (int each = 0; each < net_.size(); ++each) {
      if (ranks_[each].ended) continue;
      const instant next = ranks_[each].died && !ranks_[each].knows_of_death
                               ? now_
                               : std::max(next_turn_of(ranks_[each]), now_);
      if (chosen < 0 || next < earliest) std::tie(chosen, earliest) = std::pair(each, next);
    }
    if (chosen < 0) return;
    member& next = ranks_[chosen];
    if (earliest > begin + std::chrono::hours(24)) {
      if (next.died) std::abort();  // not even that ends it
      hung_ = true;
      earliest = next.dies_at = now_;
    }
    now_ = earliest;
    if (now_ >= next.dies_at && !next.died) {
      if (!next.dies_silently) close(chosen);
      next.died = true;
    }
    if (chosen == rank) return;
    const bool goes_on = !ranks_[rank].ended;
    {
      const std::scoped_lock held(mutex_);
      running_ = chosen;
    }
    next.turn.notify_one();
    if (goes_on) await_turn(rank);
  }

  void await_turn(int rank) {
    std::unique_lock held(mutex_);
    ranks_[rank].turn.wait(held, [&] { return running_ == rank; });
  }

  void post(int from, int to, parcel::type what, bytes content = {}) {
    const bool local = what == parcel::type::write_done;
    const int lane = what == parcel::type::notice ? 1 : 2 * static_cast<int>(local);
    instant due = now_ + longest_delay * roll_.between(0, 100) / 100;
    const bool is_spared = local || spared_.contains(from) || spared_.contains(to);
    if (!is_spared && cut_off_.contains(from) != cut_off_.contains(to)) due = cut_.pass(due);
    ranks_[to].incoming[3 * from + lane].push_back({due, what, std::move(content)});
  }

  void open(int rank, int peer) {
    if (ranks_[rank].opened[peer] || died(rank)) return;
    ranks_[rank].opened[peer] = ranks_[peer].opened[rank] = true;
    if (ranks_[peer].closed) return post(peer, rank, parcel::type::ending);
    post(peer, rank, parcel::type::opening);
    post(rank, peer, parcel::type::opening);
  }

  void close(int rank) {
    if (died(rank) || std::exchange(ranks_[rank].closed, true)) return;
    for (int peer = 0; peer < net_.size(); ++peer) {
      if (ranks_[rank].opened[peer]) post(rank, peer, parcel::type::ending);
    }
  }

  void pass_on(int rank, int peer) {
    if (died(rank)) return;
    bytes all;
    for (const const_bytes piece : ranks_[rank].held[peer])
      all.insert(all.end(), piece.begin(), piece.end());
    const auto middle = all.begin() + roll_.between(0, static_cast<int>(all.size()));
    post(rank, peer, parcel::type::data, {all.begin(), middle});
    post(rank, peer, parcel::type::data, {middle, all.end()});
  }

  /// A rank that has died still has to unwind, so all its calls fail.
  bool poll(int rank) {
    member& me = ranks_[rank];
    if (me.died) {
      if (std::exchange(me.knows_of_death, true)) return false;
      me.events->broken("was killed");
      for (int peer = 0; peer < net_.size(); ++peer) me.events->lost(peer, "is out of reach");
      return true;
    }
    bool any = false;
    for (std::size_t queue = 0; queue < me.incoming.size(); ++queue) {
      for (auto& parcels = me.incoming[queue]; !parcels.empty() && parcels.front().due <= now_;) {
        if (parcel& first = parcels.front();
            postpones && first.what == parcel::type::data &&
            me.events->may_postpone(static_cast<int>(queue / 3), first.content)) {
          first.due = now_ + std::chrono::milliseconds(1);
          break;
        }
        const parcel next = std::move(parcels.front());
        parcels.pop_front();
        deliver(static_cast<int>(queue / 3), rank, next);
        any = true;
      }
    }
    return any;
  }

  void deliver(int peer, int rank, const parcel& next) {
    coppice::detail::engine_events& events = *ranks_[rank].events;
    if (next.what == parcel::type::write_done) pass_on(rank, peer);
    if (next.what == parcel::type::write_done || next.what == parcel::type::opening)
      return events.writable(peer);
    if (next.what == parcel::type::ending) return events.lost(peer, "went away");
    if (next.what == parcel::type::notice) {
      return events.notified(
          {reinterpret_cast<const char*>(next.content.data()), next.content.size()});
    }
    const_bytes rest = next.content;
    const std::span<std::byte> room = events.room(peer);
    if (const std::size_t direct = std::min(room.size(), rest.size());
        direct > 0 && roll_.one_in(2)) {
      std::copy_n(rest.begin(), direct, room.begin());
      events.filled(peer, direct);
      rest = rest.subspan(direct);
    }
    if (!rest.empty()) events.received(peer, rest);
  }

  coppice::network net_;
  coppice::detail::job_settings settings_;
  dice& roll_;
  std::deque<member> ranks_;
  std::set<int> cut_off_;
  std::set<int> spared_;
  period cut_;
  instant now_ = begin;
  bool hung_ = false;
  std::mutex mutex_;
  int running_ = 0;
};

}  // namespace support
