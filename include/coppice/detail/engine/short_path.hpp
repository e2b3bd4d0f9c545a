// The short path, for a call that was made before and whose messages are short and stay in the
// site. It writes the frames that the engine would, so each rank decides alone. At anything
// unusual, such as a late peer or a full pipe, it stops, and the engine takes the call over.
//
// The call enters the ledger only when it is complete. Until then the receiver takes it for a
// future one, and keeps those of its frames that `catch_frames` leaves.
#pragma once

#include <coppice/detail/base/payload_copy.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/operation_table.hpp>
#include <coppice/detail/engine/receiver.hpp>
#include <coppice/detail/engine/sender.hpp>
#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/engine/waiting_policy.hpp>

#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// A rank whose calls all complete at once must still answer its peers.
inline constexpr duration longest_neglect = std::chrono::milliseconds(1);

class short_path {
 public:
  enum class outcome {
    waiting,      // for a receive. The engine must not be used until it has gone on
    interrupted,  // see `progress`
    done,
    done_but_due,  // and the engine has something else to do
  };

  /// How far a call got. Its steps have a bit each.
  struct progress {
    ready_call call{};
    std::uint64_t done = 0;
    int writing = -1;  // a send that the transport has not finished
    const std::byte* scratch = nullptr;
  };

  short_path(engine_context& context, peer_table& peers, const group_table& groups,
             const operation_table& operations, receiver& in, const sender& out, matcher& receives,
             transport_set& pipes, waiting_policy& idling)
      : context_(context),
        peers_(peers),
        groups_(groups),
        operations_(operations),
        receiver_(in),
        sender_(out),
        matcher_(receives),
        pipes_(pipes),
        idling_(idling),
        scratch_(context.settings.memory) {}

  /// Remembers what a call was planned as, if it has a short form.
  void learn(group& among, const invocation& made, const options& how, const ready_call& call) {
    if (call.plan->short_form.empty() || is_uneven(made.kind)) return;
    for (const program::link& link : call.plan->code.links) {
      if (sender_.pace_of(link).limited() || link.peer == among.rank) return;
      peers_.at(among.members[link.peer]);
    }
    scratch_.reserve(call.plan->code.scratch_bytes);
    bases_[byte_range::first_scratch] = scratch_.data();
    const ledger::entry entry = call.blank_entry(among);
    shortcut& known = slot_for(among, made);
    ledger::channel& channel = among.calls.channel_at(call.channel, entry.peer);
    known.among = nullptr;
    known.steps = call.plan->short_form;
    known = {key_of(made, how), how.planner, call, &among, &channel, entry, std::move(known.steps)};
    for (std::size_t id = 0; id < known.steps.size(); ++id) {
      short_step& step = known.steps[id];
      if (step.member >= 0) step.other = peers_.find(among.members[step.member]);
      known.all |= bit(id);
      if (step.kind == action::receive) known.receives |= bit(id);
    }
  }

  void forget(const group& among) {
    for (shortcut& known : shortcuts_) {
      if (known.among == &among) known.among = nullptr;
    }
  }

  /// Returns false if it does not know the call. Otherwise `go_on` must follow.
  [[gnu::flatten]] bool begin(const group& among, const invocation& made, const options& how) {
    if (!operations_.empty() || among.failure || among.disputed) return false;
    shortcut& known = slot_for(among, made);
    if (known.among != &among || made.multicast || known.key != key_of(made, how) ||
        ((how.planner || known.planner) && how.planner != known.planner)) {
      return false;
    }
    begin(known, made);
    return true;
  }

  [[gnu::flatten]] outcome go_on(instant last_poll, bool may_wait) {
    const shortcut& known = *running_;
    if (!do_ready_steps()) return outcome::interrupted;
    // The first messages are on their way meanwhile.
    const bool has_listened = pipes_.rough_time() - last_poll < longest_neglect;
    while (done_ != known.all) {
      if (!may_wait) return has_listened ? outcome::waiting : outcome::interrupted;
      if (!await_receive() || !do_ready_steps()) return outcome::interrupted;
    }
    known.among->calls.record(*known.channel, known.entry);
    matcher_.claim(known.entry);
    context_.note_progress();
    const bool quiet = has_listened && !peers_.has_writes() && !groups_.has_suspicions() &&
                       !groups_.has_new_failures();
    return quiet ? outcome::done : outcome::done_but_due;
  }

