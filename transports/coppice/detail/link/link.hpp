#pragma once

#include <coppice/detail/link/connection_pool.hpp>
#include <coppice/detail/link/delivery_meter.hpp>
#include <coppice/detail/link/host_limits.hpp>
#include <coppice/detail/link/pool_size.hpp>
#include <coppice/detail/link/resources.hpp>
#include <coppice/link_reading.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>

namespace coppice::detail::tcp {

/// An ordered stream of bytes each way between two ranks, over a pool of connections. Each segment
/// goes to a connection that has room, and is sent again on another if that breaks or stalls.
/// Either side may add a connection, and both may write to it. It does not dial.
/// A detour is a connection that other ranks splice, and it serves only while no direct one does.
class link {
 public:
  static constexpr int no_relay = pool_member::no_relay;

  /// Called when `missing` may have changed, or the peer may have ended. It may close the link.
  std::function<void()> on_change;

  link(link_resources& shared, int peer, const route_hint& hint)
      : shared_(shared),
        peer_(peer),
        out_(shared.blocks),
        in_(shared.blocks, *shared.events, peer),
        timer_(shared.loop, [this] { tick(); }) {
    follow(hint);
  }

  link(const link&) = delete;
  link& operator=(const link&) = delete;
  ~link() = default;

  bool has_opened() const { return next_id_ > 0; }
  std::uint64_t delivered() const { return in_.delivered(); }

  /// Whether the peer has said that it closes, and whether its end of a connection has closed.
  bool has_parted() const { return parted_; }
  bool has_hung_up() const { return hung_up_; }

  const connection_pool& pool() const { return pool_; }

  /// A detour that is offered so soon after was asked for before.
  bool has_just_connected() const {
    return pool_.working_directly() > 0 && clock::now() - connected_at_ < io::seconds(1);
  }

  /// A gateway on the way is silent, which TCP cannot see from here. An idle link can wait.
  void note_silent_gateway() {
    const instant now = clock::now();
    const auto is_live = [&](const member& one) { return now - one.heard_at < io::seconds(1); };
    if (pool_.working_directly() == 0 || std::any_of(pool_.begin(), pool_.end(), is_live)) return;
    if (!writing_ && now - held_up_since_ > io::seconds(3)) return;
    shun_direct_ones();
  }

  /// A gateway cannot pass on what was written to that chain.
  void note_stall(std::uint64_t chain) {
    for (member& one : pool_) {
      if (one.socket().chain == chain) shun(one);
    }
  }

  /// How many connections should be dialled. More than one only once it has had much to say.
  std::size_t missing() const {
    const std::size_t now = pool_.working_directly();
    const std::size_t wanted = now > 0 && is_busy() ? std::min(size_.wanted(), pool_.allowed()) : 1;
    return wanted - std::min(wanted, now);
  }

  /// No more connections can be had just now.
  void stop_growing() { size_.settle_for(std::max<std::size_t>(pool_.working(), 1), clock::now()); }

  /// Likewise, because the process has no descriptor left.
  void starve() {
    stop_growing();
    starved_at_ = pool_.size();
  }

  link_reading reading() const {
    link_reading read{.peer = peer_,
                      .delivered = meter_.delivered(),
                      .connections = static_cast<int>(std::min(pool_.working(), size_.wanted())),
                      .bytes_sent = out_.end(),
                      .detour = pool_.detour()};
    io::tcp_totals sent = sent_;
    for (const member& one : pool_) {
      const io::tcp_state state = one.socket().state();
      sent.add(one.seen.totals, state.totals);
      if (!one.works() || read.round_trip > duration{0}) continue;
      read.round_trip =
          hint_.relayed || one.is_detour() ? out_.least_latency() : state.least_round_trip;
      read.congestion_control = one.socket().congestion_control();
    }
    read.loss = sent.loss();
    return read;
  }

  void follow(const route_hint& hint) {
    if (hint.connections != hint_.connections || !hint.between_sites)
      size_.start_with(hint.connections);
    hint_ = hint;
    for (member& one : pool_) one.tuned_for = 0;
    if (has_opened()) timer_.set_now();
  }

