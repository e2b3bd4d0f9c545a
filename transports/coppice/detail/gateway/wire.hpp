// Connections and timers that call a function when they are ready.
#pragma once

#include <coppice/detail/io/connection.hpp>
#include <coppice/detail/io/reactor.hpp>
#include <coppice/detail/io/sockets.hpp>

#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>

namespace coppice::detail::gateways {

namespace asio = tcp::asio;
using std::chrono::milliseconds;
using std::chrono::seconds;
using tcp::error_code;

/// The reactor keeps alive what it waits for. When this goes, that thing makes no more calls.
template <class T>
class owned {
 public:
  owned() = default;
  explicit owned(std::shared_ptr<T> thing) : thing_(std::move(thing)) {}
  owned(owned&&) noexcept = default;

  owned& operator=(owned other) noexcept {
    thing_.swap(other.thing_);
    return *this;
  }

  ~owned() {
    if (thing_) thing_->drop();
  }

  explicit operator bool() const { return thing_ != nullptr; }
  T* operator->() const { return thing_.get(); }
  T& operator*() const { return *thing_; }

 private:
  std::shared_ptr<T> thing_;
};

/// By way of a copy, so that the function may replace itself, or end its owner.
template <class Function, class... Arguments>
void call_if_set(const Function& hook, Arguments&&... arguments) {
  if (const Function copy = hook) copy(std::forward<Arguments>(arguments)...);
}

class alarm {
 public:
  alarm(tcp::reactor& loop, std::function<void()> ring)
      : loop_(loop), state_(std::make_shared<state>(loop, std::move(ring))) {}

  /// An earlier time stands.
  void set(instant when) {
    if (when >= state_->due) return;
    state_->due = when;
    state_->timer.expires_at(when);
    state_->timer.async_wait(loop_.on<&state::expire>(state_->shared_from_this()));
  }

  void set_in(duration time) { set(clock::now() + time); }

 private:
  struct state : std::enable_shared_from_this<state> {
    state(tcp::reactor& loop, std::function<void()> call)
        : timer(loop.get_executor()), ring(std::move(call)) {}

    void expire(const error_code& result) {
      if (result) return;
      due = instant::max();
      call_if_set(ring);
    }

    void drop() { ring = nullptr; }

    tcp::timer timer;
    std::function<void()> ring;
    instant due = instant::max();
  };

  tcp::reactor& loop_;
  owned<state> state_;
};

/// The pauses between attempts.
class backoff {
 public:
  duration next() { return pause_ = std::clamp<duration>(2 * pause_, shortest, longest); }
  void reset() { pause_ = {}; }

 private:
  static constexpr milliseconds shortest{5};
  static constexpr milliseconds longest{250};

  duration pause_{0};
};

/// Its hooks may be called when there is nothing to do.
class wire : public std::enable_shared_from_this<wire> {
 public:
  explicit wire(tcp::reactor& loop) : connection(loop.get_executor()), loop_(loop) {}

  tcp::connection connection;
  std::function<void()> on_readable;
  std::function<void()> on_writable;

  bool is_open() const { return connection.raw.is_open(); }
  int descriptor() { return connection.raw.native_handle(); }

  void await_readable() {
    sleep_through_record();
    if (std::exchange(reading_, true) && !connection.has_input()) return;
    connection.wait_readable(loop_.on<&wire::readable>(shared_from_this()));
  }

  void await_writable() {
    if (std::exchange(writing_, true)) return;
    connection.wait_writable(loop_.on<&wire::writable>(shared_from_this()));
  }

  /// Writes what it can, and drops that from `rest`. No error means that the kernel has it all.
  error_code write(const_bytes& rest) {
    error_code result;
    while (!rest.empty() && !result) rest = rest.subspan(connection.write_some({&rest, 1}, result));
    if (!result) result = connection.flush();
    if (result == asio::error::would_block) await_writable();
    return result;
  }

  /// Whether the other host has stopped acknowledging, as when a NAT forgets the connection. A
  /// program that merely does not read is no such case, which TCP_USER_TIMEOUT cannot tell.
  bool is_cut_off() {
    tcp_info state{};
    socklen_t size = sizeof state;
    return ::getsockopt(descriptor(), IPPROTO_TCP, TCP_INFO, &state, &size) == 0 &&
           std::max(state.tcpi_retransmits, state.tcpi_probes) >= 4 &&
           state.tcpi_last_ack_recv >= 3000;
  }

  /// Makes closing send a reset, which the other end cannot take for the end of this process.
  void end_abruptly() {
    const linger none{1, 0};
    ::setsockopt(descriptor(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
  }

  /// Closing with unread input would destroy what has not been sent yet.
  void discard_input() { ::recv(descriptor(), nullptr, 1U << 30U, MSG_TRUNC | MSG_DONTWAIT); }

  void drop() { tcp::close(connection.raw); }

 protected:
  tcp::reactor& loop() const { return loop_; }

 private:
  /// Part of a record is of no use, and waking for each of its packets costs more than decrypting.
  void sleep_through_record() {
    constexpr std::size_t packet = 1500;
    const std::size_t missing = connection.encrypted() ? connection.tls()->missing() : 0;
    const int least = missing > packet ? static_cast<int>(missing) : 1;
    if (std::exchange(least_input_, least) != least)
      tcp::set_option(descriptor(), SOL_SOCKET, SO_RCVLOWAT, least);
  }

  void readable(const error_code& /*result*/) {
    reading_ = false;
    if (is_open()) call_if_set(on_readable);
  }

  void writable(const error_code& /*result*/) {
    writing_ = false;
    if (is_open()) call_if_set(on_writable);
  }

  tcp::reactor& loop_;
  int least_input_ = 1;
  bool reading_ = false;
  bool writing_ = false;
};

}  // namespace coppice::detail::gateways
