#pragma once

#include <coppice/detail/io/sockets.hpp>

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <utility>

namespace coppice::detail::io {

/// A port that anyone may call, so those who wait at it are few and short-lived. A `Caller` is a
/// stream with `age`, `fair_chance` and `on_end`.
template <class Caller>
class acceptor {
 public:
  using maker = std::function<std::unique_ptr<Caller>(owned_descriptor)>;

  /// Neither hook may destroy the acceptor.
  std::function<void(const endpoint& caller, const error_code&)> on_refusal;
  std::function<void(const error_code&)> on_error;  // of accepting, and nobody can be sent away

  acceptor(event_loop& loop, owned_descriptor socket, std::size_t most_waiting)
      : socket_(std::move(socket)),
        most_waiting_(most_waiting),
        watch_(loop, [this](std::uint32_t /*events*/) { accept_more(); }),
        timer_(loop, [this] { sweep(); }) {}

  endpoint where() const { return endpoint_of(socket_.get()); }
  std::size_t waiting() const { return waiting_.size(); }

  /// Until then, callers wait in the kernel's queue.
  void start_accepting(maker make) {
    make_ = std::move(make);
    resume();
  }

  /// Takes those in the kernel's queue that there is room for, and closes the socket.
  void stop_accepting() {
    for (error_code result; make_ && !result && waiting_.size() < most_waiting_;) {
      if (owned_descriptor accepted = accept(socket_.get(), result)) hold(std::move(accepted));
    }
    watch_.clear();
    socket_ = owned_descriptor();
  }

  /// Sends away the oldest caller that has had a fair chance, and returns whether there was one.
  bool make_room() {
    const auto slow = std::find_if(waiting_.begin(), waiting_.end(), [](const caller& one) {
      return one.link->age() >= one.link->fair_chance();
    });
    if (slow == waiting_.end()) return false;
    turn_away(slow, asio::error::timed_out);
    return true;
  }

 protected:
  /// Hands over one who waits, and who is then under no limit.
  std::unique_ptr<Caller> release(const Caller* known) {
    const auto at = std::find_if(waiting_.begin(), waiting_.end(),
                                 [known](const caller& one) { return one.link.get() == known; });
    std::unique_ptr<Caller> released = std::move(at->link);
    waiting_.erase(at);
    released->on_end = nullptr;
    resume();
    return released;
  }

 private:
  static constexpr seconds patience{5};
  static constexpr milliseconds sweep_interval{250};

  struct caller {
    endpoint from;
    std::unique_ptr<Caller> link;
  };

  /// Takes only a few at a time, so that their handshakes do not hold up open connections.
  void accept_more() {
    for (int turn = 0; turn < 2; ++turn) {
      if (waiting_.size() >= most_waiting_) {
        if (turn == 0 && !make_room()) pause();
        return;
      }
      error_code result;
      owned_descriptor accepted = accept(socket_.get(), result);
      if (result == asio::error::would_block) return;
      if (result) {
        if (waiting_.empty()) call_if_set(on_error, result);
        if (!make_room()) pause();
        return;
      }
      hold(std::move(accepted));
    }
  }

  void resume() {
    if (socket_) watch_.set(socket_.get(), EPOLLIN);
  }

  void pause() {
    watch_.clear();
    timer_.set_in(milliseconds(10));
  }

  void hold(owned_descriptor accepted) {
    std::unique_ptr<Caller> fresh = make_(std::move(accepted));
    const auto at = waiting_.insert(waiting_.end(), {fresh->remote_endpoint(), std::move(fresh)});
    at->link->on_end = [this, at](const error_code& why) { turn_away(at, why); };
    if (!timer_.is_set()) timer_.set_in(sweep_interval);
  }

  /// A caller cannot tell an answer that is stuck from one that is late, until it finds a reset.
  void sweep() {
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      const auto at = next++;
      const bool is_silent = at->link->state().is_silent();
      if (is_silent) at->link->reset_on_close();
      if (is_silent || at->link->age() >= patience) turn_away(at, asio::error::timed_out);
    }
    if (!waiting_.empty()) timer_.set_in(sweep_interval);
    resume();
  }

  void turn_away(typename std::list<caller>::iterator at, const error_code& cause) {
    call_if_set(on_refusal, at->from, cause);
    waiting_.erase(at);
  }

  owned_descriptor socket_;
  std::size_t most_waiting_;
  maker make_;
  watch watch_;
  timer timer_;
  std::list<caller> waiting_;  // the oldest first
};

}  // namespace coppice::detail::io
