#pragma once

#include <coppice/detail/base/kernels.hpp>
#include <coppice/detail/base/payload_copy.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/engine/envelope.hpp>
#include <coppice/detail/engine/float_work.hpp>
#include <coppice/detail/engine/group.hpp>
#include <coppice/detail/engine/ledger.hpp>
#include <coppice/detail/engine/raw_memory.hpp>
#include <coppice/detail/engine/short_form.hpp>
#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/schedule/detail/program.hpp>

#include <algorithm>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

struct site_call;

/// A call, planned and compiled for this rank.
struct prepared {
  call what{};
  std::uint64_t fingerprint = 0;
  std::string algorithm{};
  std::uint64_t segment = 0;
  program code{};
  std::vector<short_step> short_form{};
  std::shared_ptr<const site_call> among_sites{};  // if it is steered
  int site = -1;                                   // that this rank then leads, if any
};

struct operands {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  reducer reduction{};
};

/// A send's plan reads its output.
inline operands operands_of(const invocation& made) {
  return {made.input.data(),
          made.sends ? const_cast<std::byte*>(made.input.data()) : made.output.data(),
          made.reduction};
}

/// All that the engine needs to start a call.
struct ready_call {
  std::shared_ptr<const prepared> plan{};  // null if there is nothing to do, or no message yet
  std::uint64_t channel = 0;
  int peer = -1;  // of a send or a receive
  operands data{};
  std::shared_ptr<const prepared> confirms{};  // another call, which this one has ranks compare
  std::shared_ptr<const steering::any_policy> policy{};  // null for the default
  wish wanted{};  // of a receive. With a plan, only its `match` counts

  bool is_message() const { return plan && detail::is_message(channel); }

  bool sends(const group& among) const {
    return is_message() && channel == pair_channel(among.rank, peer, true, key_in(channel));
  }

  wish wish_in(const group& among) const {
    if (!is_message()) return wanted;
    return {wanted.match, among.members[peer], key_in(channel), plan->what.bytes(),
            plan->what.element_size};
  }

  ledger::entry blank_entry(const group& among) const {
    const prepared& stated = confirms ? *confirms : *plan;
    return ledger::blank_entry({among.id, channel}, peer < 0 ? -1 : among.members[peer],
                               stated.what, data.reduction.id, stated.fingerprint,
                               stated.algorithm);
  }
};

struct peer;

/// First in, first out, with room for each task once.
class task_queue {
 public:
  void reset(std::size_t tasks) {
    ids_.resize(tasks);
    first_ = count_ = 0;
  }

  bool empty() const { return count_ == 0; }
  int front() const { return ids_[first_]; }
  void push(int id) { ids_[wrap(first_ + count_++)] = id; }

  void pop() {
    first_ = wrap(first_ + 1);
    --count_;
  }

 private:
  std::size_t wrap(std::size_t at) const { return at < ids_.size() ? at : at - ids_.size(); }

  std::vector<int> ids_;
  std::size_t first_ = 0;
  std::size_t count_ = 0;
};

/// One run of a prepared call. It is reused, with its memory, for later calls.
struct operation {
  struct task_state {
    std::uint64_t moved = 0;  // put in frames, or announced by them
    std::uint64_t ready = 0;  // what its dependencies allow
    std::uint64_t granted = 0;
    bool windowed = false;  // a send that must keep within its grant
    bool woken = false;
  };

  struct link_state {
    std::size_t unfinished = 0;
    std::uint64_t unsent = 0;
    rate chunk_pace{};
    peer* other = nullptr;
    std::size_t* awaited = nullptr;  // the peer's count, of which this is one while unfinished
    // Which of the sender's queues it is in.
    bool queued_granted = false;
    bool queued_on_credit = false;
    bool envelope_due = false;
    bool grant_due = false;
    bool grant_deferred = false;
  };

  struct roll_state {
    instant alarm = instant::max();  // on the way to the deadline
    std::optional<std::uint64_t> bytes_at_alarm{};
    bool called = false;
    bool warned = false;
    std::vector<std::pair<int, standing>> answers{};
  };

  operation(std::pmr::memory_resource* memory, std::vector<operation*>& runnable)
      : scratch(memory), runnable_(runnable) {}

