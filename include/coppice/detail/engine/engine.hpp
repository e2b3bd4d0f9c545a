// Runs one rank's programs over a transport. It never blocks and never reads a clock, so a test
// can run a whole job in one thread, in simulated time.
#pragma once

#include <coppice/detail/engine/aftermath.hpp>
#include <coppice/detail/engine/engine_state.hpp>
#include <coppice/detail/engine/express.hpp>
#include <coppice/detail/engine/group_keeper.hpp>
#include <coppice/detail/engine/inbox.hpp>
#include <coppice/detail/engine/outbox.hpp>
#include <coppice/detail/engine/survivors.hpp>
#include <coppice/detail/engine/tracer.hpp>
#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/engine/watchdog.hpp>

#include <algorithm>
#include <cstring>
#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

class engine final : engine_events, message_reader {
 public:
  engine(int rank, network net, const engine_settings& settings, transport_set& pipes)
      : state_(rank, std::move(net), settings), pipes_(pipes) {
    pipes.attach(*this);
  }

  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;

  engine_state& state() { return state_; }
  group_keeper& groups() { return groups_; }
  survivors& shrinking() { return survivors_; }
  express& short_path() { return express_; }

  /// Null for none.
  void trace(tracer* recorder) { tracer_ = recorder; }

  /// If this throws, the call has not begun.
  void start(const ready_call& call, const commission& whose, instant now) {
    connect(begin(call, whose, now));
  }

  /// An operation with nothing to do, which fails if its group has or is about to.
  void start_empty(const commission& whose, instant now) {
    operation& op = idle_operation();
    op.reset(nothing_, {}, now);
    op.entry = {.id = {whose.among->id, ~std::uint64_t{0}}};
    activate(op, whose, now);
  }

  /// Goes on with the call that the short path left unfinished.
  void take_over(const commission& whose, instant now) {
    const express::progress so_far = express_.so_far();
    operation& op = begin(so_far.call, whose, now);
    if (op.code().scratch_bytes > 0)
      std::memcpy(op.scratch.data(), so_far.scratch, op.code().scratch_bytes);
    for (int id = 0; id < std::ssize(op.done); ++id) {
      const task& work = op.task_at(id);
      if (id == so_far.writing) {
        op.links[work.link].other->outgoing.add_cargo({&op, id, work.length});
      } else if ((so_far.done >> id & 1U) != 0) {
        op.advance(id, work.length);
      } else {
        continue;
      }
      op.states[id].moved = work.length;
      if (work.kind == action::send) op.links[work.link].unsent -= work.length;
    }
    connect(op);
  }

  /// Does one round of work, and returns whether there is more that needs no event. `ended` is
  /// given each operation that has finished or `failed`, and must not call the engine.
  template <class Ended>
  bool advance(instant now, Ended ended) {
    state_.now = now;
    for (operation* op : state_.active) run_woken(*op);
    watchdog_.look();
    if (state_.unsettled) settle();
    bool more = !survivors_.idle() && survivors_.advance();
    const bool writing = !state_.to_write.empty();
    more |= outbox_.write_round() || (writing && !survivors_.idle());
    if (tracer_) tracer_->sample();
    std::erase_if(state_.active, [&](operation* op) {
      more |= !op->woken.empty();
      if (op->unfinished > 0 || op->among->disputed) return false;
      leave_peers(*op);
      ended(*op);
      retire(*op);
      return true;
    });
    if (!failed_.empty() && aftermath_.is_over()) {
      for (operation* op : failed_) ended(*op);
      for (operation* op : failed_) retire(*op);
      failed_.clear();
    }
    return more || state_.unsettled;
  }

  /// When `advance` is next needed if no event comes.
  instant next_deadline() const {
    return std::min({watchdog_.next_look(), outbox_.next_paced(), survivors_.next_deadline(),
                     failed_.empty() ? instant::max() : aftermath_.next_deadline()});
  }

  /// How long the pipes can be left alone without slowing the calls that are under way.
  duration leisure() const {
    duration least = forever;
    for (const peer* other : state_.peers) {
      if (!other->visits.empty()) least = std::min(least, other->leisure);
    }
    return least == forever ? duration{0} : least;
  }

