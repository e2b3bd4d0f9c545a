#pragma once

#include <coppice/detail/gateway/journal.hpp>
#include <coppice/detail/gateway/line.hpp>
#include <coppice/detail/gateway/tether.hpp>

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// A gateway's one port, and the connections that have not yet said what they are for.
class door {
 public:
  static constexpr std::size_t most_waiting = 128;
  using greeter = std::function<void(owned<line>, message&)>;

  door(tcp::reactor& loop, const host_and_port& where, const journal& log, greeter greet)
      : loop_(loop),
        log_(log),
        greet_(std::move(greet)),
        listener_(listen(loop, where)),
        retry_(loop, [this] { accept_more(); }) {
    listener_.non_blocking(true);
    retry_.set(clock::now());
  }

  tcp::endpoint where() const { return listener_.local_endpoint(); }
  std::size_t waiting() const { return waiting_.size(); }
  std::uint64_t refused() const { return refused_; }

  void sweep() {
    while (!waiting_.empty() && waiting_.begin()->second.connection->age() > line::patience) {
      turn_away(waiting_.begin()->first, "did not authenticate in time");
    }
  }

 private:
  struct stranger {
    owned<line> connection;
    std::string address;
  };

  static tcp::acceptor listen(tcp::reactor& loop, const host_and_port& where) {
    if (where.host.empty()) return tcp::listen_near(loop, asio::ip::address_v4::any(), where.port);
    const std::vector<tcp::endpoint> found = look_up(where);
    if (found.empty())
      fail(errc::system, {"cannot listen on ", text_of(where), ": the name does not resolve"});
    return tcp::listen_near(loop, found.front().address(), where.port, true);
  }

  void await_greeting(owned<line> fresh) {
    const std::uint64_t number = ++arrivals_;
    fresh->on_end = [this, number](const error_code& why) { turn_away(number, account_of(why)); };
    fresh->on_message = [this, number](message& heard) {
      owned<line> known = std::move(waiting_.extract(number).mapped().connection);
      known->on_message = nullptr;
      known->on_end = nullptr;
      if (!watching_) retry_.set(clock::now());
      greet_(std::move(known), heard);
    };
    std::string address = fresh->remote_address();
    waiting_.emplace(number, stranger{std::move(fresh), std::move(address)});
  }

  /// While there is no room, callers wait in the kernel's queue.
  void accept_more() {
    for (int turn = 0; turn < 16; ++turn) {
      if (waiting_.size() >= most_waiting && !make_room()) break;
      tcp::socket accepted(loop_.get_executor());
      const error_code result = tcp::accept(listener_, accepted);
      if (result == asio::error::would_block) {
        if (std::exchange(watching_, true)) return;
        return listener_.async_wait(tcp::acceptor::wait_read,
                                    loop_.on<&door::on_caller>(tcp::reactor::unowned(this)));
      }
      if (result) {
        complain("cannot accept a connection: " + tcp::text_of(result));
        make_room();
        return retry_.set_in(milliseconds(50));
      }
      await_greeting(line::answer(loop_, std::move(accepted)));
    }
    retry_.set_in(milliseconds(waiting_.size() < most_waiting ? 0 : 10));
  }

  void on_caller(const error_code& /*result*/) {
    watching_ = false;
    accept_more();
  }

  /// A real caller speaks at once, and is done a round trip later.
  bool make_room() {
    for (const auto& [number, one] : waiting_) {
      if (one.connection->age() < milliseconds(one.connection->has_spoken() ? 1000 : 50)) continue;
      turn_away(number, "did not authenticate before others needed its place");
      return true;
    }
    return false;
  }

  void turn_away(std::uint64_t number, const std::string& cause) {
    ++refused_;
    complain(concat({"refused ", waiting_.extract(number).mapped().address, ", which ", cause}));
  }

  /// Strangers must not be able to fill a disk.
  void complain(const std::string& what) {
    constexpr int most_at_once = 10;
    const instant now = clock::now();
    if (quiet_until_ > now + seconds(most_at_once)) {
      ++unsaid_;
      return;
    }
    quiet_until_ = std::max(quiet_until_, now) + seconds(1);
    log_.warn({what, unsaid_ > 0 ? concat({" (and ", unsaid_, " more such lines)"}) : ""});
    unsaid_ = 0;
  }

  tcp::reactor& loop_;
  const journal& log_;
  greeter greet_;
  tcp::acceptor listener_;
  alarm retry_;
  bool watching_ = false;
  std::map<std::uint64_t, stranger> waiting_;  // the oldest first
  std::uint64_t arrivals_ = 0;
  std::uint64_t refused_ = 0;
  instant quiet_until_{};
  std::uint64_t unsaid_ = 0;
};

}  // namespace coppice::detail::gateways
