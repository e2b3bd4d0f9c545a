// Records what each operation of this rank was doing when, and how many bytes it sent where.
#pragma once

#include <coppice/detail/engine/engine_state.hpp>
#include <coppice/detail/engine/outbox.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

namespace coppice::detail {

struct trace_record {
  enum class activity : std::uint8_t { data, credit, wire, reducing };
  using split = std::array<duration, 4>;  // by activity

  struct call_span {
    instant begin{};
    instant end{};
    int lane = 0;
    ledger::entry entry{};
    split spent{};
    bool failed = false;
  };

  struct activity_span {
    instant begin{};
    instant end{};
    int lane = 0;
    activity what = activity::data;
  };

  struct count {
    instant when{};
    int peer = 0;
    std::uint64_t bytes = 0;  // sent so far
  };

  /// Of each kind. Later ones still enter the totals.
  static constexpr std::size_t most_events = 100'000;

  std::vector<call_span> calls;
  std::vector<activity_span> activities;
  std::vector<count> counts;
  std::map<int, std::uint64_t> sent;  // by peer
  split spent{};
  std::uint64_t omitted = 0;
};

class tracer {
 public:
  using activity = trace_record::activity;

  tracer(const engine_state& state, instant (*read_clock)()) : state_(state), now_(read_clock) {}

  const trace_record& record() const { return record_; }

  /// Operations that overlap get lanes of their own.
  void begin(operation& op) {
    op.lane = 0;
    while (op.lane < std::ssize(lanes_) && lanes_[op.lane].busy) ++op.lane;
    if (op.lane == std::ssize(lanes_)) lanes_.emplace_back();
    const instant now = now_();
    lanes_[op.lane] = {.busy = true, .begin = now, .since = now, .counted = now};
    for (const operation::link_state& link : op.links)
      lanes_[op.lane].unsent.push_back(link.unsent);
  }

  void turn_to(const operation& op, activity next) {
    if (lanes_[op.lane].doing != next) end_span(op.lane, now_());
    lanes_[op.lane].doing = next;
  }

  /// After a round of work, each operation waits for something until the next.
  void sample() {
    for (const operation* op : state_.active) {
      if (op->lane < 0) continue;
      if (op->unfinished > 0 && op->woken.empty()) turn_to(*op, obstacle_of(*op));
      if (state_.now - lanes_[op->lane].counted >= std::chrono::milliseconds(10))
        count(*op, state_.now);
    }
  }

  void end(operation& op) {
    const instant now = now_();
    end_span(op.lane, now);
    count(op, now);
    lane& mine = lanes_[op.lane];
    keep(record_.calls, {mine.begin, now, op.lane, op.entry, mine.spent, op.failed});
    mine.busy = false;
    op.lane = -1;
  }

 private:
  struct lane {
    bool busy = false;
    instant begin{};
    instant since{};
    instant counted{};
    activity doing = activity::wire;
    trace_record::split spent{};
    std::vector<std::uint64_t> unsent{};  // by link, when last counted
  };

  template <class Event>
  void keep(std::vector<Event>& events, Event next) {
    if (events.size() == trace_record::most_events) return void(++record_.omitted);
    events.push_back(std::move(next));
  }

  static activity obstacle_of(const operation& op) {
    activity found = activity::data;
    for (int link = 0; link < std::ssize(op.links); ++link) {
      const peer& other = *op.links[link].other;
      if (other.receiving == &op) return activity::wire;
      for (const int id : op.code().links[link].sends) {
        const operation::task_state& stream = op.states[id];
        if (op.done[id] < stream.moved || outbox::sendable(other, stream) > 0)
          return activity::wire;
        if (stream.moved < stream.ready) found = activity::credit;
      }
    }
    return found;
  }

  void end_span(int index, instant now) {
    constexpr duration shortest_drawn = std::chrono::microseconds(20);
    lane& mine = lanes_[index];
    const instant begin = std::exchange(mine.since, now);
    mine.spent[static_cast<std::size_t>(mine.doing)] += now - begin;
    record_.spent[static_cast<std::size_t>(mine.doing)] += now - begin;
    if (now - begin >= shortest_drawn) keep(record_.activities, {begin, now, index, mine.doing});
  }

  void count(const operation& op, instant now) {
    lane& mine = lanes_[op.lane];
    mine.counted = now;
    for (std::size_t link = 0; link < op.links.size(); ++link) {
      const auto& [unfinished, unsent, other] = op.links[link];
      const std::uint64_t bytes = std::exchange(mine.unsent[link], unsent) - unsent;
      if (bytes > 0) keep(record_.counts, {now, other->rank, record_.sent[other->rank] += bytes});
    }
  }

  const engine_state& state_;
  instant (*now_)();
  std::vector<lane> lanes_;
  trace_record record_;
};

}  // namespace coppice::detail