  /// Takes the frames that the running call waits for off the front, and says if that was all.
  bool catch_frames(peer& from, const_bytes& bytes) {
    if (wanted_ == 0 || from.in.header_bytes > 0 || from.in.payload_left > 0 || from.is_expelled())
      return false;
    while (const std::size_t size = catch_frame(from, bytes)) {
      bytes = bytes.subspan(size);
      if (bytes.empty()) return true;
    }
    return false;
  }

  const prepared& last_plan() const { return *running_->call.plan; }
  progress so_far() const { return {running_->call, done_, writing_, scratch_.data()}; }

 private:
  /// All that the checks and the plan of a call depend on, besides its planner.
  struct call_key {
    std::size_t input = 0;
    std::size_t output = 0;
    std::size_t element_size = 0;
    std::uintptr_t overlap = 0;
    std::uint64_t root_and_key = 0;
    std::uint64_t flags = 0;

    friend bool operator==(const call_key&, const call_key&) = default;
  };

  struct shortcut {
    call_key key{};
    any_planner planner{};
    ready_call call{};
    group* among = nullptr;  // null in an empty slot
    ledger::channel* channel = nullptr;
    ledger::entry entry{};
    std::vector<short_step> steps{};
    std::uint64_t all = 0;
    std::uint64_t receives = 0;
  };

  static std::uint64_t bit(std::size_t id) { return std::uint64_t{1} << id; }

  static call_key key_of(const invocation& made, const options& how) {
    const auto in = reinterpret_cast<std::uintptr_t>(made.input.data());
    const auto out = reinterpret_cast<std::uintptr_t>(made.output.data());
    const bool apart = in >= out + made.output.size() || out >= in + made.input.size();
    const auto field = [](auto value, unsigned at) {
      return static_cast<std::uint64_t>(value) << at;
    };
    return {made.input.size(),
            made.output.size(),
            made.element_size,
            apart ? 0 : in + made.input.size() - out,
            field(made.root, 32) | how.key,
            field(made.kind, 0) | field(made.reduction.order, 8) | field(made.reduction.exact, 16) |
                field(made.sends, 17) | field(how.reproducible, 18) | field(how.sustained, 19) |
                field(how.steering != nullptr, 20) | field(made.match, 24) |
                field(made.reduction.id.bits(), 32)};
  }