  std::size_t slot = 0;      // in the table
  std::uint64_t serial = 0;  // rises with each start
  group* among = nullptr;
  void* owner = nullptr;
  instant deadline = instant::max();
  std::shared_ptr<const prepared> plan;
  std::shared_ptr<const steering::any_policy> policy;
  ledger::entry entry;
  operands data;
  instant started{};
  std::vector<std::uint64_t> done;
  std::vector<task_state> states;
  std::vector<link_state> links;
  task_queue woken;  // tasks whose dependencies have moved
  std::size_t unfinished = 0;
  std::uint64_t load = 0;  // see waiting_policy
  raw_memory scratch;
  roll_state roll;
  std::exception_ptr thrown;  // by the user's operator
  bool blocking = false;      // so the rank polls until it ends
  bool failed = false;
  bool is_new = false;  // none of its tasks has had a turn
  bool queued = false;  // among the runnable
  int lane = -1;        // in the trace

  // Of a receive or a probe.
  wish wanted;
  received found;
  bool posted = false;             // with the matcher
  std::optional<fault> dismissal;  // what ended it unmatched

  const program& code() const { return plan->code; }
  const task& task_at(int id) const { return plan->code.tasks[id]; }
  bool reduces() const { return data.reduction.apply != nullptr; }

  void reset(std::shared_ptr<const prepared> next, const operands& buffers) {
    plan = std::move(next);
    data = buffers;
    unfinished = code().tasks.size();
    scratch.reserve(code().scratch_bytes);
    done.assign(unfinished, 0);
    states.assign(unfinished, {});
    links.clear();
    for (const program::link& link : code().links) {
      links.push_back({link.sends.size() + link.receives.size()});
      for (const int id : link.sends) links.back().unsent += task_at(id).length;
    }
    thrown = nullptr;
    failed = false;
    found = {};
    dismissal.reset();
    woken.reset(unfinished);
  }

  /// Resets it to move one message that no planner has seen. `other` is a rank of its group.
  void become_message(bool sends, int other, const envelope& sent) {
    if (!own_plan_) own_plan_ = std::make_shared<prepared>(prepared{.algorithm = "direct"});
    const std::uint64_t size = sent.bytes % sent.element_size == 0 ? sent.element_size : 1;
    own_plan_->what = {collective::send_receive, sent.bytes / size, size,
                       sends ? among->rank : other};
    own_plan_->code.tasks.resize(1);
    task& work = own_plan_->code.tasks.front();
    work.kind = sends ? action::send : action::receive;
    work.link = 0;
    work.length = work.segment = sent.length();
    (sends ? work.left : work.target).assign(1, {{byte_range::output, 0, work.length}});
    own_plan_->code.links.resize(1);
    program::link& link = own_plan_->code.links.front();
    link.peer = other;
    link.sends.assign(sends ? 1 : 0, 0);
    link.receives.assign(sends ? 0 : 1, 0);
    link.inbound = sends ? 0 : work.length;
    reset(own_plan_, sent.bytes > 0 ? data : operands{nullptr, &token_});
  }

  void wake_all() {
    for (int id = 0; id < std::ssize(done); ++id) wake(id);
    enqueue();
  }

  /// What a stream's frames carry, so that its two ends see if they disagree in any way.
  std::uint64_t seal_of(int id) const { return entry.record.signature + task_at(id).length; }

  /// Whether bytes are yet to cross that link.
  bool needs(int link) const {
    for (const std::vector<int>* side : {&code().links[link].sends, &code().links[link].receives}) {
      for (const int id : *side) {
        if (states[id].moved < task_at(id).length) return true;
      }
    }
    return false;
  }

  void wake(int id) {
    if (!std::exchange(states[id].woken, true)) woken.push(id);
    enqueue();
  }

  void advance(int id, std::uint64_t bytes) {
    const task& work = task_at(id);
    done[id] += bytes;
    for (const int waiting : work.wakes) wake(waiting);
    if (done[id] < work.length) return;
    if (--unfinished == 0) enqueue();
    if (work.link >= 0 && --links[work.link].unfinished == 0) --*links[work.link].awaited;
  }

  const_bytes readable(const std::vector<piece>& pieces, std::uint64_t position,
                       std::uint64_t most) const {
    const byte_range run = code().locate(pieces, position);
    const std::byte* base = run.buffer == byte_range::input ? data.input : writable_base(run);
    return {base + run.offset, std::min(run.size, most)};
  }

