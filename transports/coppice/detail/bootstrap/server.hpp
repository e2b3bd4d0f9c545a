// The root of a rendezvous over TCP: every other rank tells it where it listens, and hears where
// all others do.
#pragma once

#include <coppice/detail/bootstrap/client.hpp>
#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/bootstrap/late_joins.hpp>
#include <coppice/detail/bootstrap/rendezvous.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

class rendezvous_server final : public root_role, tcp::handshake::owner {
 public:
  rendezvous_server(tcp::reactor& loop, const participant& me, job_key& key,
                    std::shared_ptr<rendezvous> way)
      : loop_(loop), me_(me), key_(key), way_(std::move(way)), present_(me) {
    tcp::acceptor acceptor = open();
    key_.settle(loop, target_.key);
    if (target_.loopback_only) near_ = acceptor.local_endpoint().address();
    if (!way_->shared_resource().empty()) port_ = duplicate(acceptor.native_handle());
    listener_ = std::make_shared<tcp::doorman>(loop, std::move(acceptor), me.size);
    listener_->start(*this);
  }

  rendezvous_server(const rendezvous_server&) = delete;
  rendezvous_server& operator=(const rendezvous_server&) = delete;

  ~rendezvous_server() override {  // NOLINT(*-exception-escape): only if memory runs out
    listener_->stop();
    for (const auto& client : clients_) client->drop();
  }

  std::vector<member> gather() override {
    const instant deadline = clock::now() + me_.gather_time();
    while (waits(deadline)) {
      const instant until = std::min(deadline, clock::now() + std::chrono::milliseconds(500));
      while (waits(until)) loop_.wait(until);
      if (waits(deadline)) look_for_rival(deadline);
    }
    if (failure_) throw error(*failure_);
    own_listener_ = open_listener(loop_, me_, near_);
    return present_.close(me_, member_for(me_, *own_listener_, {}), key_trouble_);
  }

  join_result admit(roster job) override {
    listener_->stop();
    if (!present_.complete()) way_->mark_started();
    if (port_) connections_.resize(std::min<std::uint64_t>(me_.size, descriptor_limit() / 4));
    reply_to_all(join_reply::of(job, me_.size), clock::now() + me_.timeout, false);
    settle_addresses(job, asio::ip::address_v4::loopback());
    return {std::move(job), own_listener_};
  }

  void refuse(const error& why) override {
    reply_to_all(join_reply::of(why),
                 clock::now() + std::min<duration>(me_.timeout, std::chrono::seconds(2)),
                 why.code() != errc::timed_out);
  }

  /// After `admit`. Null if nobody else can come.
  std::shared_ptr<held_port> hold_port() && {
    if (!port_) return nullptr;
    return std::make_shared<held_port>(std::move(port_), target_.token, way_, std::move(present_),
                                       std::move(connections_));
  }

 private:
  using handshake = tcp::handshake;
  using occupant = rendezvous_client::occupant;

  /// How far a client's call has come, kept in its lane.
  enum stage : std::uint8_t { unknown, being_welcomed, waiting, being_answered };

  /// A job that has just started gives up the port in a moment.
  tcp::acceptor open() {
    const instant deadline = clock::now() + std::min(me_.timeout, 2 * late_claim_window);
    backoff pause;
    for (bool first = true;; first = false) {
      const occupant found =
          rendezvous_client(loop_, me_, key_, *way_).challenge(way_->rival(me_), [] {
            return true;
          });
      try {
        return way_->open(loop_, me_, target_);
      } catch (const error&) {
        const bool raced = first && found == occupant::nobody && !way_->shared_resource().empty();
        if ((!raced && found != occupant::other_job) || !pause.sleep(deadline)) throw;
      }
    }
  }

  void look_for_rival(instant deadline) {
    target rival = way_->rival(me_);
    const bool displaced = !rival.addresses.empty() && rival.token != target_.token;
    rendezvous_client(loop_, me_, key_, *way_).challenge(std::move(rival), [&] {
      return displaced || waits(deadline);
    });
    if (displaced) {
      throw error(errc::invalid_environment,
                  concat({"rank ", me_.rank, " arrived twice, or two jobs meet ", target_.name}),
                  me_.rank);
    }
  }

  bool waits(instant until) const {
    return !present_.complete() && !failure_ && clock::now() < until;
  }

  void reply_to_all(join_reply reply, instant deadline, bool await_latecomers) {
    reply_ = std::move(reply);
    for (const auto& client : clients_) {
      if (!client->over() && client->lane == waiting) send(*client, *reply_);
    }
    while ((unanswered_ > 0 || (await_latecomers && std::ssize(clients_) + 1 < me_.size)) &&
           clock::now() < deadline) {
      loop_.wait(deadline);
    }
  }

  static void send(handshake& client, const join_reply& reply) {
    client.lane = being_answered;
    client.say(reply.head, reply.body);
  }

  void heard(handshake& call) override {
    if (call.lane != unknown) return failed(call, asio::error::connection_aborted);
    const std::optional<join_request> request = request_in(call, target_.token);
    if (!request) return;
    if (present_.has(*request)) return call.drop();  // it has come by another address too
    // The root of the next attempt waits for this one to end.
    if (reply_ && request->who.launch_rank == me_.rank) return call.say({.why = purpose::crossed});
    clients_.push_back(call.shared_from_this());
    listener_->let_in(call);
    const std::optional<error> objection = present_.add(*request);
    if (!objection) call.peer = request->who.launch_rank;
    if (!failure_) failure_ = objection;
    ++unanswered_;
    call.lane = being_welcomed;
    call.say({.why = purpose::accepted, .job = target_.token});
  }

  void said(handshake& call) override {
    if (call.lane == being_answered && call.peer >= 0 && call.peer < std::ssize(connections_))
      connections_[call.peer] = copy_of(call.connection.raw.native_handle());
    if (call.lane != being_welcomed) return finish(call);
    if (reply_) return send(call, *reply_);
    call.lane = waiting;
    call.listen(0);  // to notice if it dies
  }

  void finish(handshake& call) {
    if (call.lane != unknown) --unanswered_;
    call.drop();
  }

  void failed(handshake& call, const tcp::error_code& why) override {
    finish(call);
    if (failure_ || reply_) return;
    if (tcp::is_refusal(why)) key_trouble_ = "; a caller was turned away that " + why.message();
    if (call.peer == tcp::doorman::broken) {
      failure_.emplace(
          errc::system,
          concat({"rank ", me_.rank, " cannot accept connections: ", tcp::text_of(why)}), me_.rank);
    } else if (call.peer >= 0 && me_.start_after) {
      present_.remove(call.peer);
    } else if (call.peer >= 0) {
      failure_.emplace(errc::peer_failed,
                       name_of(present_[call.peer]) + " went away during start-up", call.peer);
    }
  }

  tcp::reactor& loop_;
  const participant& me_;
  job_key& key_;
  std::shared_ptr<rendezvous> way_;
  target target_;
  address near_;
  owned_descriptor port_;
  std::vector<owned_descriptor> connections_;  // by rank, as many as can be spared
  std::shared_ptr<tcp::doorman> listener_;
  std::shared_ptr<tcp::doorman> own_listener_;
  rank_table present_;
  std::vector<std::shared_ptr<handshake>> clients_;
  int unanswered_ = 0;
  std::optional<join_reply> reply_;
  std::optional<error> failure_;
  std::string key_trouble_;
};

}  // namespace coppice::detail::bootstrap