  /// Calls that differ only in their kind, their peer or their operator seldom share a slot.
  shortcut& slot_for(const group& among, const invocation& made) {
    const std::uint64_t size = made.input.size() + made.output.size();
    const std::uint64_t kind = static_cast<std::uint64_t>(made.kind) + (made.sends ? 1 : 0);
    const std::uint64_t rest = among.id + size + (std::uint64_t{made.reduction.id.bits()} << 20U);
    return shortcuts_[(kind + 11 * static_cast<std::uint64_t>(made.root) +
                       (rest * 0x9e37'79b9'7f4a'7c15U >> 58U)) %
                      shortcuts_.size()];
  }

  void begin(shortcut& known, const invocation& made) {
    running_ = &known;
    steps_ = known.steps.data();
    done_ = 0;
    writing_ = -1;
    operands& data = known.call.data;
    if (made.kind != collective::barrier) data = operands_of(made);
    bases_[byte_range::input] = const_cast<std::byte*>(data.input);  // only read
    bases_[byte_range::output] = data.output;
    ledger::number(*known.channel, known.entry);
  }

  std::byte* at(const byte_range& place) const { return bases_[place.buffer] + place.offset; }
  bool is_ready(int id) const { return (steps_[id].needs & ~done_) == 0; }

  frame_header header_of(const short_step& step) const {
    return frame_header::of(frame_kind::data_on_credit, running_->entry.id,
                            running_->entry.record.signature + step.length,
                            static_cast<int>(step.stream), step.length);
  }

  /// A step needs only earlier ones, so one pass does all that can be done.
  bool do_ready_steps() {
    for (std::uint64_t rest = running_->all & ~(done_ | running_->receives); rest != 0;
         rest &= rest - 1) {
      const int id = std::countr_zero(rest);
      if (!is_ready(id)) continue;
      const short_step& step = steps_[id];
      if (step.kind == action::send) {
        if (!send(id)) return false;
      } else if (!step.is_plain) {
        fold(id);
      } else if (step.kind == action::combine) {
        const reducer& op = running_->call.data.reduction;
        op.apply(op.state, at(step.left), at(step.right), at(step.target), step.length);
      } else if (at(step.target) != at(step.left)) {
        copy_payload(at(step.target), at(step.left), step.length);
      }
      done_ |= bit(id);
    }
    return true;
  }

  [[gnu::noinline]] void fold(int id) {
    const program& code = running_->call.plan->code;
    float_work{code, *running_->call.data.reduction.folds, bases_}.run(code.tasks[id], 0,
                                                                       steps_[id].length);
  }

  bool send(int id) {
    const short_step& step = steps_[id];
    peer& to = *step.other;
    const std::uint64_t cost = unexpected_queue::cost_of(step.length);
    if (to.pipe != pipe_state::writable || !to.is_present() || to.out.credit < cost) return false;
    to.out.credit -= cost;
    frame_header header = header_of(step);
    header.credit = static_cast<std::uint32_t>(std::exchange(to.in.owed, 0));
    const auto pieces = to.out.frames.lay_out(header, {at(step.left), step.length});
    if (!(to.carrier ? to.carrier->write(to.rank, pieces) : pipes_.write(to.rank, pieces))) {
      writing_ = id;
      to.out.frames.hold();
      to.pipe = pipe_state::busy;
      return false;
    }
    if (!to.out.early_grants.empty()) receiver_.forget_old_grants(to, running_->entry.id);
    return true;
  }

  /// Polls for the first receive that is missing, and returns whether any has come.
  bool await_receive() {
    const std::uint64_t missing = running_->receives & ~done_;
    const int first = std::countr_zero(missing);
    const short_step& step = steps_[first];
    peer& from = *step.other;
    const std::uint64_t before = done_;
    bool news = true;
    instant since{};
    for (int polls = 0; done_ == before; ++polls) {
      if (news && from.in.unexpected.held() > 0) {
        const receiver::claim found =
            receiver_.claim_unexpected(from, header_of(step), at(step.target));
        if (found == receiver::claim::taken) done_ |= bit(first);
        if (found != receiver::claim::absent) return found == receiver::claim::taken;
      }
      if (polls > 0 && !may_linger(polls, since)) return false;
      wanted_ = missing;
      news = from.carrier ? from.carrier->poll() : pipes_.poll();
      wanted_ = 0;
    }
    return true;
  }

  /// The engine, which polls every transport, has the other half of the time.
  bool may_linger(int polls, instant& since) const {
    const int period = idling_.polls_per_look();
    return (polls & (period - 1)) != 0 || lingers(polls == period, since);
  }

  [[gnu::noinline]] bool lingers(bool is_first_look, instant& since) const {
    instant now = clock::now();
    if (is_first_look) since = now;
    return idling_.lingers(now, 2 * (now - since));
  }

  std::size_t catch_frame(peer& from, const_bytes bytes) {
    if (bytes.size() <= sizeof(frame_header)) return 0;
    const frame_header header = frame_header::from(bytes.data());
    for (std::uint64_t rest = wanted_ & ~done_; rest != 0; rest &= rest - 1) {
      const int id = std::countr_zero(rest);
      const short_step& step = steps_[id];
      if (step.other != &from || !header.says_the_same_as(header_of(step))) continue;
      if (bytes.size() < sizeof header + step.length || !is_ready(id)) return 0;
      copy_payload(at(step.target), bytes.data() + sizeof header, step.length);
      done_ |= bit(id);
      ++from.in.reads;
      ++from.in.data_reads;
      from.out.credit += header.credit;
      receiver_.repay(from, unexpected_queue::cost_of(step.length));
      if (traffic_observer* observer = running_->among->observer)
        observer->received(step.member, step.length);
      return sizeof header + step.length;
    }
    return 0;
  }

  engine_context& context_;
  peer_table& peers_;
  const group_table& groups_;
  const operation_table& operations_;
  receiver& receiver_;
  const sender& sender_;
  matcher& matcher_;
  transport_set& pipes_;
  waiting_policy& idling_;
  std::array<shortcut, 64> shortcuts_{};
  raw_memory scratch_;

  shortcut* running_ = nullptr;
  const short_step* steps_ = nullptr;
  std::array<std::byte*, 3> bases_{};  // by buffer
  std::uint64_t done_ = 0;
  std::uint64_t wanted_ = 0;  // receives, and only during a poll
  int writing_ = -1;
};

}  // namespace coppice::detail