  /// The peer has `position` bytes. If it `resumes`, it has given up on the other connections.
  void add(std::unique_ptr<io::connection> opened, bool dialled, bool resumes,
           std::uint64_t position, int relay = no_relay) {
    const bool first = !has_opened();
    relay == no_relay ? leave_detours(dialled) : enter_detour();
    member& one = pool_.add(resumes, std::move(opened), out_, in_, next_id_++, dialled, relay);
    one.socket().on_ready = [this, &one](bool in, bool out) { serve(one, in, out); };
    position = std::min(position, out_.end());
    out_.acknowledge(position, position, clock::now());
    for (member& other : pool_) {
      if (&other != &one && (resumes || other.silent)) relieve(other);
    }
    one.tune(one.socket().state(), hint_, size_.wanted());
    one.watch(true);
    if (first) shared_.events->writable(peer_);
    go_on();
  }

  bool write(std::span<const const_bytes> pieces) {
    const bool was_busy = is_busy();
    const instant now = clock::now();
    std::size_t size = 0;
    for (const const_bytes piece : pieces) size += piece.size();
    meter_.note_write(
        size, now,
        std::clamp<duration>(4 * round_trip(), io::milliseconds(1), io::milliseconds(40)));
    out_.write(pieces);
    writing_ = !pump(now);
    held_up_since_ = now;
    if (!was_busy && is_busy() && size_.wanted() > 1) timer_.set_now();
    return !writing_;
  }

  /// Whether the peer is known to have all that was written. Until it is, the link keeps asking.
  bool confirm_delivery() {
    if (!std::exchange(confirming_, true) && !is_confirmed()) ask_for_acknowledgement(clock::now());
    return is_confirmed();
  }

  /// Says so to the peer where that can be done at once.
  void part() {
    for (member& one : pool_) {
      if (!one.is_writing()) one.send({}, segment_header::last, clock::now());
    }
  }

 private:
  using member = pool_member;
  static constexpr std::size_t shortest_segment = member::shortest_segment;

  /// Of the connections that had data under way at the last tick.
  struct survey {
    int busy = 0;
    int with_full_window = 0;  // after slow start
    int with_unsent = 0;
    duration round_trips{0};

    duration round_trip() const { return round_trips / std::max(busy, 1); }
  };

  static bool holds_up_write(const member& one) { return one.is_writing_data() && !one.relieved; }
  bool is_busy() const { return out_.end() > 2 * shortest_segment; }

  bool is_confirmed() const { return parted_ || (!writing_ && out_.acknowledged() == out_.end()); }

  void ask_for_acknowledgement(instant now) {
    const auto idle = std::ranges::find_if(
        pool_, [](const member& one) { return one.works() && !one.is_writing(); });
    timer_.set(now + tick_interval());
    if (idle == pool_.end()) return;
    if (idle->is_detour()) idle->await_acknowledgement(out_.end(), out_.acknowledged(), now);
    idle->send({}, segment_header::wants_acknowledgement, now);
    idle->watch(false);
  }

  /// It is still read, and is kept for a while.
  void shun(member& one) {
    if (std::exchange(one.shunned, true)) return;
    one.silent = true;
    one.heard_at = clock::now();
    timer_.set_now();
  }

  /// Idle ones would each take a second more to show that they are dark too.
  void shun_direct_ones() {
    for (member& one : pool_) {
      if (!one.is_detour()) shun(one);
    }
  }

  void enter_detour() {
    shun_direct_ones();
    drop_if([](const member& one) { return one.is_detour() && one.silent; });
    out_.forget_latency();
  }

  /// Only a handshake proves both directions. Whoever dialled hears of it last, and so ends the
  /// detours: until then it may have written to them, and the other end goes on reading.
  void leave_detours(bool dialled) {
    connected_at_ = clock::now();
    if (dialled) drop_if([](const member& one) { return one.is_detour(); });
    for (member& one : pool_) {
      if (one.is_detour()) shun(one);
    }
  }

  template <class Condition>
  void drop_if(Condition holds) {
    for (auto next = pool_.begin(); next != pool_.end();) {
      if (member& one = *next++; holds(one)) drop(one);
    }
  }

