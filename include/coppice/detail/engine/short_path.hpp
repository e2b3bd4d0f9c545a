// The short path, for a call that was made before and whose messages are short and stay in the
// site. It writes the frames that the engine would, so each rank decides alone. At anything
// unusual, such as a late peer or a full pipe, it stops, and the engine takes the call over.
//
// The call enters the ledger only when it is complete. Until then the receiver takes it for a
// future one, and keeps those of its frames that `catch_frames` leaves.
#pragma once

#include <coppice/detail/base/payload_copy.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/engine/call_key.hpp>
#include <coppice/detail/engine/context.hpp>
#include <coppice/detail/engine/group_table.hpp>
#include <coppice/detail/engine/operation_table.hpp>
#include <coppice/detail/engine/receiver.hpp>
#include <coppice/detail/engine/sender.hpp>
#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/engine/waiting_policy.hpp>

#include <algorithm>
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
    waiting,  // for a receive. The engine must not be used until it has gone on
    done,
    needs_engine,  // to take the call over, or for something else if it `is_complete`
  };

  /// How far a call got. Its steps have a bit each.
  struct progress {
    ready_call call{};
    std::uint64_t done = 0;
    int writing = -1;  // a send that the transport has not finished
    const std::byte* scratch = nullptr;
  };

  short_path(engine_context& context, peer_table& peers, const group_table& groups,
             const operation_table& operations, receiver& in, sender& out, matcher& receives,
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
      const auto is_long = [&](int id) {
        return sender::waits_in_any_case(call.plan->code, id, among, true);
      };
      if (std::ranges::any_of(link.sends, is_long) || std::ranges::any_of(link.receives, is_long))
        return;
      peers_.at(among.members[link.peer]);
    }
    for (const short_step& step : call.plan->short_form) {
      if (step.member >= 0 && !suits(step, peers_.at(among.members[step.member]), made)) return;
    }
    scratch_.reserve(call.plan->code.scratch_bytes);
    bases_[byte_range::first_scratch] = scratch_.data();
    const ledger::entry entry = call.blank_entry(among);
    shortcut& known = slot_for(among, made);
    ledger::channel& channel = among.calls.channel_at(call.channel, entry.peer);
    known.among = nullptr;
    known.steps = call.plan->short_form;
    known = {{made, how}, call, &among, &channel, entry, std::move(known.steps)};
    for (std::size_t id = 0; id < known.steps.size(); ++id) {
      short_step& step = known.steps[id];
      if (step.member >= 0) step.other = peers_.find(among.members[step.member]);
      step.kind_and_length =
          frame_header::of(frame_kind::data_on_credit, {}, 0, 0, step.length).kind_and_length;
      known.all |= bit(id);
      if (step.kind == action::receive) known.receives |= bit(id);
      if (step.kind == action::send && step.needs == 0 && !known.first_to)
        known.first_to = step.other;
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
    if (known.among != &among) return false;
    if (const peer* to = known.first_to; to && to->mapping && to->pipe == pipe_state::writable)
      to->mapping->expect_write();
    if (!known.key.fits(made, how)) [[unlikely]]
      return false;
    begin(known, made);
    return true;
  }

  /// Inlined behind the tests of `begin`, g++ would take it for cold code, and make it slow.
  [[gnu::flatten, gnu::noinline]] outcome go_on(instant last_poll, bool may_wait) {
    const shortcut& known = *running_;
    if (!(known.all == 1 ? do_lone_step(may_wait) : do_ready_steps(may_wait)))
      return outcome::needs_engine;
    // The first messages are on their way meanwhile.
    const bool has_listened = pipes_.rough_time() - last_poll < longest_neglect;
    while (done_ != known.all) {
      if (!may_wait) return has_listened ? outcome::waiting : outcome::needs_engine;
      if (!(known.all == 1 ? await_lone_receive() : await_any_receive() && do_ready_steps(true)))
        return outcome::needs_engine;
    }
    known.among->calls.record(*known.channel, known.entry);
    matcher_.claim(known.entry);
    context_.note_progress();
    const bool quiet = has_listened && (!peers_.has_writes() || write_to_peers()) &&
                       !groups_.has_suspicions() && !groups_.has_new_failures();
    return quiet ? outcome::done : outcome::needs_engine;
  }

  /// Takes the frames that the running call waits for off the front, and says if that was all.
  bool catch_frames(peer& from, const_bytes& bytes) {
    if (wanted_ == 0 || !from.is_between_frames()) return false;
    while (const std::size_t size =
               &from == partial_.from ? catch_rest(bytes) : catch_frame(from, bytes)) {
      bytes = bytes.subspan(size);
      if (bytes.empty()) return true;
    }
    return false;
  }

  /// Whether that call is polling for receives, of which none is from that peer.
  bool awaits_only_others(operation_id call, const peer& from) const {
    for (std::uint64_t rest = wanted_ & ~done_; rest != 0; rest &= rest - 1) {
      if (steps_[std::countr_zero(rest)].other == &from) return false;
    }
    return wanted_ != 0 && running_->entry.id == call;
  }

  const prepared& last_plan() const { return *running_->call.plan; }
  bool is_complete() const { return done_ == running_->all; }
  progress so_far() const { return {running_->call, done_, writing_, scratch_.data()}; }

 private:
  static constexpr std::size_t slots = 64;
  /// A reader of longer ones that is close on its writer's heels only slows it.
  static constexpr std::size_t longest_in_place = 1024;

  struct shortcut {
    call_key key{};
    ready_call call{};
    group* among = nullptr;  // null in an empty slot
    ledger::channel* channel = nullptr;
    ledger::entry entry{};
    std::vector<short_step> steps{};
    std::uint64_t all = 0;
    std::uint64_t receives = 0;
    const peer* first_to = nullptr;  // if the call begins with a send
  };

  /// A frame of which only the start has come. The receiver knows nothing of it.
  struct partial_frame {
    peer* from = nullptr;  // null if there is none, as always outside `await_receive`
    int step = 0;
    std::size_t arrived = 0;  // of the payload
    frame_header header{};
  };

  /// A longer message must need no grant. Between hosts or in a reduction, the engine has it copied
  /// once less.
  static bool suits(const short_step& step, const peer& other, const invocation& made) {
    return step.length <= short_step::longest ||
           (other.is_near && !reduces(made.kind) && step.length <= other.in.allowance() / 4);
  }

  static std::uint64_t bit(std::size_t id) { return std::uint64_t{1} << id; }

  /// Calls that differ only in their kind, their peer or their operator seldom share a slot.
  shortcut& slot_for(const group& among, const invocation& made) {
    const std::uint64_t size = made.input.size() + made.output.size();
    const std::uint64_t kind = static_cast<std::uint64_t>(made.kind) + (made.sends ? 1 : 0);
    const std::uint64_t rest = among.id + size + (std::uint64_t{made.reduction.id.bits()} << 20U);
    return shortcuts_[(kind + 11 * static_cast<std::uint64_t>(made.root) +
                       (rest * 0x9e37'79b9'7f4a'7c15U >> 58U)) %
                      slots];
  }

  void begin(shortcut& known, const invocation& made) {
    running_ = &known;
    steps_ = known.steps.data();
    done_ = 0;
    writing_ = -1;
    operands& data = known.call.data;
    if (made.kind != collective::barrier) {
      const operands given = operands_of(made);
      data.input = given.input;
      data.output = given.output;
    }
    if (made.reduction.apply) {  // the rest of an operator is in the key
      data.reduction.apply = made.reduction.apply;
      data.reduction.state = made.reduction.state;
      data.reduction.folds = made.reduction.folds;
    }
    bases_[byte_range::input] = const_cast<std::byte*>(data.input);  // only read
    bases_[byte_range::output] = data.output;
    ledger::number(*known.channel, known.entry);
  }

  std::byte* at(const byte_range& place) const { return bases_[place.buffer] + place.offset; }
  bool is_ready(int id) const { return (steps_[id].needs & ~done_) == 0; }

  frame_header header_of(const short_step& step) const {
    const ledger::entry& call = running_->entry;
    return {step.kind_and_length,
            step.stream,
            call.id.group,
            call.id.channel,
            call.id.sequence,
            0,
            call.record.signature + step.length};
  }

  /// Most short calls at most ranks are one send or one receive.
  bool do_lone_step(bool may_wait) {
    if (running_->receives != 0 || done_ != 0) return true;
    if (!running_->first_to) return do_ready_steps(may_wait);
    if (!send(0, may_wait)) return false;
    done_ = bit(0);
    return true;
  }

  bool await_lone_receive() { return take_in_place(0) || await_receive(); }

  bool await_any_receive() {
    const std::uint64_t missing = running_->receives & ~done_;
    const int first = std::countr_zero(missing);
    return (missing == bit(first) && is_ready(first) && take_in_place(first)) || await_receive();
  }

  /// A step needs only earlier ones, so one pass does all that can be done.
  bool do_ready_steps(bool may_wait) {
    for (std::uint64_t rest = running_->all & ~(done_ | running_->receives); rest != 0;
         rest &= rest - 1) {
      const int id = std::countr_zero(rest);
      if (!is_ready(id)) continue;
      const short_step& step = steps_[id];
      if (step.kind == action::send) {
        if (!send(id, may_wait)) return false;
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

  bool send(int id, bool may_wait) {
    const short_step& step = steps_[id];
    peer& to = *step.other;
    const std::uint64_t cost = unexpected_queue::cost_of(step.length);
    if (to.out.credit < cost && !(may_wait && await_credit(to, cost))) return false;
    if (to.pipe != pipe_state::writable || !to.is_present()) return false;
    to.out.credit -= cost;
    frame_header header = header_of(step);
    header.credit = static_cast<std::uint32_t>(std::exchange(to.in.owed, 0));
    const const_bytes payload{at(step.left), step.length};
    const std::size_t size = sizeof header + payload.size();
    if (std::byte* const place = to.mapping ? to.mapping->reserve(size) : nullptr) {
      header.put(place);
      copy_payload(place + sizeof header, payload.data(), payload.size());
      to.mapping->commit(size);
    } else if (!write(to, to.out.frames.lay_out(header, payload))) {
      writing_ = id;
      return false;
    }
    if (!to.out.early_grants.empty()) receiver_.forget_old_grants(to, running_->entry.id);
    return true;
  }

  [[gnu::noinline]] bool write(peer& to, std::span<const const_bytes> pieces) {
    if (to.carrier ? to.carrier->write(to.rank, pieces) : pipes_.write(to.rank, pieces))
      return true;
    to.out.frames.hold();
    to.pipe = pipe_state::busy;
    return false;
  }

  /// Mostly to hand back credit. Returns whether that was all.
  [[gnu::noinline]] bool write_to_peers() { return !sender_.write_round(); }

  bool poll(peer& from) { return from.carrier ? from.carrier->poll() : pipes_.poll(); }

  /// A peer that sends a grant may have no credit to give.
  [[gnu::noinline]] bool await_credit(peer& to, std::uint64_t cost) {
    instant since{};
    for (int polls = 1; to.pipe == pipe_state::writable; ++polls) {
      poll(to);
      if (to.out.credit >= cost) return true;
      if (!to.out.early_grants.empty() || !may_linger(polls, since)) break;
    }
    return false;
  }

  /// Watches one pipe for a moment, and takes the receive's frame if it is the next there. A poll
  /// would have to find out whose it is after it has come.
  bool take_in_place(int id) {
    const short_step& step = steps_[id];
    peer& from = *step.other;
    if (step.length > longest_in_place || !from.mapping || from.is_lost() ||
        !from.is_between_frames() || from.in.unexpected.held() > 0)
      return false;
    const_bytes bytes = from.mapping->peek();
    for (int looks = 1; bytes.empty() && looks < idling_.polls_per_look(); ++looks)
      bytes = from.mapping->peek();
    if (bytes.size() != sizeof(frame_header) + step.length) return false;
    const frame_header header = frame_header::from(bytes.data());
    if (!header.says_the_same_as(header_of(step))) return false;
    copy_payload(at(step.target), bytes.data() + sizeof header, step.length);
    from.mapping->skip();
    from.only_asked = false;
    end_receive(from, id, header.credit);
    return true;
  }

  /// Returns whether any receive has come.
  [[gnu::noinline, gnu::flatten]] bool await_receive() try {
    const bool has_come = poll_for_receive();
    if (partial_.from) [[unlikely]]
      pass_on_partial_frame();
    return has_come;
  } catch (...) {
    wanted_ = 0;
    if (partial_.from) pass_on_partial_frame();
    throw;
  }

  /// The receiver gets the bytes that were kept from it, and so is ready for the rest.
  [[gnu::noinline]] void pass_on_partial_frame() {
    peer& from = *std::exchange(partial_.from, nullptr);
    receiver_.received(from, std::as_bytes(std::span(&partial_.header, 1)));
    receiver_.received(from, {at(steps_[partial_.step].target), partial_.arrived});
  }

  /// Polls the peer of the first receive that is missing.
  bool poll_for_receive() {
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
      news = poll(from);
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
      if (!is_ready(id)) return 0;
      if (bytes.size() < sizeof header + step.length) return catch_start(from, id, bytes);
      copy_payload(at(step.target), bytes.data() + sizeof header, step.length);
      end_receive(from, id, header.credit);
      return sizeof header + step.length;
    }
    return 0;
  }

  [[gnu::noinline]] std::size_t catch_start(peer& from, int id, const_bytes bytes) {
    if (partial_.from) return 0;
    partial_ = {&from, id, 0, frame_header::from(bytes.data())};
    return sizeof(frame_header) + catch_rest(bytes.subspan(sizeof(frame_header)));
  }

  [[gnu::noinline]] std::size_t catch_rest(const_bytes bytes) {
    const short_step& step = steps_[partial_.step];
    const std::size_t count = std::min<std::size_t>(bytes.size(), step.length - partial_.arrived);
    copy_payload(at(step.target) + partial_.arrived, bytes.data(), count);
    partial_.arrived += count;
    if (partial_.arrived == step.length)
      end_receive(*std::exchange(partial_.from, nullptr), partial_.step, partial_.header.credit);
    return count;
  }

  void end_receive(peer& from, int id, std::uint32_t credit) {
    const short_step& step = steps_[id];
    done_ |= bit(id);
    ++from.in.reads;
    ++from.in.data_reads;
    from.out.credit += credit;
    receiver_.repay(from, unexpected_queue::cost_of(step.length));
    if (traffic_observer* observer = running_->among->observer)
      observer->received(step.member, step.length);
  }

  engine_context& context_;
  peer_table& peers_;
  const group_table& groups_;
  const operation_table& operations_;
  receiver& receiver_;
  sender& sender_;
  matcher& matcher_;
  transport_set& pipes_;
  waiting_policy& idling_;
  std::vector<shortcut> shortcuts_ = std::vector<shortcut>(slots);
  raw_memory scratch_;

  shortcut* running_ = nullptr;
  const short_step* steps_ = nullptr;
  std::array<std::byte*, 3> bases_{};  // by buffer
  std::uint64_t done_ = 0;
  std::uint64_t wanted_ = 0;  // receives, and only during a poll
  int writing_ = -1;
  partial_frame partial_;
};

}  // namespace coppice::detail
