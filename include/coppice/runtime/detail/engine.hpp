// Runs one rank's programs over a transport. It never blocks and never reads a clock, so a test
// can run a whole job in one thread, in simulated time.
#pragma once

#include <coppice/core/list.hpp>
#include <coppice/runtime/detail/engine_state.hpp>
#include <coppice/runtime/detail/express.hpp>
#include <coppice/runtime/detail/inbox.hpp>
#include <coppice/runtime/detail/outbox.hpp>
#include <coppice/runtime/detail/transport.hpp>
#include <coppice/runtime/detail/watchdog.hpp>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

class engine final : engine_events {
 public:
  engine(int rank, network net, const engine_settings& settings, transport& pipes)
      : state_(rank, std::move(net), settings), pipes_(pipes) {
    pipes.attach(*this);
  }

  engine(const engine&) = delete;
  engine& operator=(const engine&) = delete;

  void start(const ready_call& call, instant now) { connect(begin(call, now)); }

  /// For use while no operation is active.
  express& short_path() { return express_; }

  /// Goes on with the call that the short path left unfinished.
  void take_over(instant now) {
    const express::progress so_far = express_.so_far();
    operation& op = begin(so_far.call, now);
    if (op.code().scratch_bytes > 0)
      std::memcpy(op.scratch.data(), so_far.scratch, op.code().scratch_bytes);
    for (int id = 0; id < std::ssize(op.done); ++id) {
      const short_step& step = op.plan->short_form[id];
      if (id == so_far.writing) {
        state_.peer_at(step.peer).outgoing.add_cargo({&op, id, step.length});
      } else if ((so_far.done >> id & 1U) != 0) {
        op.advance(id, step.length);
      } else {
        continue;
      }
      op.states[id].moved = step.length;
    }
    connect(op);
  }

  /// Does one round of work, and returns whether there is more that needs no event.
  bool advance(instant now) {
    state_.now = now;
    watchdog_.look();
    if (state_.failure) return false;
    for (operation* op : state_.active) run_woken(*op);
    bool more = outbox_.write_round();
    for (const operation* op : state_.active) more |= !op->woken.empty();
    state_.active.remove_if([](const operation* op) { return op->unfinished == 0; });
    return more;
  }

  /// When `advance` is next needed if no event comes.
  instant next_deadline() const { return std::min(watchdog_.next_look(), outbox_.next_paced()); }

  /// Whether all operations are complete, and after `begin_close`, all goodbyes answered.
  bool idle() const {
    if (!state_.active.empty()) return false;
    if (state_.suspected && (state_.closing || state_.suspected->what.code == errc::mismatch))
      return false;
    return !state_.closing ||
           std::none_of(state_.peers.begin(), state_.peers.end(),
                        [](const peer* other) { return watchdog::awaits_answer(*other); });
  }

  void begin_close(instant now) {
    state_.now = now;
    state_.closing = true;
    watchdog_.begin_closing();
    for (peer* other : state_.peers) state_.want_write(*other);
  }

  /// The last chance to see that ranks disagreed.
  void check_accounts() {
    const ledger::channel mine = state_.calls.state_of(collective_channel(0), -1);
    for (const peer* other : state_.peers) {
      if (other->waiting.held() > 0) {
        raise(state_.blame(errc::mismatch, other->rank,
                           {"sent data for a call that was never made here"}));
      } else if (other->left && other->its_calls.signature != mine.signature) {
        raise(state_.blame(errc::mismatch, other->rank,
                           {"made other collective calls: ", other->its_calls.next, " there, ",
                            mine.next, " here"}));
      }
    }
  }

  void use_network(const network& net) {
    state_.use_network(net);
    express_.forget();
  }

  void observe(traffic_observer* observer) { state_.observer = observer; }

  const std::optional<fault>& failure() const { return state_.failure; }
  void raise(fault what) { state_.raise(std::move(what)); }
  std::string name_of(int rank) const { return state_.name_of(rank); }

  /// A rank that an unfinished operation still has business with, or -1.
  int awaited() const {
    for (const operation* op : state_.active) {
      for (std::size_t link = 0; link < op->links.size(); ++link) {
        if (op->links[link].unfinished > 0) return op->code().links[link].peer;
      }
    }
    return -1;
  }

  /// Closes the transport, after passing on the failure if there is one and `tell` is set.
  void shut_down(bool tell) {
    std::string message;
    if (const std::optional<fault>& what = state_.failure; what && tell) {
      const std::array<std::int32_t, 2> head{static_cast<std::int32_t>(what->code), what->rank};
      message.assign(reinterpret_cast<const char*>(head.data()), sizeof head);
      message += what->cause;
    }
    if (!message.empty()) pipes_.notify(ranks_to_tell(), message);
    for (const instant until = clock::now() + std::chrono::seconds(1);
         pipes_.notifying() && clock::now() < until;) {
      pipes_.wait(until);
    }
    pipes_.shut_down(message.empty());
    state_.active.clear();
    express_.forget();
  }

