// Plays a schedule on the network model, one segment at a time.
#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/detail/model/topology.hpp>
#include <coppice/error.hpp>
#include <coppice/schedule/detail/compile.hpp>
#include <coppice/schedule/schedule.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <vector>

namespace coppice::detail {

/// A message queues at each resource of its route separately, and has arrived a latency after the
/// last one is through with it. Ranks start together; local work and windows cost nothing.
class simulator {
 public:
  struct message {
    int from = 0;
    int task = 0;
    int cause = -1;  // the message whose arrival or departure let this one go
    std::uint64_t bytes = 0;
    duration start{0};
    duration end{0};
  };

  /// With a `batch` above 1, that many segments travel as one: cheaper, but slower to fill.
  simulator(const schedule& plan, const topology& net, std::uint64_t batch)
      : net_(net),
        batch_(batch),
        programs_(compile_all(plan, false, unlimited_windows)),
        ranks_(programs_.size()),
        free_at_(net.resources().size()),
        busy_(net.resources().size()),
        carried_(net.resources().size()) {
    if (std::ssize(programs_) != net.size()) {
      fail(errc::invalid_argument,
           {"the schedule has ", programs_.size(), " ranks, and the network ", net.size()});
    }
    for (int rank = 0; rank < net.size(); ++rank) begin(rank);
    while (!events_.empty()) {
      const auto [time, id] = events_.pop();
      now_ = duration{time};
      cause_ = id / stages;
      happen(static_cast<stage>(id % stages), id / stages);
    }
    for (int rank = 0; rank < net.size(); ++rank) check_ended(rank);
  }

  duration time() const { return last_ < 0 ? duration{0} : messages_[last_].end; }
  int last_message() const { return last_; }
  const std::vector<message>& messages() const { return messages_; }
  const std::vector<duration>& busy() const { return busy_; }
  const std::vector<std::uint64_t>& carried() const { return carried_; }
  const task& task_of(const message& m) const { return programs_[m.from].tasks[m.task]; }
  int receiver_of(const message& m) const { return programs_[m.from].links[task_of(m).link].peer; }

 private:
  enum class stage { transmit, release, arrive, deliver };

  static constexpr int stages = 4;

  struct connection {
    route way{};
    bool busy = false;
  };

  struct rank_state {
    std::vector<std::uint64_t> done;
    std::vector<std::uint64_t> moved;  // sends: issued; receives: arrived
    std::vector<std::uint64_t> ready;
    std::vector<connection> connections;
    duration processor_free{0};
  };

  void begin(int rank) {
    const program& mine = programs_[rank];
    rank_state& state = ranks_[rank];
    state.done = state.moved = state.ready = std::vector<std::uint64_t>(mine.tasks.size());
    for (const program::link& link : mine.links) {
      const route way = net_.route_between(rank, link.peer);
      if (!link.sends.empty() && !way.exists()) {
        fail(errc::invalid_network, {"rank ", rank, " has no route to rank ", link.peer});
      }
      state.connections.push_back({way});
    }
    for (int id = 0; id < std::ssize(mine.tasks); ++id) woken_.push_back(id);
    settle(rank);
  }

  /// Does all that the woken tasks of a rank now can.
  void settle(int rank) {
    rank_state& state = ranks_[rank];
    const std::vector<task>& tasks = programs_[rank].tasks;
    for (std::size_t next = 0; next < woken_.size(); ++next) {
      const int id = woken_[next];
      const task& work = tasks[id];
      std::uint64_t limit = reach(work, state.done);
      if (work.kind == action::send) {
        state.ready[id] = limit;
        continue;
      }
      if (work.kind == action::receive) limit = std::min(limit, state.moved[id]);
      if (limit <= state.done[id]) continue;
      state.done[id] = limit;
      for (const int waiting : work.wakes) woken_.push_back(waiting);
    }
    for (const int id : woken_) {
      if (tasks[id].kind == action::send) try_send(rank, tasks[id].link);
    }
    woken_.clear();
  }

  void try_send(int rank, int link) {
    rank_state& state = ranks_[rank];
    if (state.connections[link].busy) return;
    const std::vector<task>& tasks = programs_[rank].tasks;
    int best = -1;
    for (const int id : programs_[rank].links[link].sends) {
      if (state.ready[id] == state.moved[id]) continue;
      if (best < 0 || more_urgent(tasks[id], state.moved[id], tasks[best], state.moved[best])) {
        best = id;
      }
    }
    if (best < 0) return;
    const std::uint64_t bytes =
        std::min(state.ready[best] - state.moved[best], mul_div(tasks[best].segment, batch_, 1));
    state.moved[best] += bytes;
    state.connections[link].busy = true;
    const duration start = std::max(now_, state.processor_free);
    messages_.push_back({rank, best, cause_, bytes, start});
    const overheads cost = overheads_of(messages_.back());
    state.processor_free = add(start, cost.send);
    post(cost.within_gap ? start : state.processor_free, stage::transmit,
         static_cast<int>(messages_.size()) - 1);
  }

