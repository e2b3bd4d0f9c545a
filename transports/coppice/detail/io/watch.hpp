#pragma once

#include <coppice/detail/io/reactor.hpp>
#include <coppice/detail/io/sockets.hpp>
#include <coppice/error.hpp>

#include <fcntl.h>

#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

namespace coppice::detail::tcp {

/// Lets another transport's descriptor end the reactor's sleep. The reactor must not run once this
/// is gone.
class watch {
 public:
  /// Any descriptor can be waited for as if it were a socket, which needs no further templates.
  watch(reactor& loop, int descriptor) : loop_(loop), copy_(loop.get_executor()) {
    if (descriptor < 0) return;
    const int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    error_code result(copy < 0 ? errno : 0, boost::system::system_category());
    if (result || copy_.assign(asio::ip::tcp::v4(), copy, result))
      fail(errc::system, {"cannot watch a transport: ", text_of(result)});
  }

  /// Holds until the descriptor has been readable.
  void renew() {
    if (!copy_.is_open() || std::exchange(waiting_, true)) return;
    copy_.async_wait(socket::wait_read, loop_.on<&watch::on_readable>(reactor::unowned(this)));
  }

  bool waiting() const { return waiting_; }

  void stop() {
    error_code ignored;
    copy_.close(ignored);  // NOLINT(bugprone-unused-return-value)
  }

 private:
  void on_readable(const error_code& /*result*/) { waiting_ = false; }

  reactor& loop_;
  socket copy_;
  bool waiting_ = false;
};

}  // namespace coppice::detail::tcp
