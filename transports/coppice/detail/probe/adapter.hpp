// Times a job's collectives, and moves all its ranks to the rates that they show.
//
// The readings of earlier calls are summed beside a later one, so no call waits for a round trip
// of their own. Every rank gets the same sums at the end of the same call. A rank
// that has not waited for that call may have started the next, so then no rank acts on them.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/survey/learning.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

class adapter final : public adaptation, traffic_observer {
 public:
  adapter(backend& job, int rank) : job_(job), rank_(rank) {}

  bool follows(const call& what, const network& net) override {
    if (!learner_ || &topology_of(net) != &topology_of(learner_->current())) start_from(net);
    return what.kind != collective::send_receive && volume_of(what) >= least_call &&
           learner_->groups() > 1;
  }

  side_call begin(const call& what, bool blocking) override {
    job_.observe(nullptr);
    summing_ = volume_ >= interval_;
    if (summing_) write_readings(blocking);
    volume_ += volume_of(what);
    for (connection& one : connections_) {
      one.out.first = one.out.last = one.in.first = one.in.last = 0;
    }
    if (blocking) job_.observe(this);
    return summing_ ? side_call{&sum_, readings_} : side_call{};
  }

  const network* end() override {
    job_.observe(nullptr);
    if (!summing_ || readings_->back().sent.kib > 0) return nullptr;
    readings_->pop_back();
    // Short calls are read together, or jitter would hide their rates.
    constexpr std::uint64_t enough_us = 60'000;
    std::uint64_t longest = enough_us / 4;
    for (const passage& pair : *readings_) longest = std::max(longest, pair.received.longest);
    if (std::exchange(warm_, true)) {
      interval_ = std::max(least_interval(), mul_div(volume_read_, enough_us, longest));
    }
    return learner_->learn(*readings_) ? &learner_->current() : nullptr;
  }

 private:
  static constexpr std::uint64_t least_call = 65536;

  /// One direction of a connection.
  struct meter {
    wide moments = 0;
    std::uint64_t bytes = 0;
    std::int64_t busy = 0;
    std::int64_t first = 0;  // of this call
    std::int64_t last = 0;   // 0: no time is passing
    bool warm = false;

    void tick() {
      constexpr std::int64_t longest_pause = 100'000'000;  // more is a late rank, not a slow link
      const std::int64_t now =
          duration{std::chrono::steady_clock::now().time_since_epoch()}.count();
      if (last != 0) busy += std::min(now - last, longest_pause);
      last = now;
    }

    void pass(std::uint64_t count) {
      tick();
      if (first == 0) first = last;
      bytes += count;
      moments += wide{count} * static_cast<std::uint64_t>(last - first);
    }

    /// The first reading would show only TCP's slow start.
    end_reading take() {
      constexpr std::uint64_t least_kib = 8;
      const std::uint64_t kib = bytes / 1024;
      const std::uint64_t time = busy / 1000;
      const end_reading all{kib, kib * time, static_cast<std::uint64_t>(moments / 1'024'000), time};
      const bool counts = warm && kib >= least_kib;
      *this = {.warm = warm || kib >= least_kib};
      return counts ? all : end_reading{};
    }
  };

  struct connection {
    int peer = 0;
    meter out{};
    meter in{};
  };

  static void add_passages(void* /*state*/, const std::byte* left, const std::byte* right,
                           std::byte* out, std::size_t bytes) {
    for (std::size_t at = 0; at < bytes; at += sizeof(passage)) {
      passage a;
      passage b;
      std::memcpy(&a, left + at, sizeof a);
      std::memcpy(&b, right + at, sizeof b);
      a.add(b);
      std::memcpy(out + at, &a, sizeof a);
    }
  }

  std::uint64_t volume_of(const call& what) const {
    return what.bytes() * (has_blocks(what.kind) ? index_.size() : 1);
  }

  /// The readings stay under one per cent of the data.
  std::uint64_t least_interval() const {
    return 100 * sizeof(passage) * learner_->groups() * learner_->groups();
  }

  /// At the first call, and after the application has changed the network.
  void start_from(const network& net) {
    learner_ = std::make_unique<rate_learner>(net);
    connections_.clear();
    index_.assign(net.size(), 0);
    warm_ = false;
    volume_ = 0;
    interval_ = least_interval();
  }

  /// One more entry counts the ranks that do not wait for the sum.
  void write_readings(bool blocking) {
    const std::size_t groups = learner_->groups();
    const std::size_t here = learner_->group_of(rank_);
    readings_ = std::make_shared<std::vector<passage>>(groups * groups + 1);
    std::vector<passage>& readings = *readings_;
    readings.back().sent.kib = blocking ? 0 : 1;
    for (connection& one : connections_) {
      const std::size_t there = learner_->group_of(one.peer);
      if (there == here) continue;
      readings[here * groups + there].sent.add(one.out.take());
      readings[there * groups + here].received.add(one.in.take());
    }
    const std::span<std::byte> all = std::as_writable_bytes(std::span(readings));
    sum_ = {collective::allreduce, sizeof(passage), all, all, 0, {add_passages}};
    volume_read_ = std::exchange(volume_, 0);
  }

  connection& connection_to(int peer) {
    if (index_[peer] == 0) {
      connections_.push_back({peer});
      index_[peer] = static_cast<int>(connections_.size());
    }
    return connections_[index_[peer] - 1];
  }

  void sent(int peer, std::uint64_t bytes) override { connection_to(peer).out.pass(bytes); }

  void held_up(int peer) override {
    meter& out = connection_to(peer).out;
    out.tick();
    out.last = 0;
  }

  void received(int peer, std::uint64_t bytes, bool early) override {
    if (!early) connection_to(peer).in.pass(bytes);
  }

  backend& job_;
  int rank_;
  std::unique_ptr<rate_learner> learner_;
  std::vector<connection> connections_;
  std::vector<int> index_;  // by rank: one more than its connection's
  std::shared_ptr<std::vector<passage>> readings_;
  invocation sum_;
  bool summing_ = false;
  bool warm_ = false;              // the first readings are empty
  std::uint64_t volume_ = 0;       // of the calls since the last reading
  std::uint64_t volume_read_ = 0;  // of those in it
  std::uint64_t interval_ = 0;     // the volume from which the next is due
};

}  // namespace coppice::detail