  /// Sends what it can, and returns whether the kernel has it all: only then is a write finished,
  /// since the rank may compute for hours afterwards.
  bool pump(instant now) {
    if (!out_.is_all_sent() || std::any_of(pool_.begin(), pool_.end(), holds_up_write)) deal(now);
    bool finished = out_.is_all_sent();
    for (member& one : pool_) {
      if (one.owes_acknowledgement() && !one.is_writing()) one.send({}, 0, now);
      finished &= !holds_up_write(one);
      one.watch(false);
    }
    return finished;
  }

  void deal(instant now) {
    const std::size_t fit = std::ranges::count_if(pool_, &member::is_fit);
    const std::size_t in_use = std::min(size_.wanted(), std::max<std::size_t>(fit, 1));
    std::array<member*, pool_size::most> turns;  // NOLINT(*-member-init)
    std::size_t count = 0;
    std::uint64_t outstanding = 0;
    for (member& one : pool_) {
      if (count == in_use || !(fit > 0 ? one.is_fit() : one.works())) continue;
      turns[count++] = &one;
      outstanding += one.outstanding();
    }
    // Room in a socket says little where a gateway has taken the bytes, or a window is shut.
    std::sort(turns.begin(), turns.begin() + count,
              [](const member* a, const member* b) { return a->outstanding() < b->outstanding(); });
    for (member* const one : std::span(turns).first(count)) {
      if (one->outstanding() > 2 * outstanding / count + shortest_segment) continue;
      if (!feed(*one, in_use, now)) return;
    }
  }

  /// One of several gets only as much as it has room for, so that the choice is made late.
  /// Returns whether there may be more for the others.
  bool feed(member& one, std::size_t in_use, instant now) {
    while (!one.is_writing() && (one.room > 0 || in_use == 1)) {
      if (out_.is_all_sent() && !take_over_from_another(one)) return false;
      const std::uint64_t end = out_.end();
      const byte_range bytes =
          out_.next(one.id, in_use > 1 ? one.room : one.segment_size, in_use, now);
      if (bytes.empty()) return false;
      if (in_use > 1) one.room -= bytes.size();
      // Acknowledgements steer a pool. A lone connection needs them only to free memory.
      const std::size_t lone = send_window::assured / (hint_.between_sites ? 8 : 2);
      const std::size_t every = pool_.size() > 1 ? shortest_segment / 2 : lone;
      const bool asks = bytes.end <= end || one.unasked() + bytes.size() >= every ||
                        (in_use > 1 && out_.ends_write(bytes) && bytes.size() > 1024);
      const bool times = hint_.relayed && timed_ < 8;
      timed_ += times ? 1 : 0;
      if (one.is_detour()) one.await_acknowledgement(bytes.end, out_.acknowledged(), now);
      one.relieved = false;
      one.send(bytes, asks || times || one.is_detour() ? segment_header::wants_acknowledgement : 0,
               now);
      if (!timer_.is_set()) timer_.set(now + tick_interval());
    }
    return true;
  }

  /// A write must not wait for a connection that is stuck in a segment, while another is idle.
  bool take_over_from_another(const member& idle) {
    for (member& other : pool_) {
      if (&other != &idle && holds_up_write(other)) relieve(other, other.segment_offset());
    }
    return !out_.is_all_sent();
  }

  void relieve(member& one, std::uint64_t from = 0) {
    out_.send_again(one.id, from);
    one.relieved = true;
  }

  void go_on() {
    const instant now = clock::now();
    if (timer_.was_due_before(now - io::milliseconds(20))) meter_.note_absence();
    meter_.note_acknowledged(out_.acknowledged(), now);
    if (!pump(now) || !std::exchange(writing_, false)) return;
    shared_.events->writable(peer_);
  }