  /// Says goodbye to every peer. No operation may be active.
  void begin_close(instant now) {
    state_.now = now;
    state_.closing = true;
    watchdog_.begin_closing();
    for (peer* other : state_.peers) state_.want_write(*other);
  }

  bool has_closed() const {
    return (state_.suspected.empty() || is_shut_down()) &&
           std::none_of(state_.peers.begin(), state_.peers.end(),
                        [](const peer* other) { return watchdog::awaits_answer(*other); });
  }

  void use_network(const network& net) { state_.use_network(net); }
  void shut_down(bool in_order) { aftermath_.close_pipes(in_order); }
  bool is_shut_down() const { return aftermath_.pipes_closed(); }

 private:
  operation& idle_operation() {
    if (idle_.empty())
      idle_.push_back(
          operations_.emplace_back(std::make_unique<operation>(state_.settings.memory)).get());
    state_.active.reserve(operations_.size());
    failed_.reserve(operations_.size());
    return *idle_.back();
  }

  operation& begin(const ready_call& call, const commission& whose, instant now) {
    operation& op = idle_operation();
    op.reset(call.plan, call.data, now);
    for (int link = 0; link < std::ssize(op.links); ++link) {
      op.links[link].other = &state_.peer_at(whose.among->members[op.code().links[link].peer]);
    }
    op.entry = whose.among->calls.enter(call.blank_entry(*whose.among));
    activate(op, whose, now);
    return op;
  }

  void activate(operation& op, const commission& whose, instant now) {
    state_.now = now;
    static_cast<commission&>(op) = whose;
    idle_.pop_back();
    state_.active.push_back(&op);
    ++op.among->operations;
    state_.unsettled |= op.among->failure.has_value();
    watchdog_.begin(op);
    if (tracer_ && op.plan != nothing_) tracer_->begin(op);
  }

  void connect(operation& op) {
    for (int link = 0; link < std::ssize(op.links); ++link) {
      peer& partner = *op.links[link].other;
      partner.visits.push_back({&op, link});
      partner.early_grants.reserve(2 * op.code().links[link].sends.size() + 8);
      if (!partner.open && !partner.gone) pipes_.open(partner.rank);
    }
    for (peer* known : state_.peers) {
      if (known->waiting.held() > 0 || !known->early_grants.empty()) inbox_.adopt(*known, op);
    }
    groups_.check_present(op);
  }

  static void leave_peers(const operation& op) {
    for (const operation::link_state& link : op.links) {
      std::erase_if(link.other->visits, [&](const peer::visit& each) { return each.op == &op; });
      if (link.other->visits.empty()) link.other->pace.rest();
    }
  }

  /// A burst of calls leaves no more scratch behind than a few would.
  void retire(operation& op) {
    constexpr std::size_t most_with_scratch = 16;
    if (op.lane >= 0) tracer_->end(op);
    --op.among->operations;
    if (idle_.size() >= most_with_scratch) {
      idle_[idle_.size() - most_with_scratch]->scratch.release();
    }
    idle_.push_back(&op);
  }

  void settle() {
    state_.unsettled = false;
    aftermath_.spread();
    std::erase_if(state_.active, [&](operation* op) {
      if (!op->among->failure) return false;
      aftermath_.withdraw(*op);
      leave_peers(*op);
      failed_.push_back(op);
      return true;
    });
  }

  /// Local work is rationed, so that a long copy does not keep the wires idle.
  void run_woken(operation& op) {
    if (op.woken.empty() || op.among->failure) return;
    std::uint64_t ration = std::max<std::uint64_t>(262144, op.plan->what.element_size);
    for (std::size_t turns = 2 * op.done.size(); turns > 0 && !op.woken.empty(); --turns) {
      const int id = op.woken.front();
      const task& work = op.task_at(id);
      if (work.link < 0 && ration < work.segment) break;
      op.woken.pop();
      op.states[id].woken = false;
      op.states[id].ready = reach(work, op.done);
      if (work.link >= 0) {
        run_transfer(op, id);
        continue;
      }
      const std::uint64_t bytes =
          std::min(op.states[id].ready - op.done[id], ration - ration % work.segment);
      if (bytes > 0 && !work_locally(op, id, bytes)) return;
      ration -= bytes;
      if (op.done[id] < op.states[id].ready) op.wake(id);
    }
  }

