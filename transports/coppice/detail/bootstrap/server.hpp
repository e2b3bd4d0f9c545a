// The root of a rendezvous over TCP: every other rank tells it where it listens, and hears where
// all others do.
#pragma once

#include <coppice/detail/bootstrap/client.hpp>
#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/bootstrap/late_joins.hpp>
#include <coppice/detail/bootstrap/rendezvous.hpp>

#include <algorithm>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

class rendezvous_server final : public root_role {
 public:
  rendezvous_server(io::context& with, const participant& me, job_key& key,
                    std::shared_ptr<rendezvous> way)
      : context_(with), loop_(*with.loop), me_(me), key_(key), way_(std::move(way)), present_(me) {
    owned_descriptor socket = open();
    key_.settle(with, target_.key);
    if (target_.loopback_only) near_ = io::endpoint_of(socket.get()).address();
    if (!way_->shared_resource().empty()) port_ = duplicate(socket.get());
    listener_ =
        std::make_unique<io::listener>(with, std::move(socket), io::listener::room_for(me.size));
    listener_->on_refusal = [this](const endpoint& /*caller*/, const io::error_code& why) {
      if (io::is_refusal(why)) key_trouble_ = "; a caller was turned away that " + why.message();
    };
    listener_->on_error = [this](const io::error_code& why) {
      if (failure_) return;
      failure_.emplace(
          errc::system,
          concat({"rank ", me_.rank, " cannot accept connections: ", io::text_of(why)}), me_.rank);
    };
    listener_->start([this](auto fresh, io::message& heard) { greet(std::move(fresh), heard); });
  }

  rendezvous_server(const rendezvous_server&) = delete;
  rendezvous_server& operator=(const rendezvous_server&) = delete;
  ~rendezvous_server() override = default;

  std::vector<member> gather() override {
    const instant deadline = clock::now() + me_.gather_time();
    while (waits(deadline)) {
      const instant until = std::min(deadline, clock::now() + std::chrono::milliseconds(500));
      while (waits(until)) loop_.wait(until);
      if (waits(deadline)) look_for_rival(deadline);
    }
    if (failure_) throw error(*failure_);
    own_listener_ = open_listener(context_, me_, near_);
    return present_.close(me_, member_for(me_, *own_listener_, {}), key_trouble_);
  }