  void serve(member& one, bool readable, bool writable) {
    if (writable && one.is_writing()) {
      one.write_more();
    } else if (writable) {
      one.room = one.segment_size;
    }
    const io::error_code result = readable ? one.read(shared_.staging) : io::error_code();
    const bool revived =
        readable && one.silent && !one.shunned && !one.socket().state().is_silent();
    if (revived) one.silent = false;
    if (readable && (hint_.relayed || one.is_detour() || one.shunned)) one.heard_at = clock::now();
    parted_ |= one.has_heard_last();
    if (result) {
      // Once a write has reported a reset, that reads as the end of the stream too.
      hung_up_ |=
          result == io::asio::error::eof && !one.is_detour() && one.socket().state().has_hung_up;
      drop(one);
    } else if (readable) {
      one.watch(true);
    }
    go_on();
    if (result || revived) io::call_if_set(on_change);
  }

  void drop(member& one) {
    out_.send_again(one.id);
    one.socket().reset_on_close();
    pool_.remove(one);
  }

  duration tick_interval() const {
    constexpr io::milliseconds longest{200};
    if (!hint_.between_sites) return longest;
    return std::clamp<duration>(round_trip() / 2, io::milliseconds(10), longest);
  }

  /// Through gateways, the hint may be a mere default, and TCP times only the first leg.
  duration round_trip() const {
    if (hint_.relayed && out_.least_latency() < io::seconds(1)) return out_.least_latency();
    return std::max(hint_.round_trip, survey_.round_trip());
  }

  /// A steered call keeps its queues short, so the writer is seldom held up.
  bool has_backlog() const {
    if (writing_ || 3 * survey_.with_unsent >= std::max<int>(size_.wanted(), 1)) return true;
    return hint_.relayed && 4 * out_.latency() > 5 * out_.least_latency();
  }

  /// TCP's round trip also has the queues on the way back, which no pool of this end can shorten.
  pool_size::reading reading_at(instant now) {
    const duration queueing = survey_.round_trip() - least_round_trip_ - in_.take_queueing(now);
    return {.now = now,
            .sent = out_.end(),
            .has_backlog = has_backlog(),
            .is_relayed = hint_.relayed,
            .stated = hint_.relayed ? hint_.stated : rate{},
            .has_full_windows = 2 * survey_.with_full_window > survey_.busy,
            .queueing = survey_.busy > 0 ? std::max(queueing, duration{0}) : duration{0},
            .least_round_trip =
                hint_.relayed ? round_trip() : std::min(least_round_trip_, round_trip()),
            .packets = sent_.packets,
            .resent = sent_.resent};
  }

  /// It runs only while something is under way.
  void tick() {
    const instant now = clock::now();
    bool active = false;
    survey_ = {};
    const symptoms::circumstances around = circumstances();
    for (auto next = pool_.begin(); next != pool_.end();) active |= inspect(*next++, now, around);
    if (pool_.has_gone_dark()) shun_direct_ones();
    if (survey_.busy > 0) report_symptoms();
    relieve_late_ones(now);
    if (writing_) held_up_since_ = now;
    if (hint_.between_sites && pool_.detour() == no_relay)
      size_.observe(reading_at(now), round_trip(), pool_.working(), pool_.allowed());
    // Through gateways, bytes may be on their way though no socket here holds any.
    const std::uint64_t acknowledged = out_.acknowledged();
    active |= std::exchange(acknowledged_at_tick_, acknowledged) != acknowledged || out_.has_gap();
    if (active) timer_.set(now + tick_interval());
    go_on();
    if (confirming_ && !is_confirmed()) ask_for_acknowledgement(now);
    io::call_if_set(on_change);
  }

  symptoms::circumstances circumstances() const {
    std::uint64_t here = 0;
    for (const member& one : pool_) here += one.seen.in_flight + one.seen.unsent;
    const bool at_cap = writing_ && pool_.working() >= pool_.allowed();
    // What the peer's kernel has taken and the peer has not read is unacknowledged too.
    return {.peer_reading = out_.end() - out_.acknowledged() < here + here / 2 + 131072,
            .pool_at_cap = at_cap,
            .out_of_descriptors = (at_cap && pool_.allowed() < pool_size::most &&
                                   descriptor_limit() / 4 < most_spare_descriptors) ||
                                  (writing_ && pool_.size() <= starved_at_)};
  }

