#pragma once

#include <coppice/detail/io/event_loop.hpp>
#include <coppice/detail/io/sockets.hpp>
#include <coppice/detail/io/tcp_state.hpp>
#include <coppice/detail/io/tls_stream.hpp>

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace coppice::detail::io {

/// The bytes of a TCP socket in the loop, plain or encrypted. No call blocks: one that can do
/// nothing gives `asio::error::would_block`.
class stream {
 public:
  /// Called for as long as something that is wanted can be done. It may destroy the stream.
  std::function<void(bool readable, bool writable)> on_ready;

  /// Buffer sizes are left alone on purpose: setting one turns off the kernel's own tuning.
  stream(event_loop& loop, owned_descriptor socket)
      : socket_(std::move(socket)),
        watch_(loop, [this](std::uint32_t events) { dispatch(events); }),
        buffered_(loop, [this] { dispatch(EPOLLIN); }) {
    if (!socket_) return;
    set_option(descriptor(), IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(descriptor(), SOL_SOCKET, SO_KEEPALIVE, 1);
    keep_alive();
  }

  stream(const stream&) = delete;
  stream& operator=(const stream&) = delete;

  /// Closing with unread input would destroy what has not been sent yet.
  ~stream() { ::recv(descriptor(), nullptr, 1U << 30U, MSG_TRUNC | MSG_DONTWAIT); }

  int descriptor() const { return socket_.get(); }
  endpoint local_endpoint() const { return endpoint_of(descriptor()); }
  endpoint remote_endpoint() const { return endpoint_of(descriptor(), ::getpeername); }

  /// Null while it is plain.
  tls_stream* tls() const { return tls_.get(); }

  void start_tls(std::shared_ptr<const keyring> keys, side role) {
    tls_ = std::make_unique<tls_stream>(std::move(keys), descriptor(), role);
  }

  /// Until this is called, TLS reads no further than it must, since plain bytes may follow.
  void keep_tls(bool keep) {
    if (!keep) tls_.reset();
    if (tls_) tls_->read_ahead();
  }

  void want(bool read, bool write) {
    wanted_ = (read ? EPOLLIN : 0U) | (write ? EPOLLOUT : 0U);
    watch_.set(descriptor(), wanted_);
    if (!tls_ || !read) return;
    if (tls_->has_input()) return buffered_.set_now();
    // Part of a record is of no use, and waking for each of its packets costs more than decrypting.
    constexpr std::size_t packet = 1500;
    const int least = tls_->missing() > packet ? static_cast<int>(tls_->missing()) : 1;
    if (std::exchange(least_input_, least) != least)
      set_option(descriptor(), SOL_SOCKET, SO_RCVLOWAT, least);
  }

  bool wants_to_write() const { return (wanted_ & EPOLLOUT) != 0; }

  /// Returns how many bytes it took. They may wait here, encrypted, until `flush` succeeds.
  std::size_t write_some(std::span<const const_bytes> pieces, error_code& result) {
    return tls_ ? tls_->write_some(pieces, result) : send_some(descriptor(), pieces, result);
  }

  /// Gives no error once the kernel has all that was written.
  error_code flush() { return tls_ ? tls_->flush() : error_code(); }

  /// Writes what it can, and drops that from `rest`. No error means that the kernel has it all.
  error_code write(const_bytes& rest) {
    error_code result;
    while (!rest.empty() && !result) rest = rest.subspan(write_some({&rest, 1}, result));
    return result ? result : flush();
  }

  /// Returns at least one byte, or an error. What does not fit `room`, which is not empty, may go
  /// to `more`. After reading, `want` must be called again.
  std::size_t read_some(std::span<std::byte> room, error_code& result,
                        std::span<std::byte> more = {}) {
    return tls_ ? tls_->read_some(room, result) : receive_some(descriptor(), room, result, 0, more);
  }

  /// Whether `read_some` may have something to say without the socket.
  bool has_input() const { return tls_ && tls_->has_input(); }

  /// In seconds. Probes keep an idle connection in a NAT's table. By default, giving up is left to
  /// the job's own timeout, as far as the kernel allows: an hour.
  void keep_alive(int idle = 25, int interval = 25, int probes = 127) const {
    set_option(descriptor(), IPPROTO_TCP, TCP_KEEPIDLE, idle);
    set_option(descriptor(), IPPROTO_TCP, TCP_KEEPINTVL, interval);
    set_option(descriptor(), IPPROTO_TCP, TCP_KEEPCNT, probes);
  }

  /// Whether what is written now would wait in the kernel, behind other bytes.
  bool has_unsent() const {
    int bytes = 0;
    ::ioctl(descriptor(), SIOCOUTQNSD, &bytes);
    return bytes > 0;
  }

  /// What may wait in the kernel, ahead of something urgent.
  void limit_unsent(std::size_t bytes) const {
    set_option(descriptor(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, static_cast<int>(bytes));
  }

  /// BBR keeps its rate under loss. A host that does not allow it keeps its default, whose bursts
  /// would overflow a short queue. Any cap on the rate makes TCP spread them over the round trip.
  void tune_for_wide_area() const {
    constexpr std::string_view name = "bbr";
    const std::uint64_t cap = std::uint64_t{1} << 40U;
    ::setsockopt(descriptor(), IPPROTO_TCP, TCP_CONGESTION, name.data(), name.size());
    ::setsockopt(descriptor(), SOL_SOCKET, SO_MAX_PACING_RATE, &cap, sizeof cap);
  }

  /// Makes closing send a reset, which the other end cannot take for the end of this process.
  void reset_on_close() const {
    const linger none{1, 0};
    ::setsockopt(descriptor(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
  }

  std::string congestion_control() const {
    std::array<char, 17> name{};
    socklen_t size = name.size() - 1;
    ::getsockopt(descriptor(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &size);
    return name.data();
  }

  tcp_state state() const { return state_of(descriptor()); }

 private:
  void dispatch(std::uint32_t events) const {
    events = (events & (EPOLLERR | EPOLLHUP)) != 0 ? wanted_ : events & wanted_;
    if (events != 0) call_if_set(on_ready, (events & EPOLLIN) != 0, (events & EPOLLOUT) != 0);
  }

  owned_descriptor socket_;
  std::unique_ptr<tls_stream> tls_;
  watch watch_;
  timer buffered_;  // for input that has left the socket already
  std::uint32_t wanted_ = 0;
  int least_input_ = 1;
};

}  // namespace coppice::detail::io