  const route& route_of(const message& m) const {
    return ranks_[m.from].connections[task_of(m).link].way;
  }

  std::uint64_t segments_in(const message& m) const {
    return ceil_div(m.bytes, task_of(m).segment);
  }

  overheads overheads_of(const message& m) const {
    const std::uint64_t count = segments_in(m);
    const overheads each = net_.overheads_of(m.from, route_of(m), m.bytes / count);
    return {times(count, each.send), times(count, each.receive), count * each.framing,
            each.within_gap};
  }

  void post(duration time, stage what, int id) {
    events_.push(time.count(), id * stages + static_cast<int>(what));
  }

  void happen(stage what, int id) {
    const message m = messages_[id];
    const task& work = task_of(m);
    const int to = receiver_of(m);
    if (what == stage::transmit) {
      transmit(id);
    } else if (what == stage::release) {
      ranks_[m.from].connections[work.link].busy = false;
      ranks_[m.from].done[m.task] += m.bytes;
      woken_ = work.wakes;
      settle(m.from);
      try_send(m.from, work.link);
    } else if (what == stage::arrive) {
      const overheads cost = overheads_of(m);
      const duration begin = cost.within_gap ? now_ - cost.receive : now_;
      duration& free = ranks_[to].processor_free;
      if (cost.receive > duration{0}) free = add(std::max(free, begin), cost.receive);
      post(cost.receive > duration{0} ? free : now_, stage::deliver, id);
    } else {
      const int receive = counterpart(programs_, m.from, work);
      ranks_[to].moved[receive] += m.bytes;
      messages_[id].end = now_;
      last_ = id;
      woken_.push_back(receive);
      settle(to);
    }
  }

  void transmit(int id) {
    const message& m = messages_[id];
    const overheads cost = overheads_of(m);
    const std::uint64_t count = segments_in(m);
    const std::uint64_t on_wire = m.bytes + cost.framing;
    duration through = now_;
    duration through_guessed = now_;
    route_of(m).for_each_resource([&](int used) {
      const resource& item = net_.resources()[used];
      const duration held =
          item.gap ? times(count, item.occupancy(on_wire / count)) : item.occupancy(on_wire);
      free_at_[used] = add(std::max(now_, free_at_[used]), held);
      busy_[used] = add(busy_[used], held);
      carried_[used] += m.bytes;
      through = std::max(through, free_at_[used]);
      if (!item.stated) through_guessed = std::max(through_guessed, free_at_[used]);
    });
    post(add(through, route_of(m).latency()), stage::arrive, id);
    // A paced connection goes by the clock. Another readies its next message as this one leaves.
    // No pace allows for a rate that is only a guess, so a queue there holds back a paced one too,
    // once its socket is full.
    constexpr std::uint64_t messages_in_socket = 8;
    const rate pace = programs_[m.from].links[task_of(m).link].pace;
    const duration turn = transfer_time(on_wire, pace);
    const duration next =
        pace.limited()
            ? std::max(add(m.start, turn), through_guessed - times(messages_in_socket, turn))
            : through - (cost.within_gap ? duration{0} : cost.send);
    post(std::max(now_, next), stage::release, id);
  }

  void check_ended(int rank) const {
    for (std::size_t id = 0; id < programs_[rank].tasks.size(); ++id) {
      const task& work = programs_[rank].tasks[id];
      if (ranks_[rank].done[id] == work.length) continue;
      fail(errc::invalid_schedule, {"step ", work.step, " of rank ", rank, " never ends"});
    }
  }

  const topology& net_;
  std::uint64_t batch_;
  std::vector<program> programs_;
  std::vector<rank_state> ranks_;
  std::vector<duration> free_at_;
  std::vector<duration> busy_;
  std::vector<std::uint64_t> carried_;
  std::vector<message> messages_;
  std::vector<int> woken_;
  min_queue events_;  // a message and its stage
  duration now_{0};
  int cause_ = -1;
  int last_ = -1;
};

/// How many messages a schedule is, which is what simulating it costs.
inline std::uint64_t count_segments(const schedule& plan) {
  std::uint64_t count = 0;
  for (const rank_schedule& part : plan.ranks) {
    for (const step& next : part.steps) {
      if (next.kind != action::send || next.segment == 0) continue;
      std::uint64_t bytes = 0;
      for (const byte_range& range : next.source) bytes += range.size;
      count += ceil_div(bytes, next.segment);
    }
  }
  return count;
}

}  // namespace coppice::detail
