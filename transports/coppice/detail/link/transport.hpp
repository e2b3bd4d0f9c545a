// Pipes over TCP, dialled when they are first needed.
#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/io/doorman.hpp>
#include <coppice/detail/link/pipe.hpp>
#include <coppice/detail/link/privacy.hpp>
#include <coppice/detail/link/roster.hpp>
#include <coppice/network/network.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

namespace coppice::detail::tcp {

class transport final : public detail::transport_set, handshake::owner {
 public:
  /// `one_host`: the ranks really share a host, whatever the network says.
  /// `sites_known`: the network's sites are no mere guess, which discovery will correct.
  transport(std::unique_ptr<reactor> loop, int rank, const roster& job,
            std::shared_ptr<doorman> door, network net, bool one_host, bool sites_known = false)
      : loop_(std::move(loop)),
        rank_(rank),
        job_(job.job),
        door_(std::move(door)),
        net_(std::move(net)),
        one_host_(one_host),
        privacy_(*loop_, rank, job, net_, sites_known),
        peers_(net_.size()) {
    for (std::size_t other = 0; other < job.members.size(); ++other) {
      peers_[other].address = job.members[other].listener;
    }
  }

  transport(const transport&) = delete;
  transport& operator=(const transport&) = delete;
  ~transport() override { close_all(); }

  void attach(engine_events& events) override {
    events_ = &events;
    if (door_) door_->start(*this);
  }

  reactor& loop() { return *loop_; }

  void use_network(const network& net) override {
    privacy_.check(net);
    net_ = net;
    for (int peer = 0; peer < net_.size(); ++peer) {
      if (peers_[peer].stream) peers_[peer].stream->reshape(shape_for(peer));
    }
  }

  void open(int peer) override {
    if (peers_[peer].stream) return;
    pipe_to(peer);
    dial(peer, 0);
  }

  bool write(int peer, std::span<const const_bytes> pieces) override {
    const bool complete = peers_[peer].stream->write(pieces);
    dial_lanes(peer);
    return complete;
  }

  bool poll() override { return loop_->poll(); }
  void wait(instant until) override { loop_->wait(until); }

  bool let_go(int peer) override {
    if (peers_[peer].stream) peers_[peer].stream->let_go();
    return true;
  }

  void notify(std::span<const int> peers, std::string_view message) override {
    constexpr std::size_t longest_notice = 8192;
    for (const int peer : peers) {
      handshake& call = new_call(peer, notice_lane);
      call.post(peers_[peer].address, {.why = purpose::notice, .job = job_, .rank = rank_},
                message.substr(0, longest_notice));
      call.expire_at(clock::now() + std::chrono::seconds(4));  // time for two lost SYNs
    }
    untold_ += peers.size();
  }

  bool notifying() override { return untold_ > 0; }
  void shut_down(bool /*in_order*/) override { close_all(); }

 private:
  static constexpr int notice_lane = -1;
  static constexpr int restripe_lane = -2;
  static constexpr int accepted_lane = -3;  // of a peer's call, while it is being answered

  static constexpr const char* replaced = "is gone, and another program has its port";

  struct remote {
    endpoint address{};
    std::shared_ptr<pipe> stream{};
    std::shared_ptr<handshake> dialling{};  // our own call for lane 0
    int extra_lanes = 0;                    // the most that it was ever given
  };