 private:
  operation& begin(const ready_call& call, instant now) {
    state_.now = now;
    operation& op = idle_operation();
    op.reset(call.plan, call.data, now);
    op.entry = state_.calls.enter(call.channel, call.peer, op.plan->what, op.plan->fingerprint);
    return *state_.active.push_back(&op);
  }

  void connect(operation& op) {
    for (const program::link& link : op.code().links) {
      peer& partner = state_.peer_at(link.peer);
      partner.early_grants.reserve(2 * link.sends.size() + 8);
      if (!partner.open) pipes_.open(link.peer);
    }
    for (peer* known : state_.peers) {
      if (known->waiting.held() > 0 || !known->early_grants.empty()) inbox_.adopt(*known, op);
      if (known->left) inbox_.check_not_needed(*known, op);
    }
  }

  operation& idle_operation() {
    if (state_.active.size() == operations_.size())
      operations_.push_back(std::make_unique<operation>());
    return **std::find_if(operations_.begin(), operations_.end(), [&](const auto& op) {
      return std::find(state_.active.begin(), state_.active.end(), op.get()) == state_.active.end();
    });
  }

  /// Local work is rationed, so that a long copy does not keep the wires idle.
  void run_woken(operation& op) {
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
      op.work_locally(id, bytes);
      ration -= bytes;
      if (bytes > 0) state_.note_progress();
      if (op.done[id] < op.states[id].ready) op.wake(id);
    }
  }

  void run_transfer(operation& op, int id) {
    const task& work = op.task_at(id);
    peer& other = state_.peer_at(op.code().links[work.link].peer);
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

  /// Neighbours, before they see their pipes close, and ranks at each power of two away, so that
  /// the news reaches everyone in a few hops. In a small job its first bearer tells all.
  std::vector<int> ranks_to_tell() const {
    const int size = state_.net.size();
    const bool all = size <= 64 && state_.failure && !state_.failure->second_hand;
    std::vector<int> chosen(size, all ? 1 : 0);
    for (int distance = 1; distance < size; distance *= 2)
      chosen[(state_.rank + distance) % size] = 1;
    for (const peer* other : state_.peers) chosen[other->rank] = other->gone || other->left ? 0 : 1;
    std::vector<int> ranks;
    for (int rank = 0; rank < size; ++rank) {
      if (chosen[rank] != 0 && rank != state_.rank) ranks.push_back(rank);
    }
    return ranks;
  }

  void writable(int rank) override {
    peer& other = state_.peer_at(rank);
    other.heard |= !std::exchange(other.open, true);
    other.carrier = pipes_.carrier_of(rank);
    outbox_.written(other);
    state_.want_write(other);
  }

  std::span<std::byte> room(int rank) override { return inbox::room(state_.peer_at(rank)); }
  void filled(int rank, std::size_t bytes) override { inbox_.filled(state_.peer_at(rank), bytes); }
  void received(int rank, const_bytes bytes) override {
    peer& from = state_.peer_at(rank);
    from.open = true;  // it is owed a goodbye, even if this end cannot write yet
    if (!express_.catch_frames(from, bytes)) inbox_.received(from, bytes);
  }

  void parted(int rank) override {
    peer& other = state_.peer_at(rank);
    other.answered |= other.said_last;
  }

  /// A rank that fails because of another says so first, but by another path.
  void lost(int rank, std::string_view how) override {
    peer& other = state_.peer_at(rank);
    other.gone = true;
    const bool in_order = (other.left && other.outgoing.cargoes().empty()) || other.answered;
    if (!in_order)
      state_.suspect(state_.blame(errc::peer_failed, rank, {how}), std::chrono::milliseconds(50));
  }

  void notified(std::string_view message) override {
    std::array<std::int32_t, 2> head{};
    if (message.size() < sizeof head) return;
    std::memcpy(head.data(), message.data(), sizeof head);
    raise({static_cast<errc>(head[0]), head[1], std::string(message.substr(sizeof head)), true});
  }

  void broken(std::string_view cause) override {
    raise(state_.blame(errc::system, state_.rank, {cause}));
  }

  engine_state state_;
  transport& pipes_;
  inbox inbox_{state_};
  outbox outbox_{state_, pipes_};
  watchdog watchdog_{state_};
  express express_{state_, inbox_, pipes_};
  list<std::unique_ptr<operation>> operations_;
};

}  // namespace coppice::detail
