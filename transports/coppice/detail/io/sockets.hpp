// System calls on non-blocking TCP sockets. Asio's own are not born close-on-exec.
#pragma once

#include <coppice/detail/io/before_asio.hpp>
#include <coppice/detail/io/event_loop.hpp>
#include <coppice/detail/io/owned_descriptor.hpp>
#include <coppice/detail/io/system_cause.hpp>
#include <coppice/error.hpp>

#include <boost/asio/ip/tcp.hpp>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <string>

namespace coppice::detail::io {

namespace asio = boost::asio;
using error_code = boost::system::error_code;
using address = asio::ip::address;
using endpoint = asio::ip::tcp::endpoint;

inline std::string text_of(const endpoint& where) {
  address host = where.address();
  if (host.is_v6() && host.to_v6().is_v4_mapped())
    host = make_address_v4(asio::ip::v4_mapped, host.to_v6());
  return concat(
      {host.is_v6() ? "[" + host.to_string() + "]" : host.to_string(), ":", where.port()});
}

inline std::string text_of(const error_code& why) {
  return why == asio::error::no_descriptors ? system_cause(EMFILE) : why.message();
}

inline error_code error_of(int number) { return {number, boost::system::system_category()}; }

/// Tuning is a wish: a kernel that lacks an option still carries the data.
inline void set_option(int socket, int level, int name, int value) {
  ::setsockopt(socket, level, name, &value, sizeof value);
}

/// `ask` is `getsockname` or `getpeername`.
inline endpoint endpoint_of(int socket, decltype(&::getsockname) ask = ::getsockname) {
  endpoint where;
  auto size = static_cast<socklen_t>(where.capacity());
  ask(socket, where.data(), &size);
  return where;
}

inline owned_descriptor new_socket(const endpoint& like) {
  return owned_descriptor([&] {
    return ::socket(like.protocol().family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  });
}

/// An unspecified address stands for every interface, of both families where there is IPv6.
inline owned_descriptor listen_at(const address& ip, int port, error_code& result) {
  const auto attempt = [&](const address& on) {
    const endpoint where(on, static_cast<std::uint16_t>(port));
    owned_descriptor made = new_socket(where);
    if (made) set_option(made.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    if (made && on.is_v6()) set_option(made.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    const bool listens = made && ::bind(made.get(), where.data(), where.size()) == 0 &&
                         ::listen(made.get(), SOMAXCONN) == 0;
    result = listens ? error_code() : error_of(errno);
    return listens ? std::move(made) : owned_descriptor();
  };
  if (!ip.is_unspecified()) return attempt(ip);
  owned_descriptor made = attempt(asio::ip::address_v6::any());
  if (made || result == asio::error::address_in_use) return made;
  return attempt(asio::ip::address_v4::any());
}

/// Gives `would_block` if nobody is waiting. Any other error is the listener's, not a caller's.
inline owned_descriptor accept(int listener, error_code& result) {
  constexpr std::array of_the_caller{EINTR,     ECONNABORTED, EPROTO,      ENOPROTOOPT, ENETDOWN,
                                     EHOSTDOWN, EHOSTUNREACH, ENETUNREACH, ENONET};
  for (;;) {
    owned_descriptor made(
        [&] { return ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
    result = made ? error_code() : error_of(errno);
    // Linux looks for a free descriptor before it looks for a caller.
    pollfd callers{listener, POLLIN, 0};
    if (result == asio::error::no_descriptors && ::poll(&callers, 1, 0) <= 0)
      result = asio::error::would_block;
    if (std::count(of_the_caller.begin(), of_the_caller.end(), result.value()) == 0) return made;
  }
}

/// Takes up to `transport::most_pieces` of the pieces, and raises no SIGPIPE.
inline std::size_t send_some(int socket, std::span<const const_bytes> pieces, error_code& result) {
  std::array<iovec, transport::most_pieces> parts;  // NOLINT(*-member-init)
  msghdr message{};
  message.msg_iov = parts.data();
  for (const const_bytes piece : pieces.first(std::min(pieces.size(), parts.size()))) {
    parts[message.msg_iovlen++] = {const_cast<std::byte*>(piece.data()), piece.size()};
  }
  for (;;) {
    const ssize_t count = pieces.size() == 1
                              ? ::send(socket, parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL)
                              : ::sendmsg(socket, &message, MSG_NOSIGNAL);
    result = count < 0 ? error_of(errno) : error_code();
    if (count >= 0) return count;
    if (errno != EINTR) return 0;
  }
}

/// Fills `room`, and then `more`.
inline std::size_t receive_some(int socket, std::span<std::byte> room, error_code& result,
                                int flags = 0, std::span<std::byte> more = {}) {
  std::array<iovec, 2> parts{{{room.data(), room.size()}, {more.data(), more.size()}}};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  for (;;) {
    // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): the socket does not block
    const ssize_t count = more.empty() ? ::recv(socket, room.data(), room.size(), flags)
                                       : ::recvmsg(socket, &message, flags);
    result = count < 0 ? error_of(errno) : error_code();
    if (count == 0) result = asio::error::eof;
    if (count >= 0) return count;
    if (errno != EINTR) return 0;
  }
}

}  // namespace coppice::detail::io