  /// A socket carries about 3 MB per round trip under Linux's default limits, and less after a
  /// loss. Lanes are rationed, since each takes a descriptor at both ends.
  pipe::shape shape_for(int peer) {
    constexpr std::uint64_t per_lane = 1U << 20U;
    if (one_host_ || !net_.reaches(rank_, peer)) return {1, 1 << 22};
    const rate speed = net_.bandwidth(rank_, peer);
    const std::uint64_t in_flight = bytes_in(2 * net_.latency(rank_, peer), speed);
    int& held = peers_[peer].extra_lanes;
    const int extra = static_cast<int>(std::min<std::uint64_t>(
        {in_flight / per_lane, pipe::most_lanes - 1, (spare_lanes_ + held) / 4}));
    spare_lanes_ -= std::max(extra - held, 0);
    held = std::max(held, extra);
    const std::uint64_t least = extra > 0 ? 2 * pipe::stripe : 32768;
    const std::uint64_t unsent = bytes_in(std::chrono::milliseconds(4), speed) / (1 + extra);
    return {1 + extra, static_cast<int>(std::clamp<std::uint64_t>(unsent, least, 1U << 22U))};
  }

  pipe& pipe_to(int peer) {
    std::shared_ptr<pipe>& stream = peers_[peer].stream;
    if (!stream) stream = std::make_shared<pipe>(*loop_, *events_, peer, shape_for(peer));
    return *stream;
  }

  handshake& new_call(int peer, int lane) {
    std::erase_if(calls_, [](const auto& call) { return call->over(); });
    handshake& call = *calls_.emplace_back(
        std::make_shared<handshake>(*loop_, static_cast<handshake::owner&>(*this)));
    call.peer = peer;
    call.lane = lane;
    return call;
  }

  void dial(int peer, int lane, int attempt = 0) {
    handshake& call = new_call(peer, lane);
    call.attempt = attempt;
    if (lane == 0) peers_[peer].dialling = call.shared_from_this();
    const int pause = attempt == 0 ? 0 : 4 << std::min(attempt, 8);
    call.dial(peers_[peer].address, std::chrono::milliseconds(pause));
  }

  void dial_lanes(int peer) {
    pipe& stream = *peers_[peer].stream;
    if (stream.proposes_change()) dial(peer, restripe_lane);
    while (const int lane = stream.lane_to_dial()) dial(peer, lane);
  }

  greeting greet(purpose why, int peer, int lane = 0) {
    return {.why = why,
            .lane = static_cast<std::uint8_t>(lane),
            .lanes = static_cast<std::uint8_t>(pipe_to(peer).first_lanes()),
            .encrypt = static_cast<std::uint8_t>(privacy_.encrypts(peer, net_)),
            .job = job_,
            .rank = rank_};
  }

  /// A lane stays encrypted if either end said so. The answer repeats the caller's wish.
  void accept_lane(handshake& call) {
    greeting answer = greet(purpose::accepted, call.theirs.rank);
    answer.encrypt |= call.theirs.encrypt;
    call.theirs.encrypt = answer.encrypt;
    call.lane = accepted_lane;
    call.say(answer);
  }

  void connected(handshake& call) override {
    if (call.lane != restripe_lane) return call.say(greet(purpose::pipe, call.peer, call.lane));
    call.say(
        greet(purpose::restripe, call.peer),
        {reinterpret_cast<const char*>(&pipe_to(call.peer).proposal()), sizeof(striping::change)});
  }

  void said(handshake& call) override {
    if (call.lane == accepted_lane) {
      const greeting& theirs = call.theirs;
      pipe& stream = pipe_to(theirs.rank);
      if (theirs.lane > 0)
        return stream.add_lane_in(theirs.lane, call.release(theirs.encrypt != 0));
      return stream.open(call.release(theirs.encrypt != 0), theirs.lanes);
    }
    if (call.lane == notice_lane) --untold_;
    if (call.lane == notice_lane || call.peer < 0) return call.drop();
    call.listen(0);
  }

