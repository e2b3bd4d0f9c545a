#pragma once

#include <coppice/detail/io/reactor.hpp>
#include <coppice/detail/io/sockets.hpp>
#include <coppice/detail/io/tls_stream.hpp>

#include <array>
#include <memory>
#include <span>
#include <utility>

namespace coppice::detail::tcp {

/// A TCP connection that is plain, or encrypted once `secure` has been called. No call blocks:
/// one that can do nothing gives `asio::error::would_block`.
class connection {
 public:
  explicit connection(const executor& where) : raw(where) {}
  explicit connection(socket opened) : raw(std::move(opened)) {}

  socket raw;

  /// The socket must be open. `shake` comes next.
  void secure(std::shared_ptr<const keyring> keys, side role) {
    tls_ = std::make_unique<tls_stream>(std::move(keys), raw.native_handle(), role);
  }

  /// Gives no error once the other end has shown that it has the key.
  error_code shake() {
    if (!tls_) return {};
    return raw.is_open() ? tls_->shake() : asio::error::bad_descriptor;
  }

  bool encrypted() const { return tls_ != nullptr; }
  tls_stream* tls() const { return tls_.get(); }

  /// It is on at first, and must be off all along if plain bytes may follow the records.
  void read_ahead(bool allowed) {
    if (tls_) tls_->read_ahead(allowed);
  }

  void stop_encrypting() { tls_.reset(); }

  /// Returns how many bytes it took. They may wait here, encrypted, until `flush` succeeds.
  std::size_t write_some(std::span<const const_bytes> pieces, error_code& result) {
    if (has_tls()) return tls_->write_some(pieces, result);
    return send_some(raw.native_handle(), pieces, result);
  }

  /// Gives no error once the kernel has all that was written.
  error_code flush() {
    if (!tls_) return {};
    return raw.is_open() ? tls_->flush() : asio::error::bad_descriptor;
  }

  /// Returns at least one byte, or an error. The room must not be empty.
  std::size_t read_some(std::span<std::byte> room, error_code& result) {
    if (has_tls()) return tls_->read_some(room, result);
    return receive_some(raw.native_handle(), room, result);
  }

  /// Whether `read_some` may have something to say without the socket.
  bool has_input() const { return has_tls() && tls_->has_input(); }

  void wait_readable(handler then) {
    if (!has_input()) return raw.async_wait(socket::wait_read, std::move(then));
    // A read of nothing is complete at once.
    raw.async_read_some(std::array<asio::mutable_buffer, 2>{}, std::move(then));
  }

  void wait_writable(handler then) { raw.async_wait(socket::wait_write, std::move(then)); }

  /// Until `shake` is worth another try.
  void wait_shake(handler then) {
    const bool writes = tls_ && tls_->has_output();
    raw.async_wait(writes ? socket::wait_write : socket::wait_read, std::move(then));
  }

  endpoint local_endpoint(error_code& result) const { return raw.local_endpoint(result); }
  endpoint remote_endpoint(error_code& result) const { return raw.remote_endpoint(result); }

 private:
  /// Once the socket is closed, its number may be another's.
  bool has_tls() const { return tls_ && raw.is_open(); }

  std::unique_ptr<tls_stream> tls_;
};

}  // namespace coppice::detail::tcp
