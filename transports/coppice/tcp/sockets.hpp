#pragma once

#include <coppice/core/error.hpp>
#include <coppice/tcp/reactor.hpp>

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <string>

namespace coppice::detail::tcp {

inline std::string text_of(const endpoint& where) {
  const std::string address = where.address().to_string();
  return concat({where.address().is_v6() ? "[" + address + "]" : address, ":", where.port()});
}

/// Tuning is a wish: a kernel that lacks an option still carries the data.
inline void set_option(int descriptor, int level, int name, int value) {
  ::setsockopt(descriptor, level, name, &value, sizeof value);
}

/// Buffer sizes are left alone on purpose: setting one turns off the kernel's own tuning.
inline void prepare(socket& opened) {
  error_code ignored;
  ::fcntl(opened.native_handle(), F_SETFD, FD_CLOEXEC);
  opened.non_blocking(true, ignored);  // NOLINT(bugprone-unused-return-value)
  set_option(opened.native_handle(), IPPROTO_TCP, TCP_NODELAY, 1);
}

inline void close(socket& opened) {
  error_code ignored;
  opened.close(ignored);  // NOLINT(bugprone-unused-return-value)
}

/// An unspecified IPv6 address takes IPv4 too.
inline error_code listen(acceptor& listener, const endpoint& where) {
  error_code result;
  if (listener.open(where.protocol(), result)) return result;
  ::fcntl(listener.native_handle(), F_SETFD, FD_CLOEXEC);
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
  if (result) fail(errc::system, {"cannot listen on ", text_of(where), ": ", result.message()});
  return listener;
}

}  // namespace coppice::detail::tcp