  void report_symptoms() {
    observed_ += tick_interval();
    if (observed_ < io::seconds(2) || pool_.size() == 0) return;
    symptoms_.has_bbr = pool_.begin()->socket().congestion_control() == "bbr";
    io::call_if_set(shared_.on_symptoms, peer_, std::exchange(symptoms_, {}));
    observed_ = {};
  }

  /// Returns whether it needs looking at again.
  bool inspect(member& one, instant now, const symptoms::circumstances& around) {
    const io::tcp_state state = one.socket().state();
    sent_.add(one.seen.totals, state.totals);
    if (!hint_.relayed && !one.is_detour()) one.note_in_kernel(state.in_flight + state.unsent);
    symptoms_.add(std::exchange(one.seen, state), state, around);
    one.silent = state.is_silent() || one.shunned ||
                 one.has_stalled(out_.acknowledged(), now - 2 * round_trip());
    if (now >= one.rests_until) one.rests_until = {};
    if (!one.silent && state.has_unacknowledged) {
      ++survey_.busy;
      survey_.with_full_window += state.fills_window && !state.in_slow_start ? 1 : 0;
      survey_.with_unsent += state.unsent > 0 ? 1 : 0;
      survey_.round_trips += state.round_trip;
      least_round_trip_ = std::min(least_round_trip_, state.round_trip);
    }
    one.tune(state, hint_, size_.wanted());
    if (one.silent && pool_.working() > 0) {
      relieve(one);
      const duration quiet = one.shunned ? now - one.heard_at : state.since_acknowledged;
      if (quiet > io::seconds(30)) return drop(one), true;
    } else if (state.is_retransmitting) {
      rest(one, now + round_trip());
    }
    return state.has_unacknowledged || one.silent || one.owes_word(out_.acknowledged()) ||
           one.rests_until != instant{};
  }

  void relieve_late_ones(instant now) {
    const auto usual = std::max<duration>({out_.latency(), round_trip(), io::milliseconds(16)});
    const int straggler = out_.straggler(now, 3 * usual);
    // With nothing else to send, a second copy costs little, and the end of a call waits for it.
    const bool is_idle = !writing_ && now - held_up_since_ > round_trip();
    // Copies must not make the congestion that delays the next ones.
    constexpr std::uint64_t most_saved = 262144;
    spare_copies_ = std::min(
        spare_copies_ + (out_.end() - std::exchange(end_at_tick_, out_.end())) / 32, most_saved);
    for (member& one : pool_) {
      const bool is_late = is_idle && one.outstanding() <= spare_copies_ && one.is_fit() &&
                           out_.is_overtaken(one.awaited_since(), now, usual * 3 / 2);
      if (is_late) spare_copies_ -= one.outstanding();
      if (is_late || one.id == straggler) rest(one, now + usual);
    }
  }

  /// Others take its bytes, and it gets no more for a while.
  void rest(member& one, instant until) {
    const auto can_help = [&](const member& other) { return &other != &one && other.is_fit(); };
    if (std::none_of(pool_.begin(), pool_.end(), can_help)) return;
    one.give_up_outstanding([&](byte_range bytes) { out_.send_again(bytes); });
    one.relieved = true;
    one.rests_until = until;
  }

  link_resources& shared_;
  int peer_;
  route_hint hint_;
  send_window out_;
  receive_window in_;
  connection_pool pool_{shared_.spare_descriptors};
  int next_id_ = 0;
  instant connected_at_{};  // directly, for the last time
  bool writing_ = false;
  bool confirming_ = false;
  bool parted_ = false;
  bool hung_up_ = false;

  pool_size size_;
  survey survey_;
  duration least_round_trip_ = forever;
  instant held_up_since_{};
  std::uint64_t acknowledged_at_tick_ = 0;
  std::uint64_t end_at_tick_ = 0;
  std::uint64_t spare_copies_ = 0;  // in bytes

  delivery_meter meter_;
  int timed_ = 0;  // segments that were to show the round trip
  io::tcp_totals sent_;
  symptoms symptoms_;
  duration observed_{0};        // by those
  std::size_t starved_at_ = 0;  // the size of the pool when no descriptor was left
  io::timer timer_;
};

}  // namespace coppice::detail::tcp
