// Runs one rank's programs over its transports. It never blocks and never reads a clock.
#pragma once

#include <coppice/detail/engine/dispatcher.hpp>
#include <coppice/detail/engine/tracer.hpp>

#include <algorithm>
#include <cstring>
#include <deque>
#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

class engine final : dispatcher {
 public:
  /// running → closing → stopped, or straight to stopped. Calls still end then, by failing.
  enum class state : std::uint8_t { running, closing, stopped };

  engine(int rank, network net, const engine_settings& settings, transport_set& pipes)
      : dispatcher(rank, std::move(net), settings, pipes) {
    pipes.attach(*this);
  }

  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;

  const engine_context& context() const { return context_; }
  group_table& groups() { return groups_; }
  departures& leaving() { return departures_; }
  agreement& agreements() { return agreement_; }
  waiting_policy& idling() { return idling_; }
  short_path& shortcuts() { return short_path_; }
  const link_model& measured_links() const { return steerer_.model(); }
  std::vector<operation*> operations_of(const group& among) const {
    return operations_.of_group(among.id);
  }
  bool is_idle() const { return operations_.empty() && failed_.empty(); }

  void set_time(instant now) {
    const instant due = std::max(context_.now, std::exchange(listening_until_, {}));
    if (due != instant{} && now - due >= context_.settings.timeout - context_.patience())
      context_.away = {context_.now, now + context_.patience()};
    if (steerer_.is_busy()) note_absence(now - due, now);
    context_.now = now;
  }

  /// Whatever comes until then wakes this rank, so that time is no absence.
  void listen_until(instant until) {
    listening_until_ = until;
    context_.absence = {};
  }

  /// Null for none.
  void trace(tracer* recorder) { tracer_ = recorder; }
  void observe(group& among, traffic_observer* observer) { receiver_.observe(among, observer); }

  void use_network(const network& net) {
    context_.net = net;
    peers_.follow_network();
  }

  /// No steered call may be under way.
  void use_measured_links(const link_model& known) { steerer_.use_model(known); }

  void add_group(group& made) {
    groups_.add(made);
    departures_.begin(made);
  }

  /// It must have no operation.
  void remove_group(group& among) {
    observe(among, nullptr);
    short_path_.forget(among);
    matcher_.drop(among.id);
    groups_.remove(among);
  }

  void abandon(group& among) { groups_.abandon(among); }

  /// Takes all the memory that a call needs. If this throws, nothing has changed. Otherwise the
  /// operation must be started or given back.
  operation& reserve(const ready_call& call, group& among) {
    operation& op = operations_.take();
    op.among = &among;
    try {
      lay_out(op, call);
    } catch (...) {
      give_back(op);
      throw;
    }
    op.policy = call.policy;
    return op;
  }

  void give_back(operation& op) { operations_.give_back(op); }

  /// One with no plan has nothing to do, but fails if its group has or is about to.
  void start(operation& op, void* owner, instant deadline) {
    begin(op, owner, deadline);
    connect(op);
  }

  /// Ends a receive or a probe that nothing has matched, and returns whether it is one.
  bool withdraw(operation& op) { return matcher_.withdraw(op); }