  bool work_locally(operation& op, int id, std::uint64_t bytes) {
    try {
      if (op.lane >= 0) tracer_->turn_to(op, tracer::activity::reducing);
      op.work_locally(id, bytes);
      if (op.lane >= 0) tracer_->turn_to(op, tracer::activity::wire);
    } catch (...) {
      op.thrown = std::current_exception();
      groups_.abandon(*op.among);
      return false;
    }
    state_.note_progress();
    return true;
  }

  void run_transfer(operation& op, int id) {
    const task& work = op.task_at(id);
    peer& other = *op.links[work.link].other;
    if (work.kind == action::send) {
      if (op.states[id].ready > op.states[id].moved) state_.want_write(other);
      return;
    }
    inbox_.unpark(other, op, id);
    if (outbox::grant_is_due(other, op, id)) {
      other.grants_due = true;
      state_.want_write(other);
    }
  }

  void read_message(peer& from) override {
    switch (from.header.kind()) {
      case frame_kind::probe:
        return watchdog_.take_probe(from);
      case frame_kind::alive:
        return watchdog_.take_answer(from);
      case frame_kind::notice:
        return aftermath_.take_notice(from.text);
      case frame_kind::ballot:
        return survivors_.take_ballot(from);
      case frame_kind::leave:
        return groups_.take_leave(from);
      case frame_kind::goodbye:
        return groups_.take_goodbye(from);
      default:
        from.answered = true;
    }
  }

  void writable(int rank) override {
    peer& other = state_.peer_at(rank);
    other.heard |= !std::exchange(other.open, true);
    other.carrier = pipes_.carrier_of(rank);
    if (!failed_.empty()) aftermath_.returned(other, true);
    outbox_.written(other);
    state_.want_write(other);
  }

  std::span<std::byte> room(int rank) override {
    peer& from = state_.peer_at(rank);
    from.room_lent = from.receiving != nullptr;
    return inbox::room(from);
  }

  peer& took_room(int rank) {
    peer& from = state_.peer_at(rank);
    if (std::exchange(from.room_lent, false) && !failed_.empty()) aftermath_.returned(from, false);
    return from;
  }

  void filled(int rank, std::size_t bytes) override { inbox_.filled(took_room(rank), bytes); }

  void received(int rank, const_bytes bytes) override {
    peer& from = took_room(rank);
    from.open = true;  // it is owed a goodbye, even if this end cannot write yet
    if (!express_.catch_frames(from, bytes)) inbox_.received(from, bytes);
  }

  void parted(int rank) override {
    peer& other = state_.peer_at(rank);
    other.answered |= other.said_last;
  }

  /// A rank that was only to be asked something may have closed long ago.
  void lost(int rank, std::string_view how) override {
    peer& other = state_.peer_at(rank);
    if (std::exchange(other.gone, true)) return;
    other.how_lost = how;
    const bool in_order = (other.left && other.outgoing.cargoes().empty()) || other.answered;
    if (!in_order && !other.expelled && (other.open || !other.visits.empty()))
      state_.suspect_loss(other);
  }

  void notified(std::string_view message) override { aftermath_.take_notice(message); }

  void broken(std::string_view cause) override {
    state_.expel(state_.blame(errc::system, state_.rank, {cause}));
  }

  engine_state state_;
  transport_set& pipes_;
  inbox inbox_{state_, *this};
  outbox outbox_{state_, pipes_};
  watchdog watchdog_{state_, pipes_};
  aftermath aftermath_{state_, inbox_, pipes_};
  survivors survivors_{state_, pipes_, watchdog_.patience()};
  express express_{state_, inbox_, outbox_, pipes_};
  group_keeper groups_{state_, inbox_, express_};
  tracer* tracer_ = nullptr;
  std::shared_ptr<const prepared> nothing_ = std::make_shared<prepared>();
  std::vector<std::unique_ptr<operation>> operations_;
  std::vector<operation*> idle_;
  std::vector<operation*> failed_;  // until their callers may hear
};

}  // namespace coppice::detail
