// The rendezvous once its job has started. The root keeps the port for a few seconds, since a rank
// that is claimed again in that time shows that two jobs may have mixed. A job that has started
// short of ranks keeps it for good, to tell them so.
#pragma once

#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/bootstrap/rendezvous.hpp>
#include <coppice/detail/mux/transport_table.hpp>

#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

inline constexpr duration late_claim_window = std::chrono::seconds(3);

inline void end_job(transport_events& events, std::string_view cause) {
  events.broken(concat({"has ended the job, since ", cause}));
}

/// The port of a job that has started, and what the root knows of who joined through it.
class held_port {
 public:
  /// `connections`, by rank, are those by which the ranks joined.
  held_port(owned_descriptor listener, std::uint64_t token, std::shared_ptr<rendezvous> way,
            rank_table ranks, std::vector<owned_descriptor> connections,
            std::shared_ptr<const std::string> reply)
      : listener_(std::move(listener)),
        token_(token),
        way_(std::move(way)),
        ranks_(std::move(ranks)),
        connections_(std::move(connections)),
        reply_(std::move(reply)) {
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

  /// Any thread may call it.
  void close() {
    const std::scoped_lock lock(all().turn);
    all().by_listener.erase(listener_.get());
    // A forked child shares the socket: it must neither keep the port nor take it away.
    if (listener_ && ::getpid() == owner_) ::shutdown(listener_.get(), SHUT_RDWR);
    listener_ = owned_descriptor();
    way_.reset();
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

  /// If the first claimant has left, this one is the next job's.
  bool conflicts_with(const join_request& claim) const {
    const int rank = claim.who.launch_rank;
    if (clock::now() - claim.age > window_end_ || !ranks_.is_rival(claim)) return false;
    pollfd first{rank < std::ssize(connections_) ? connections_[rank].get() : -1, POLLIN, 0};
    return ::poll(&first, 1, 0) <= 0;
  }

  owned_descriptor listener_;
  std::uint64_t token_;
  std::shared_ptr<rendezvous> way_;  // a shared file stays for as long as this does
  rank_table ranks_;
  std::vector<owned_descriptor> connections_;
  std::shared_ptr<const std::string> reply_;
  instant window_end_ = clock::now() + late_claim_window;
  pid_t owner_ = ::getpid();
};

/// Answers at a held port, whenever the root is inside the library.
class late_join_server final : public loop_service {
 public:
  late_join_server(io::context with, std::shared_ptr<held_port> port)
      : context_(std::move(with)),
        port_(std::move(port)),
        window_(*context_.loop, [this] { end_window(); }),
        grace_(*context_.loop, [this] { wind_down(); }),
        closer_(*context_.loop, [this] { close(); }) {}

  void start(transport_events& events) override {
    if (!port_->listener_) return;
    events_ = &events;
    listener_.emplace(context_, duplicate(port_->listener_.get()), io::listener::room_for(0));
    listener_->on_error = [this](const io::error_code& /*why*/) { closer_.set_now(); };
    listener_->start([this](auto fresh, io::message& heard) { greet(std::move(fresh), heard); });
    window_.set(port_->window_end_);
  }

 private:
  /// Those who came while the root was computing get time for their handshakes.
  void end_window() {
    grace_.set_in(std::chrono::seconds(1));
    if (!listener_ || !port_->ranks_.complete()) return;
    listener_->stop_accepting();
    port_->close();
  }

  void wind_down() {
    answered_.clear();
    port_->connections_.clear();
    port_->window_end_ = instant::min();
    if (port_->ranks_.complete()) close();
  }

  void close() {
    listener_.reset();
    port_->close();
  }

  void greet(std::unique_ptr<io::connection> fresh, const io::message& heard) {
    io::connection& caller = *fresh;
    const std::optional<join_request> claim = request_in(caller, heard, port_->token_);
    if (!claim) return;
    if (port_->ranks_.has(*claim)) {  // a reset has taken its reply
      caller.send({.why = purpose::accepted, .job = port_->token_});
      caller.send(port_->reply_);
      return answered_.push_back(std::move(fresh));
    }
    const int rank = claim->who.launch_rank;
    const bool conflicts = port_->conflicts_with(*claim);
    if (!conflicts && (port_->ranks_.complete() || port_->ranks_.has(rank)))
      return caller.send({.why = purpose::declined});
    const error why = conflicts ? port_->ranks_.claimed_twice(*claim) : too_late(rank);
    caller.send(join_reply::of(why).said);
    if (conflicts) end_job(*events_, why.what());
  }

  io::context context_;
  std::shared_ptr<held_port> port_;
  io::timer window_;
  io::timer grace_;
  io::timer closer_;
  std::optional<io::listener> listener_;
  std::vector<std::unique_ptr<io::connection>> answered_;
  transport_events* events_ = nullptr;
};

/// Keeps a rank's connection to the root open until the root closes it, to show that the rank has
/// not left.
class presence final : public loop_service {
 public:
  presence(io::event_loop& loop, const owned_descriptor& connection)
      : socket_(copy_of(connection.get())), watch_(loop, [this](std::uint32_t /*events*/) {
          watch_.clear();
          socket_ = owned_descriptor();
        }) {}

  void start(transport_events& /*events*/) override {
    if (socket_) watch_.set(socket_.get(), EPOLLIN);
  }

 private:
  owned_descriptor socket_;
  io::watch watch_;
};

}  // namespace coppice::detail::bootstrap