  /// The run of a send's or a receive's memory that has `part` in it, if it is among the first few.
  const_bytes run_around(int id, const_bytes part) const {
    constexpr int most_runs = 64;
    const task& work = task_at(id);
    std::uint64_t at = 0;
    for (int count = 0; count < most_runs && at < work.length; ++count) {
      const const_bytes run =
          readable(work.kind == action::send ? work.left : work.target, at, work.length - at);
      if (std::less_equal{}(run.data(), part.data()) &&
          std::less_equal{}(part.data() + part.size(), run.data() + run.size())) {
        return run;
      }
      at += run.size();
    }
    return part;
  }

  /// Where a task's next bytes go.
  std::span<std::byte> room(int id, std::uint64_t most) const {
    return room_at(id, done[id], most);
  }

  std::span<std::byte> room_at(int id, std::uint64_t position, std::uint64_t most) const {
    const byte_range run = code().locate(task_at(id).target, position);
    return {writable_base(run) + run.offset, std::min(run.size, most)};
  }

  /// Copies to a task's room. What is too long for the cache, and is not passed on, goes past it.
  void store(int id, std::byte* to, const_bytes bytes) const {
    constexpr std::uint64_t beyond_cache = 16U << 20U;
    const task& work = task_at(id);
    const bool is_cold = work.length >= beyond_cache && work.wakes.empty();
    (is_cold ? copy_past_cache : copy_payload)(to, bytes.data(), bytes.size());
  }

  /// Only for a reduction that has folds. The input is only read.
  float_work on_floats() const {
    return {code(),
            *data.reduction.folds,
            {const_cast<std::byte*>(data.input), data.output, scratch.data()}};
  }

  /// Copies or combines up to `bytes` more.
  void work_locally(int id, std::uint64_t bytes) {
    const task& work = task_at(id);
    while (bytes > 0 && work.how != task::method::plain) {
      const std::uint64_t count = on_floats().run(work, done[id], bytes);
      advance(id, count);
      bytes -= count;
    }
    while (bytes > 0) {
      const std::span<std::byte> out = room(id, bytes);
      const const_bytes left = readable(work.left, done[id], out.size());
      std::size_t count = left.size();
      if (work.kind == action::combine) {
        const const_bytes right = readable(work.right, done[id], count);
        count = right.size();
        data.reduction.apply(data.reduction.state, left.data(), right.data(), out.data(), count);
      } else if (out.data() != left.data()) {
        store(id, out.data(), left);
      }
      advance(id, count);
      bytes -= count;
    }
  }

  /// Combines a receive's next bytes from where they are, if their turn has come, and returns how
  /// many. A user's operator is left for later, since it may throw and a transport is the caller.
  /// So is one that is traced.
  std::size_t combine_on_arrival(int id, const_bytes arrived) {
    const int next = id + 1;
    if (!task_at(id).feeds_next || data.reduction.state || done[next] != done[id] || lane >= 0)
      return 0;
    const task& work = task_at(next);
    done[id] += arrived.size();
    const std::uint64_t limit = reach(work, done);
    done[id] -= arrived.size();
    if (limit <= done[next]) return 0;
    if (work.how == task::method::fold) {
      const std::size_t count =
          on_floats().run(work, done[next], limit - done[next], arrived.data());
      advance(next, count);
      return count;
    }
    const bool peer_first = task_at(id).peer_first;
    const std::span<std::byte> out = room(next, limit - done[next]);
    const const_bytes own = readable(peer_first ? work.right : work.left, done[next], out.size());
    data.reduction.apply(nullptr, peer_first ? arrived.data() : own.data(),
                         peer_first ? own.data() : arrived.data(), out.data(), own.size());
    advance(next, own.size());
    return own.size();
  }

 private:
  std::byte* writable_base(const byte_range& run) const {
    return run.buffer == byte_range::output ? data.output : scratch.data();
  }

  void enqueue() {
    if (queued) return;
    runnable_.push_back(this);
    queued = true;
  }

  std::vector<operation*>& runnable_;
  std::shared_ptr<prepared> own_plan_;
  std::byte token_{};  // what an empty message carries
};

/// An operation's business with one peer.
struct operation_link {
  operation* op = nullptr;
  int link = 0;

  operation::link_state& state() const { return op->links[link]; }
  const program::link& code() const { return op->code().links[link]; }
};

}  // namespace coppice::detail
