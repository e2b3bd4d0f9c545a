// The rendezvous once its job has started. The root keeps the port for a few seconds, since a rank
// that is claimed again in that time shows that two jobs may have mixed. A job that has started
// short of ranks keeps it for good, to tell them so.
#pragma once

#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/bootstrap/rendezvous.hpp>
#include <coppice/detail/mux/mixer.hpp>

#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

inline constexpr duration late_claim_window = std::chrono::seconds(3);

/// The port of a job that has started, and what the root knows of who joined through it.
class held_port {
 public:
  /// `connections`, by rank, are those by which the ranks joined.
  held_port(owned_descriptor listener, std::uint64_t token, std::shared_ptr<rendezvous> way,
            rank_table ranks, std::vector<owned_descriptor> connections)
      : listener_(std::move(listener)),
        token_(token),
        way_(std::move(way)),
        ranks_(std::move(ranks)),
        connections_(std::move(connections)) {
    const std::scoped_lock lock(all().turn);
    if (ranks_.complete()) all().by_listener[listener_.get()] = way_->shared_resource();
  }

  held_port(const held_port&) = delete;
  held_port& operator=(const held_port&) = delete;
  ~held_port() { close(); }

  /// Frees the resource for this process's next job, since nothing drives the earlier one now.
  static void release(const std::string& resource) {
    const std::scoped_lock lock(all().turn);
    for (const auto& [listener, held] : all().by_listener) {
      if (held == resource) ::shutdown(listener, SHUT_RDWR);
    }
  }

 private:
  friend class late_join_server;

  struct registry {
    std::mutex turn;
    std::map<int, std::string> by_listener;
  };

  /// Never destroyed, since a global communicator may end after it.
  static registry& all() {
    static auto* const ports = new registry;
    return *ports;
  }

  void close() {
    const std::scoped_lock lock(all().turn);
    all().by_listener.erase(listener_.get());
    // A forked child shares the socket: it must neither keep the port nor take it away.
    if (listener_ && ::getpid() == owner_) ::shutdown(listener_.get(), SHUT_RDWR);
    listener_ = owned_descriptor();
    connections_.clear();
    way_.reset();
  }

  /// A rank that has left, or a process of this job, is on its way to the next one.
  bool conflicts_with(const join_request& claim) const {
    const int rank = claim.who.launch_rank;
    if (clock::now() - claim.age > window_end_ || !ranks_.has(rank) || ranks_.has_process(claim))
      return false;
    pollfd first{rank < std::ssize(connections_) ? connections_[rank].get() : -1, POLLIN, 0};
    return ::poll(&first, 1, 0) <= 0;
  }

  owned_descriptor listener_;
  std::uint64_t token_;
  std::shared_ptr<rendezvous> way_;  // a shared file stays for as long as this does
  rank_table ranks_;
  std::vector<owned_descriptor> connections_;
  instant window_end_ = clock::now() + late_claim_window;
  pid_t owner_ = ::getpid();
};

/// Answers at a held port, whenever the root is inside the library.
class late_join_server final : public loop_service, tcp::handshake::owner {
 public:
  late_join_server(tcp::reactor& loop, std::shared_ptr<held_port> port)
      : loop_(loop), port_(std::move(port)), timer_(loop.get_executor()) {}

  late_join_server(const late_join_server&) = delete;
  late_join_server& operator=(const late_join_server&) = delete;
  ~late_join_server() override { stop(); }  // NOLINT(*-exception-escape): nothing in it allocates

  void start(transport_events& events) override {
    if (!port_->listener_) return;
    events_ = &events;
    listener_ = std::make_shared<tcp::doorman>(loop_, acceptor_like(loop_, port_->listener_), 0);
    listener_->start(*this);
    timer_.expires_at(port_->window_end_);
    timer_.async_wait([this](const tcp::error_code& cancelled) {
      if (!cancelled) wind_down();
    });
  }

  void stop() override {
    if (listener_) listener_->stop();
    timer_.cancel();
    port_.reset();
  }

 private:
  /// Those who came while the root was computing get time for their handshakes.
  void wind_down() {
    if (!port_) return;
    timer_.expires_after(std::chrono::seconds(1));
    timer_.async_wait([this](const tcp::error_code& cancelled) {
      if (cancelled || !port_) return;
      port_->connections_.clear();
      port_->window_end_ = instant::min();
      if (port_->ranks_.complete()) close();
    });
  }

  void close() {
    listener_->stop();
    port_->close();
  }

  void heard(tcp::handshake& call) override {
    const std::optional<join_request> claim = request_in(call, port_->token_);
    if (!claim) return;
    const int rank = claim->who.launch_rank;
    const bool conflicts = port_->conflicts_with(*claim);
    if (!conflicts && (port_->ranks_.complete() || port_->ranks_.has(rank)))
      return call.say({.why = purpose::crossed});
    const error why = conflicts ? port_->ranks_.claimed_twice(*claim) : too_late(rank);
    const join_reply reply = join_reply::of(why);
    call.say(reply.head, reply.body);
    if (conflicts) events_->broken(concat({"has ended the job, since ", why.what()}));
  }

  void said(tcp::handshake& call) override { call.drop(); }

  void failed(tcp::handshake& call, const tcp::error_code& /*why*/) override {
    if (call.peer == tcp::doorman::broken) close();
  }

  tcp::reactor& loop_;
  std::shared_ptr<held_port> port_;
  tcp::timer timer_;
  std::shared_ptr<tcp::doorman> listener_;
  transport_events* events_ = nullptr;
};

/// Keeps a rank's connection to the root open until the root closes it, to show that the rank has
/// not left.
class presence final : public loop_service {
 public:
  presence(tcp::reactor& loop, const owned_descriptor& connection) : socket_(loop.get_executor()) {
    tcp::adopt_descriptor(socket_, {}, ::fcntl(connection.get(), F_DUPFD_CLOEXEC, 0));
  }

  void start(transport_events& /*events*/) override {
    socket_.async_wait(tcp::socket::wait_read, [this](const tcp::error_code& cancelled) {
      if (!cancelled) stop();
    });
  }

  void stop() override { tcp::close(socket_); }

 private:
  tcp::socket socket_;
};

}  // namespace coppice::detail::bootstrap
