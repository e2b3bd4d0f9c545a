// Records what each operation of this rank was doing when, and how many bytes it sent where.
#pragma once

#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/operation_table.hpp>
#include <coppice/detail/engine/sender.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <set>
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

  tracer(const engine_context& context, transport_set& pipes) : context_(context), pipes_(pipes) {}

  const trace_record& record() const { return record_; }

  /// Operations that overlap get lanes of their own.
  void begin(operation& op) {
    if (free_lanes_.empty()) {
      free_lanes_.insert(static_cast<int>(lanes_.size()));
      lanes_.emplace_back();
    }
    op.lane = free_lanes_.extract(free_lanes_.begin()).value();
    const instant now = pipes_.now();
    lanes_[op.lane] = {.begin = now, .since = now, .counted = now};
    for (const operation::link_state& link : op.links)
      lanes_[op.lane].unsent.push_back(link.unsent);
  }

  void turn_to(const operation& op, activity next) {
    if (lanes_[op.lane].doing != next) end_span(op.lane, pipes_.now());
    lanes_[op.lane].doing = next;
  }

  /// After a round of work, each operation waits for something until the next. Of very many, the
  /// first are enough to show what that is.
  void sample(const operation_table& operations) {
    int left = 64;
    for (const operation* op : operations.all()) {
      if (--left < 0) break;
      if (op->lane < 0) continue;
      if (op->unfinished > 0 && op->woken.empty()) turn_to(*op, obstacle_of(*op));
      if (context_.now - lanes_[op->lane].counted >= std::chrono::milliseconds(10))
        count(*op, context_.now);
    }
  }

  void end(operation& op) {
    const instant now = pipes_.now();
    end_span(op.lane, now);
    count(op, now);
    lane& mine = lanes_[op.lane];
    keep(record_.calls, {mine.begin, now, op.lane, op.entry, mine.spent, op.failed});
    free_lanes_.insert(op.lane);
    op.lane = -1;
  }

 private:
  struct lane {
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
    if (op.plan->site >= 0) return activity::wire;
    activity found = activity::data;
    for (int link = 0; link < std::ssize(op.links); ++link) {
      const peer& other = *op.links[link].other;
      if (other.in.target == inbound::sink::task && other.in.op == &op) return activity::wire;
      for (const int id : op.code().links[link].sends) {
        const operation::task_state& stream = op.states[id];
        if (op.done[id] < stream.moved || sender::sendable(other, stream) > 0)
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
      const std::uint64_t unsent = op.links[link].unsent;
      const peer* const other = op.links[link].other;
      const std::uint64_t bytes = std::exchange(mine.unsent[link], unsent) - unsent;
      if (bytes > 0) keep(record_.counts, {now, other->rank, record_.sent[other->rank] += bytes});
    }
  }

  const engine_context& context_;
  transport_set& pipes_;  // which have the clock
  std::set<int> free_lanes_;
  std::vector<lane> lanes_;
  trace_record record_;
};

}  // namespace coppice::detail
