#pragma once

#include <coppice/detail/io/connection.hpp>

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <utility>

namespace coppice::detail::io {

/// Accepts connections and hears their first message. Anyone may call, so those who have not yet
/// said what they want are few and short-lived. One who is sent away among them dials again.
class listener {
 public:
  using greeter = std::function<void(std::unique_ptr<connection>, message&)>;

  /// Neither hook may destroy the listener.
  std::function<void(const endpoint& caller, const error_code&)> on_refusal;
  std::function<void(const error_code&)> on_error;  // of accepting, and nobody can be sent away

  std::size_t longest_greeting = 16384;

  listener(context with, owned_descriptor socket, std::size_t most_waiting)
      : context_(std::move(with)),
        socket_(std::move(socket)),
        most_waiting_(most_waiting),
        watch_(*context_.loop, [this](std::uint32_t /*events*/) { accept_more(); }),
        timer_(*context_.loop, [this] { sweep(); }) {}

  /// How many may wait at the port of a rank that expects so many callers.
  static std::size_t room_for(std::size_t expected) {
    return std::min<std::uint64_t>(expected + 64, descriptor_limit() / 4 + 1);
  }

  endpoint where() const { return endpoint_of(socket_.get()); }
  std::size_t waiting() const { return waiting_.size(); }

  /// Until then, callers wait in the kernel's queue.
  void start(greeter on_greeting) {
    on_greeting_ = std::move(on_greeting);
    resume();
  }

  /// Takes those in the kernel's queue that there is room for, and closes the socket.
  void stop_accepting() {
    for (error_code result; !result && waiting_.size() < most_waiting_;) {
      if (owned_descriptor accepted = accept(socket_.get(), result))
        await_greeting(std::make_unique<connection>(context_, std::move(accepted)));
    }
    watch_.clear();
    socket_ = owned_descriptor();
  }

  /// Sends away the oldest caller that has had a fair chance, and returns whether there was one.
  /// A real one speaks at once, and is done a round trip later.
  bool make_room() {
    const auto slow = std::find_if(waiting_.begin(), waiting_.end(), [](const caller& one) {
      return one.link->age() >= milliseconds(one.link->has_shown_key() ? 1000 : 50);
    });
    if (slow == waiting_.end()) return false;
    turn_away(slow, asio::error::timed_out);
    return true;
  }

 private:
  static constexpr seconds patience{5};

  struct caller {
    endpoint from;
    std::unique_ptr<connection> link;
  };

  /// Takes only a few at a time, so that a flood leaves others their turn.
  void accept_more() {
    for (int turn = 0; turn < 16; ++turn) {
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
      await_greeting(std::make_unique<connection>(context_, std::move(accepted)));
    }
  }

  void resume() {
    if (socket_) watch_.set(socket_.get(), EPOLLIN);
  }

  void pause() {
    watch_.clear();
    timer_.set_in(milliseconds(10));
  }

  void await_greeting(std::unique_ptr<connection> fresh) {
    const auto at = waiting_.insert(waiting_.end(), {fresh->remote_endpoint(), std::move(fresh)});
    at->link->longest_body = longest_greeting;
    at->link->on_end = [this, at](const error_code& why) { turn_away(at, why); };
    at->link->on_message = [this, at](message& heard) {
      std::unique_ptr<connection> known = std::move(at->link);
      waiting_.erase(at);
      known->on_message = nullptr;
      known->on_end = nullptr;
      resume();
      call_if_set(on_greeting_, std::move(known), heard);
    };
    if (!timer_.is_set()) timer_.set_in(patience);
  }

  void sweep() {
    while (!waiting_.empty() && waiting_.front().link->age() >= patience)
      turn_away(waiting_.begin(), asio::error::timed_out);
    if (!waiting_.empty()) timer_.set_in(patience - waiting_.front().link->age());
    resume();
  }

  void turn_away(std::list<caller>::iterator at, const error_code& cause) {
    call_if_set(on_refusal, at->from, cause);
    waiting_.erase(at);
  }

  context context_;
  owned_descriptor socket_;
  std::size_t most_waiting_;
  greeter on_greeting_;
  watch watch_;
  timer timer_;
  std::list<caller> waiting_;  // the oldest first
};

}  // namespace coppice::detail::io