  void heard(handshake& call) override {
    const greeting& theirs = call.theirs;
    const bool of_this_job = theirs.incompatibility().empty() && theirs.job == job_ &&
                             theirs.rank >= 0 && theirs.rank < net_.size() && theirs.rank != rank_;
    if (call.peer >= 0) return heard_answer(call, of_this_job && theirs.rank == call.peer);
    if (of_this_job && theirs.why == purpose::pipe) return heard_dial(call);
    if (of_this_job && theirs.why == purpose::restripe &&
        call.body.size() == sizeof(striping::change)) {
      striping::change proposed;
      std::memcpy(&proposed, call.body.data(), sizeof proposed);
      pipe_to(theirs.rank).expect(proposed);
      return call.say(greet(purpose::accepted, theirs.rank));
    }
    if (of_this_job && theirs.why == purpose::notice) events_->notified(call.body);
    if (theirs.magic != greeting::our_magic || theirs.why == purpose::notice) return call.drop();
    call.say({.why = purpose::refusal});  // so that a rank of another job stops dialling
  }

  void heard_answer(handshake& call, bool from_peer) {
    const greeting& theirs = call.theirs;
    pipe& stream = pipe_to(call.peer);
    if (call.lane == 0) peers_[call.peer].dialling.reset();
    if (!from_peer || theirs.why != purpose::accepted) {
      call.drop();
      if (!from_peer || theirs.why != purpose::crossed) events_->lost(call.peer, replaced);
    } else if (call.lane == restripe_lane) {
      call.drop();
      stream.agreed();
    } else if (call.lane > 0) {
      stream.add_lane_out(call.lane, call.release(theirs.encrypt != 0));
    } else {
      stream.open(call.release(theirs.encrypt != 0), theirs.lanes);
    }
  }

  /// When two ranks dial each other at once, the lower one's call is kept.
  void heard_dial(handshake& call) {
    const int peer = call.theirs.rank;
    if (call.theirs.lane > 0) return accept_lane(call);
    std::shared_ptr<handshake>& ours = peers_[peer].dialling;
    if (pipe_to(peer).is_open() || (ours && rank_ < peer))
      return call.say(greet(purpose::crossed, peer));
    if (ours) std::exchange(ours, nullptr)->drop();
    call.peer = peer;
    accept_lane(call);
  }

  /// The peer's doorman may have taken the call for a stranger's, or the route may come back.
  bool worth_redialling(const handshake& call, const error_code& why) {
    namespace cause = asio::error;
    constexpr int most_attempts = 22;  // over 15 s
    if (call.lane == accepted_lane || call.attempt == most_attempts) return false;
    if (why == cause::no_descriptors) return door_ && door_->make_room();
    return why == cause::eof || why == cause::connection_reset || why == cause::broken_pipe ||
           why == cause::host_unreachable || why == cause::network_unreachable;
  }

  void failed(handshake& call, const error_code& why) override {
    if (call.lane == notice_lane) {
      --untold_;
    } else if (call.peer >= 0 && worth_redialling(call, why)) {
      dial(call.peer, call.lane, call.attempt + 1);
    } else if (call.peer == doorman::broken || why == asio::error::no_descriptors) {
      events_->broken("cannot open another connection: " + text_of(why));
    } else if (call.peer >= 0 && is_refusal(why)) {
      events_->lost(call.peer, concat({replaced, ", which ", why.message()}));
    } else if (call.peer >= 0) {
      events_->lost(call.peer, concat({"cannot be reached at ", text_of(peers_[call.peer].address),
                                       ": ", why.message()}));
    }
  }

  void close_all() {
    if (door_) door_->stop();
    for (const auto& call : calls_) call->drop();
    for (const remote& other : peers_) {
      if (other.stream) other.stream->shut_down();
    }
  }

  std::unique_ptr<reactor> loop_;
  int rank_;
  std::uint64_t job_;
  std::shared_ptr<doorman> door_;
  network net_;
  bool one_host_;
  privacy privacy_;
  std::vector<remote> peers_;
  std::vector<std::shared_ptr<handshake>> calls_;
  engine_events* events_ = nullptr;
  std::uint64_t spare_lanes_ = std::min<std::uint64_t>(128, descriptor_limit() / 8);
  std::size_t untold_ = 0;
};

}  // namespace coppice::detail::tcp
