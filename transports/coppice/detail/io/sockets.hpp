#pragma once

#include <coppice/detail/io/reactor.hpp>
#include <coppice/detail/io/system_cause.hpp>
#include <coppice/error.hpp>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <string>

namespace coppice::detail::tcp {

inline std::string text_of(const endpoint& where) {
  const std::string address = where.address().to_string();
  return concat({where.address().is_v6() ? "[" + address + "]" : address, ":", where.port()});
}

inline std::string text_of(const error_code& why) {
  return why == asio::error::no_descriptors ? system_cause(EMFILE) : why.message();
}

/// Tuning is a wish: a kernel that lacks an option still carries the data.
inline void set_option(int descriptor, int level, int name, int value) {
  ::setsockopt(descriptor, level, name, &value, sizeof value);
}

inline error_code last_error() { return {errno, boost::system::system_category()}; }

/// Buffer sizes are left alone on purpose: setting one turns off the kernel's own tuning.
inline void prepare(socket& opened) {
  const int descriptor = opened.native_handle();
  error_code ignored;
  opened.non_blocking(true, ignored);  // NOLINT(bugprone-unused-return-value)
  set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
  // Probes keep an idle connection in a NAT's table. Giving up is left to the job's own timeout,
  // as far as the kernel allows: an hour.
  set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, 25);
  set_option(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, 25);
  set_option(descriptor, IPPROTO_TCP, TCP_KEEPCNT, 127);
}

/// Asio's own descriptors are not born close-on-exec, so another thread's child could inherit one.
template <class Socket>
error_code adopt_descriptor(Socket& owner, const endpoint& like, int descriptor) {
  if (descriptor < 0) return last_error();
  error_code result;
  if (owner.assign(like.protocol(), descriptor, result)) ::close(descriptor);
  return result;
}

inline int new_descriptor(const endpoint& like) {
  return ::socket(like.protocol().family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/// Makes a socket ready to connect to `where`.
inline error_code open(socket& made, const endpoint& where) {
  const error_code result = adopt_descriptor(made, where, new_descriptor(where));
  if (!result) prepare(made);
  return result;
}

/// Gives `would_block` if nobody is waiting. Any other error is the listener's, not a caller's.
inline error_code accept(acceptor& listener, socket& made) {
  constexpr std::array of_the_caller{EINTR,     ECONNABORTED, EPROTO,      ENOPROTOOPT, ENETDOWN,
                                     EHOSTDOWN, EHOSTUNREACH, ENETUNREACH, ENONET};
  for (;;) {
    endpoint from;
    auto size = static_cast<socklen_t>(from.capacity());
    const int descriptor =
        ::accept4(listener.native_handle(), from.data(), &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    const error_code result = adopt_descriptor(made, from, descriptor);
    if (!result) prepare(made);
    // Linux looks for a free descriptor before it looks for a caller.
    pollfd callers{listener.native_handle(), POLLIN, 0};
    if (result == asio::error::no_descriptors && ::poll(&callers, 1, 0) <= 0)
      return asio::error::would_block;
    if (std::count(of_the_caller.begin(), of_the_caller.end(), result.value()) == 0) return result;
  }
}

/// Takes up to `coppice::transport::most_pieces` of the pieces, and raises no SIGPIPE.
inline std::size_t send_some(int descriptor, std::span<const const_bytes> pieces,
                             error_code& result) {
  std::array<iovec, coppice::transport::most_pieces> parts;  // NOLINT(*-member-init)
  msghdr message{};
  message.msg_iov = parts.data();
  for (const const_bytes piece : pieces.first(std::min(pieces.size(), parts.size()))) {
    parts[message.msg_iovlen++] = {const_cast<std::byte*>(piece.data()), piece.size()};
  }
  for (;;) {
    const ssize_t count =
        pieces.size() == 1 ? ::send(descriptor, parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL)
                           : ::sendmsg(descriptor, &message, MSG_NOSIGNAL);
    result = count < 0 ? last_error() : error_code();
    if (count >= 0) return count;
    if (errno != EINTR) return 0;
  }
}

inline std::size_t receive_some(int descriptor, std::span<std::byte> room, error_code& result,
                                int flags = 0) {
  for (;;) {
    // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): the socket does not block
    const ssize_t count = ::recv(descriptor, room.data(), room.size(), flags);
    result = count < 0 ? last_error() : error_code();
    if (count == 0) result = asio::error::eof;
    if (count >= 0) return count;
    if (errno != EINTR) return 0;
  }
}

inline void close(socket& opened) {
  error_code ignored;
  opened.close(ignored);  // NOLINT(bugprone-unused-return-value)
}

/// An unspecified IPv6 address takes IPv4 too.
inline error_code listen(acceptor& listener, const endpoint& where) {
  error_code result = adopt_descriptor(listener, where, new_descriptor(where));
  if (result) return result;
  set_option(listener.native_handle(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (where.address().is_v6()) set_option(listener.native_handle(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (listener.bind(where, result) || listener.listen(acceptor::max_listen_connections, result)) {
    error_code ignored;
    listener.close(ignored);  // NOLINT(bugprone-unused-return-value)
  }
  return result;
}

/// Listens on `near` alone if asked to or if that is loopback, and otherwise on every interface.
inline acceptor listen_near(reactor& loop, const asio::ip::address& near, std::uint16_t port,
                            bool alone = false) {
  alone |= near.is_loopback();
  acceptor listener(loop.get_executor());
  endpoint where = alone ? endpoint(near, port) : endpoint(asio::ip::tcp::v6(), port);
  error_code result = listen(listener, where);
  if (result && result != asio::error::address_in_use && near.is_v4() && !alone) {
    where = endpoint(asio::ip::tcp::v4(), port);
    result = listen(listener, where);
  }
  if (result) fail(errc::system, {"cannot listen on ", text_of(where), ": ", text_of(result)});
  return listener;
}

}  // namespace coppice::detail::tcp