  join_result admit(roster job) override {
    listener_.reset();
    if (!present_.complete()) way_->mark_started();
    if (port_) connections_.resize(std::min<std::uint64_t>(me_.size, descriptor_limit() / 4));
    reply_to_all(join_reply::of(job), clock::now() + me_.timeout, false);
    settle_addresses(job, asio::ip::address_v4::loopback());
    return {std::move(job), std::move(own_listener_)};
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
                                       std::move(connections_), reply_);
  }

 private:
  using occupant = rendezvous_client::occupant;

  struct client {
    std::unique_ptr<io::connection> link;  // null once it has gone, or has been answered
    int rank = -1;                         // if it is in the table
  };

  /// A job that has just started gives up the port in a moment.
  owned_descriptor open() {
    const instant deadline = clock::now() + std::min(me_.timeout, 2 * late_claim_window);
    io::backoff pause;
    for (bool first = true;; first = false) {
      const occupant found =
          rendezvous_client(context_, me_, key_, *way_).challenge(way_->rival(me_), [] {
            return true;
          });
      try {
        return way_->open(me_, target_);
      } catch (const error&) {
        const bool raced = first && found == occupant::nobody && !way_->shared_resource().empty();
        if ((!raced && found != occupant::other_job) || !pause.sleep(deadline)) throw;
      }
    }
  }

  void look_for_rival(instant deadline) {
    target rival = way_->rival(me_);
    const bool displaced = !rival.addresses.empty() && rival.token != target_.token;
    rendezvous_client(context_, me_, key_, *way_).challenge(std::move(rival), [&] {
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

  void reply_to_all(const join_reply& reply, instant deadline, bool await_latecomers) {
    reply_ = std::make_shared<const std::string>(reply.said.encoded());
    for (const client& one : clients_) {
      if (one.link) one.link->send(reply_);
    }
    while ((!release_answered() || (await_latecomers && std::ssize(callers_) + 1 < me_.size)) &&
           clock::now() < deadline) {
      loop_.wait(deadline);
    }
  }

  /// Returns whether the kernel has every client's reply.
  bool release_answered() {
    bool all = true;
    for (client& one : clients_) {
      if (!one.link) continue;
      all &= one.link->queued() == 0;
      if (one.link->queued() > 0) continue;
      if (one.rank >= 0 && one.rank < std::ssize(connections_))
        connections_[one.rank] = copy_of(one.link->descriptor());
      one.link.reset();
    }
    return all;
  }

  void greet(std::unique_ptr<io::connection> fresh, const io::message& heard) {
    const std::optional<join_request> request = request_in(*fresh, heard, target_.token);
    if (!request) return;
    // The root of the next attempt waits for this one to end.
    if (reply_ && request->who.launch_rank == me_.rank)
      return fresh->send({.why = purpose::declined});
    // A rank comes again after a reset, or by another address. Only it knows which connection it
    // keeps, so each is answered.
    const auto objection = present_.has(*request) ? std::nullopt : present_.add(*request);
    callers_.insert(request->nonce);
    probes_.erase(request->who.launch_rank);
    if (!failure_) failure_ = objection;
    client& one =
        clients_.emplace_back(client{std::move(fresh), objection ? -1 : request->who.launch_rank});
    one.link->on_end = [this, &one](const io::error_code& why) { lose(one, why); };
    one.link->send({.why = purpose::accepted, .job = target_.token});
    if (reply_) one.link->send(reply_);
  }

  /// Only an orderly end shows that a rank has gone. After a reset it is missing until it is back.
  void lose(client& one, const io::error_code& why) {
    one.link.reset();
    if (failure_ || reply_ || one.rank < 0) return;
    const auto is_twin = [&](const client& other) { return other.link && other.rank == one.rank; };
    if (std::ranges::any_of(clients_, is_twin)) return;
    if (!me_.start_after) {
      why == asio::error::eof ? report_death(present_[one.rank]) : probe(present_[one.rank]);
    }
    present_.remove(one.rank);
  }

  /// A process that dies with unread input sends a reset too. Its own port then refuses calls.
  void probe(const member& who) {
    endpoint where = who.listener;
    if (where.address().is_unspecified()) where.address(asio::ip::address_v4::loopback());
    io::dialler& dialler = probes_.try_emplace(who.launch_rank, loop_).first->second;
    dialler.connect = [this, where] { return std::make_unique<io::connection>(context_, where); };
    dialler.on_failure = [this, who](const io::error_code& why) {
      if (why == asio::error::connection_refused) report_death(who);
    };
    dialler.start();
  }

  void report_death(const member& who) {
    if (failure_) return;
    failure_.emplace(errc::peer_failed, name_of(who) + " went away during start-up",
                     who.launch_rank);
  }

  io::context& context_;
  io::event_loop& loop_;
  const participant& me_;
  job_key& key_;
  std::shared_ptr<rendezvous> way_;
  target target_;
  address near_;
  owned_descriptor port_;
  std::vector<owned_descriptor> connections_;  // by rank, as many as can be spared
  std::unique_ptr<io::listener> listener_;
  std::unique_ptr<io::listener> own_listener_;
  rank_table present_;
  std::list<client> clients_;
  std::set<std::uint64_t> callers_;    // their nonces
  std::map<int, io::dialler> probes_;  // by rank
  std::shared_ptr<const std::string> reply_;
  std::optional<error> failure_;
  std::string key_trouble_;
};

}  // namespace coppice::detail::bootstrap