  /// Goes on with the call that the short path left unfinished, for which `op` was reserved.
  void take_over(operation& op, void* owner, instant deadline) {
    const short_path::progress so_far = short_path_.so_far();
    begin(op, owner, deadline);
    if (op.code().scratch_bytes > 0)
      std::memcpy(op.scratch.data(), so_far.scratch, op.code().scratch_bytes);
    for (int id = 0; id < std::ssize(op.done); ++id) {
      const task& work = op.task_at(id);
      if (id == so_far.writing) {
        op.links[work.link].other->out.frames.add_cargo({&op, id, work.length});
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

  /// A call that could not start keeps its place, so that the next does not meet the others' one.
  void refuse(group& among, std::uint64_t channel, int partner) {
    const ledger::entry entry = among.calls.enter(
        ledger::refused_entry({among.id, channel}, partner < 0 ? -1 : among.members[partner]));
    adopt(entry);
    if (partner >= 0 && channel == pair_channel(among.rank, partner, true, key_in(channel)))
      sender_.announce_refusal(entry);
  }

  /// Does one round of work, and returns whether there is more that needs no event. `ended` is
  /// given each operation that has finished or `failed`, and must not call the engine. `blocked`:
  /// the program can make no other call until one that is under way ends.
  template <class Ended>
  bool advance(instant now, bool blocked, Ended ended) {
    set_time(now);
    steerer_.advance();
    std::vector<operation*>& runnable = operations_.runnable();
    // NOLINTNEXTLINE(modernize-loop-convert): it may grow meanwhile
    for (std::size_t at = 0, count = runnable.size(); at < count; ++at) run_woken(*runnable[at]);
    matcher_.check_deadlines();
    detector_.look(blocked && !matcher_.has_deadlines() &&
                   !(operations_.empty() && agreement_.idle()));
    if (groups_.has_new_failures()) settle();
    bool more = !agreement_.idle() && agreement_.advance();
    const bool writing = peers_.has_writes();
    more |= sender_.write_round() || (writing && !agreement_.idle());
    if (tracer_) tracer_->sample(operations_);
    std::erase_if(runnable, [&](operation* op) {
      if (!op->failed && !op->woken.empty() && op->unfinished > 0) return false;
      op->queued = false;
      if (op->failed || op->unfinished > 0 || op->among->disputed) return true;
      disconnect(*op);
      ended(*op);
      retire(*op);
      return true;
    });
    if (!failed_.empty() && may_report_failures()) {
      for (; !failed_.empty(); failed_.pop_front()) {
        ended(*failed_.front());
        retire(*failed_.front());
      }
    }
    return more || !runnable.empty() || groups_.has_new_failures();
  }

  /// When `advance` is next needed if no event comes.
  instant next_deadline() const {
    instant failures = instant::max();
    if (!failed_.empty())
      failures = loans_.empty() ? notices_.told_by() : context_.now + loans::last_gasp / 4;
    return std::min({detector_.next_look(), sender_.next_paced(), agreement_.next_deadline(),
                     departures_.next_deadline(), steerer_.next_deadline(),
                     matcher_.next_deadline(), failures});
  }

  /// How long the pipes can be left alone without slowing the calls that are under way.
  duration read_slack() const {
    duration least = forever;
    for (const peer* other : peers_.all()) {
      if (!other->operations.empty()) least = std::min(least, other->read_slack);
    }
    return least == forever ? duration{0} : least;
  }

  /// Says goodbye to every peer. No operation may be under way.
  void begin_closing() {
    state_ = std::max(state_, state::closing);
    detector_.begin_closing();
    sender_.begin_closing();
  }

  bool has_closed() const {
    bool closed = !groups_.has_suspicions() || is_stopped();
    // Every peer is looked at, so that all are asked at once.
    for (const peer* other : peers_.all()) closed &= !detector_.holds_up_closing(*other);
    return closed;
  }

  void stop(bool in_order) {
    if (std::exchange(state_, state::stopped) != state::stopped) pipes_.shut_down(in_order);
    loans_.write_off();
    for (peer* other : peers_.all()) other->pipe = pipe_state::lost;
  }

  bool is_stopped() const { return state_ == state::stopped; }

 private:
  void note_absence(duration latest, instant now) {
    constexpr duration longest = std::chrono::milliseconds(500);
    if (latest < context_.absence && now - returned_ < 2 * context_.absence) return;
    context_.absence = std::clamp(latest, duration{0}, longest);
    returned_ = now;
  }

  void lay_out(operation& op, const ready_call& call) {
    group& among = *op.among;
    op.reset(call.plan && !matcher_.must_post(call, among) ? call.plan : nothing_, call.data);
    matcher_.lay_out(op, call);
    if (op.plan == nothing_) return;
    for (int link = 0; link < std::ssize(op.links); ++link) {
      op.links[link].other = &peers_.at(among.members[op.code().links[link].peer]);
    }
    op.entry = call.blank_entry(among);
    among.calls.channel_at(op.entry.id.channel, op.entry.peer);
  }

  void begin(operation& op, void* owner, instant deadline) {
    op.owner = owner;
    op.deadline = deadline;
    ++op.among->operations;
    enter(op);
  }

  /// A message that comes at the last moment is not to cost the communicator. This may be in a
  /// poll, which knows no time.
  void matched(operation& op) override {
    if (op.deadline != instant::max())
      op.deadline = std::max(op.deadline, pipes_.rough_time() + context_.patience());
    enter(op);
    connect(op);
  }

  void enter(operation& op) {
    op.started = context_.now;
    op.entry = op.plan == nothing_ ? ledger::entry{local_id(op.among->id, op.serial)}
                                   : op.among->calls.enter(op.entry);
    operations_.enter(op);
    for (operation::link_state& link : op.links) {
      link.awaited = &link.other->awaited;
      if (link.other->awaited++ == 0) link.other->watch.awaited_since = context_.now;
    }
    idling_.add_load(op.load = load_of(op));
    detector_.begin(op);
    op.wake_all();
    op.is_new = true;
    if (tracer_ && op.plan != nothing_) tracer_->begin(op);
  }

  /// What it may copy at a stretch, through memory or a fabric.
  static std::uint64_t load_of(const operation& op) {
    std::uint64_t bytes = 0;
    for (int link = 0; link < std::ssize(op.links); ++link) {
      const std::uint64_t both_ways = op.links[link].unsent + op.code().links[link].inbound;
      const peer& other = *op.links[link].other;
      if (both_ways > initial_allowance && (other.is_near || other.takes_long_pieces()))
        bytes += std::min<std::uint64_t>(both_ways, 2UL * frame_header::longest);
    }
    return bytes;
  }

  void connect(operation& op) {
    if (op.among->failure) return fail(op);
    if (op.plan == nothing_) return op.unfinished > 0 ? matcher_.post(op) : void();
    for (int link = 0; link < std::ssize(op.links); ++link) {
      peer& other = *op.links[link].other;
      other.only_asked = false;
      other.operations.emplace_hint(other.operations.end(), op.entry.id, operation_link{&op, link});
      peers_.connect(other);
    }
    if (op.plan->site >= 0) steerer_.begin(op);
    if (is_message(op.entry.id.channel) && op.links.front().unsent > 0) sender_.announce(op);
    adopt(op.entry);
    for (int link = 0; link < std::ssize(op.links); ++link) departures_.check_present({&op, link});
  }

  void adopt(const ledger::entry& call) {
    if (call.peer >= 0) {
      matcher_.claim(call);
      if (peer* const other = peers_.find(call.peer)) receiver_.adopt(*other, call.id);
      return;
    }
    for (peer* other : peers_.all()) receiver_.adopt(*other, call.id);
  }

  void disconnect(operation& op) {
    operations_.erase(op);
    matcher_.unpost(op);
    detector_.end(op);
    idling_.remove_load(op.load);
    if (op.plan->site >= 0) steerer_.end(op);
    for (int link = 0; link < std::ssize(op.links); ++link) {
      peer& other = *op.links[link].other;
      sender::forget({&op, link});
      if (op.links[link].unfinished > 0) --other.awaited;
      other.operations.erase(op.entry.id);
      if (other.operations.empty()) other.out.pace.rest();
    }
  }

  void retire(operation& op) {
    if (op.lane >= 0) tracer_->end(op);
    --op.among->operations;
    operations_.give_back(op);
  }

  void fail(operation& op) {
    op.failed = true;
    loans_.call_in(op);
    if (is_stopped()) loans_.write_off();
    disconnect(op);
    failed_.push_back(&op);
  }

  void settle() {
    std::vector<group*> failed = groups_.take_new_failures();
    for (const group* among : failed) {
      for (peer* other : peers_.all()) receiver_.drop(*other, among->id);
      matcher_.drop(among->id);
      for (operation* op : operations_.of_group(among->id)) fail(*op);
    }
    // TCP would seek detours for ever, and UCX cannot sleep while it has something to send.
    for (const peer* other : peers_.all()) {
      if (!other->is_expelled() || is_stopped()) continue;
      if (transport* const carrier = pipes_.carrier_of(other->rank))
        carrier->forsake(other->rank, false);
    }
    // A peer that is merely slow to say goodbye has all that it needs, and is left in peace.
    std::erase_if(failed, [&](const group* among) {
      return state_ == state::closing && among->failure && among->failure->code == errc::timed_out;
    });
    if (!is_stopped()) notices_.spread(failed);
    for (const fault& what : groups_.take_newly_silent()) {
      if (state_ == state::running) notices_.tell_the_accused(what);
    }
  }

  /// Once other members have been told, and the buffers are back.
  bool may_report_failures() {
    if (is_stopped()) return true;
    if (const peer* const hopeless = loans_.collect()) {
      // No call is waiting for that peer, so nothing else would find it silent.
      if (!hopeless->is_lost() && !hopeless->is_expelled()) {
        const std::vector<int> silent{hopeless->rank};
        groups_.expel(context_.silence_of(silent, hopeless->rank, ""));
        return false;
      }
      groups_.expel(context_.blame(errc::peer_failed, context_.rank,
                                   {"had to close its transport to get back a buffer from ",
                                    context_.name_of(hopeless->rank)}));
      if (notices_.are_out() && !groups_.has_new_failures()) stop(false);
      return is_stopped();
    }
    return notices_.are_out() && loans_.empty();
  }

  /// Local work is rationed, so that a long copy does not keep the wires idle.
  void run_woken(operation& op) {
    if (op.among->failure) return;
    std::uint64_t ration = std::max<std::uint64_t>(262144, op.plan->what.element_size);
    bool steers = false;
    // Grants go first, and are on their way while it copies.
    const bool grants_first = std::exchange(op.is_new, false) && op.blocking && op.load > 0;
    std::size_t turns = (grants_first ? 1 : 2) * op.done.size();
    for (; turns > 0 && !op.woken.empty(); --turns) {
      const int id = op.woken.front();
      const task& work = op.task_at(id);
      if (work.link < 0 && ration < work.segment) break;
      op.woken.pop();
      op.states[id].woken = false;
      steers |= work.steered;
      if (work.steered) continue;
      op.states[id].ready = reach(work, op.done);
      if (work.kind == action::send) {
        sender_.offer_data(op, id);
      } else if (work.link >= 0) {
        receiver_.deliver(*op.links[work.link].other, op, id);
        sender_.offer_room(op, id);
      } else if (grants_first) {
        op.wake(id);
      } else {
        const std::uint64_t bytes =
            std::min(op.states[id].ready - op.done[id], ration - ration % work.segment);
        if (bytes > 0 && !work_locally(op, id, bytes)) return;
        ration -= bytes;
        if (op.done[id] < op.states[id].ready) op.wake(id);
      }
    }
    if (steers) steerer_.run(op);
  }

  bool work_locally(operation& op, int id, std::uint64_t bytes) {
    try {
      if (op.lane >= 0) tracer_->turn_to(op, tracer::activity::reducing);
      op.work_locally(id, bytes);
      if (op.lane >= 0) tracer_->turn_to(op, tracer::activity::wire);
    } catch (...) {
      op.thrown = std::current_exception();
      abandon(*op.among);
      return false;
    }
    context_.note_progress();
    return true;
  }

  state state_ = state::running;
  instant listening_until_{};
  instant returned_{};  // from that absence
  tracer* tracer_ = nullptr;
  std::shared_ptr<const prepared> nothing_ = std::make_shared<prepared>();
  std::deque<operation*> failed_;  // until their callers may hear
};

}  // namespace coppice::detail
