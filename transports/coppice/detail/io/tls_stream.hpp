// TLS 1.3 with a pre-shared key, over a non-blocking socket.
#pragma once

#include <coppice/detail/base/payload_copy.hpp>
#include <coppice/detail/io/keyring.hpp>
#include <coppice/detail/io/refusal.hpp>
#include <coppice/detail/io/sockets.hpp>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail::io {

enum class side : std::uint8_t { caller, answerer };

/// OpenSSL would make a system call for each record, and could raise SIGPIPE. So it reads and
/// writes two buffers here, which grow with the traffic and carry many records at a time.
class tls_stream {
 public:
  /// RFC 8446 allows 2^24.5 records for each AES-GCM key.
  static constexpr std::uint64_t usual_records_per_key = 1U << 24U;

  tls_stream(std::shared_ptr<const keyring> keys, int descriptor, side role,
             std::uint64_t records_per_key = usual_records_per_key)
      : keys_(std::move(keys)),
        method_(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "coppice")),
        tls_(keys_->new_tls(names_)),
        descriptor_(descriptor),
        records_per_key_(records_per_key) {
    require_of_openssl(method_ != nullptr);
    BIO_meth_set_read_ex(method_.get(), give_input);
    BIO_meth_set_write_ex(method_.get(), take_output);
    BIO_meth_set_ctrl(method_.get(), [](BIO*, int command, long, void*) -> long {
      return command == BIO_CTRL_FLUSH ? 1 : 0;
    });
    BIO* const buffers = BIO_new(method_.get());
    require_of_openssl(buffers != nullptr);
    BIO_set_data(buffers, this);
    BIO_set_init(buffers, 1);
    SSL_set_bio(tls_.get(), buffers, buffers);
    (role == side::caller ? SSL_set_connect_state : SSL_set_accept_state)(tls_.get());
    // No certificate is trusted, so an answerer cannot offer one instead of the key.
    if (role == side::caller) SSL_set_verify(tls_.get(), SSL_VERIFY_PEER, nullptr);
  }

  tls_stream(const tls_stream&) = delete;
  tls_stream& operator=(const tls_stream&) = delete;
  ~tls_stream() = default;

  /// After `refusal::no_key`, nothing has been taken from the socket.
  error_code shake() {
    starved_.clear();
    const bool done = read_early_data() && SSL_do_handshake(tls_.get()) == 1;
    const error_code unsent = flush();  // an alert too, which tells the other end why
    if (done) return has_seen_key() ? unsent : refusal::wrong_key;
    if (starved_) return starved_;
    const int reason = ERR_GET_REASON(ERR_peek_last_error());
    ERR_clear_error();
    const bool differs = reason == SSL_R_BINDER_DOES_NOT_VERIFY ||
                         reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR ||
                         reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER;
    return differs ? refusal::wrong_key : refusal::garbled;
  }

  bool has_seen_key() const { return SSL_session_reused(tls_.get()) == 1; }

  /// For an answerer, after the handshake: the identity of the key that the caller has.
  std::string_view callers_key() const { return names_.chosen; }

  /// One record that goes with a caller's first message, in place of a handshake. `flush` is next.
  void send_early_data(std::string_view text) {
    std::size_t count = 0;
    require_of_openssl(SSL_write_early_data(tls_.get(), text.data(), text.size(), &count) == 1);
  }

  /// Lets `shake` end early, with such a record in `early_data`.
  void accept_early_data() { awaits_early_data_ = SSL_set_max_early_data(tls_.get(), record) == 1; }
  std::string_view early_data() const { return early_data_; }

  void read_ahead() { reads_ahead_ = true; }
  /// How many more bytes the record that has begun to arrive needs, at least.
  std::size_t missing() const { return missing_; }

  /// None of a record can be read until all of it has come, which on a slow path takes long.
  void limit_records(std::size_t bytes) {
    constexpr std::size_t packet = 1400;
    record_size_ = std::clamp(bytes, packet, record);
  }

  bool has_output() const { return sent_ < output_size_; }
  bool has_input() const { return taken_ < input_size_ || ended_ || SSL_pending(tls_.get()) > 0; }

  std::size_t write_some(std::span<const const_bytes> pieces, error_code& result) {
    result = flush();
    if (result) return 0;
    std::size_t taken = 0;
    const_bytes piece;
    const auto more = [&] {
      for (; piece.empty() && !pieces.empty(); pieces = pieces.subspan(1)) piece = pieces.front();
      return !piece.empty();
    };
    const auto take = [&](std::size_t most) {
      const const_bytes first = piece.first(std::min(most, piece.size()));
      piece = piece.subspan(first.size());
      return first;
    };
    // A piece that fills a record begins one, or it and all after it would have to be gathered.
    const auto joins = [&] { return more() && (record_size_ < record || piece.size() < record); };
    std::array<std::byte, record> gathered;  // NOLINT(*-member-init)
    // A short tail goes with the batch, and needs no system call of its own.
    while (more() && taken <= batch) {
      const_bytes content = take(record_size_);
      if (content.size() < record_size_ && joins()) {
        std::size_t size = 0;
        for (; !content.empty(); content = joins() ? take(record_size_ - size) : const_bytes{}) {
          copy_payload(gathered.data() + size, content.data(), content.size());
          size += content.size();
        }
        content = {gathered.data(), size};
      }
      if (!encrypt(content)) {
        result = ended_ = garbled();
        return 0;
      }
      taken += content.size();
    }
    if (const error_code unsent = flush(); unsent != asio::error::would_block) result = unsent;
    return result ? 0 : taken;
  }

  error_code flush() {
    error_code result;
    while (has_output() && !result) {
      const const_bytes rest(output_.data() + sent_, output_size_ - sent_);
      sent_ += send_some(descriptor_, {&rest, 1}, result);
    }
    if (!result) sent_ = output_size_ = 0;
    return result;
  }

  std::size_t read_some(std::span<std::byte> room, error_code& result) {
    std::size_t filled = 0;
    starved_.clear();
    while (filled < room.size() && !ended_ && !starved_) {
      std::size_t count = 0;
      may_receive_ = filled == 0;
      if (SSL_read_ex(tls_.get(), room.data() + filled, room.size() - filled, &count) == 1) {
        filled += count;
      } else if (starved_ != asio::error::would_block) {
        ended_ = starved_ ? starved_ : garbled();
      }
    }
    result = ended_ ? ended_ : starved_;
    if (filled > 0) result.clear();
    return filled;
  }

 private:
  static constexpr std::size_t record = SSL3_RT_MAX_PLAIN_LENGTH;
  static constexpr std::size_t batch = 8 * record;

  static error_code garbled() {
    ERR_clear_error();
    return refusal::garbled;
  }

  /// Returns whether the handshake can go on.
  bool read_early_data() {
    if (!awaits_early_data_) return true;
    std::array<char, record> text;  // NOLINT(*-member-init)
    std::size_t size = 0;
    const int outcome = SSL_read_early_data(tls_.get(), text.data(), text.size(), &size);
    if (outcome == SSL_READ_EARLY_DATA_SUCCESS) early_data_.assign(text.data(), size);
    awaits_early_data_ = outcome != SSL_READ_EARLY_DATA_FINISH;
    return !awaits_early_data_;
  }

  bool encrypt(const_bytes content) {
    if (++records_ % records_per_key_ == 0 &&
        SSL_key_update(tls_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) != 1) {
      return false;
    }
    std::size_t count = 0;
    return SSL_write_ex(tls_.get(), content.data(), content.size(), &count) == 1;
  }

  static int take_output(BIO* buffers, const char* data, std::size_t size,
                         std::size_t* taken) noexcept try {
    tls_stream& self = *static_cast<tls_stream*>(BIO_get_data(buffers));
    if (self.output_.size() < self.output_size_ + size)
      self.output_.resize(self.output_size_ + size);
    copy_payload(self.output_.data() + self.output_size_, reinterpret_cast<const std::byte*>(data),
                 size);
    self.output_size_ += size;
    *taken = size;
    return 1;
  } catch (const std::bad_alloc&) {
    return 0;
  }

  static int give_input(BIO* buffers, char* data, std::size_t size, std::size_t* given) noexcept
      try {
    tls_stream& self = *static_cast<tls_stream*>(BIO_get_data(buffers));
    *given = self.next_input({reinterpret_cast<std::byte*>(data), size});
    self.missing_ = size - *given;
    BIO_clear_retry_flags(buffers);
    if (*given > 0) return 1;
    BIO_set_retry_read(buffers);  // whatever the cause, which is in `starved_`
    return 0;
  } catch (const std::bad_alloc&) {
    return 0;
  }

  std::size_t next_input(std::span<std::byte> room) {
    if (taken_ == input_size_) {
      if (!may_receive_) starved_ = asio::error::would_block;
      if (starved_ || !speaks_tls()) return 0;
      if (!reads_ahead_ || SSL_is_init_finished(tls_.get()) != 1)
        return receive_some(descriptor_, room, starved_);
      if (input_size_ == input_.size() && input_size_ < batch)
        input_.resize(std::max<std::size_t>(4 * input_size_, 2304));
      input_size_ = receive_some(descriptor_, {input_.data(), input_.size()}, starved_);
      taken_ = 0;
    }
    const std::size_t count = std::min(room.size(), input_size_ - taken_);
    copy_payload(room.data(), input_.data() + taken_, count);
    taken_ += count;
    return count;
  }

  bool speaks_tls() {
    if (speaks_tls_) return true;
    std::byte first{};
    if (receive_some(descriptor_, {&first, 1}, starved_, MSG_PEEK) == 0) return false;
    speaks_tls_ = first == std::byte{SSL3_RT_HANDSHAKE} || first == std::byte{SSL3_RT_ALERT};
    if (!speaks_tls_) starved_ = refusal::no_key;
    return speaks_tls_;
  }

  std::shared_ptr<const keyring> keys_;
  keyring::naming names_;
  openssl_ptr<BIO_METHOD> method_;
  openssl_ptr<SSL> tls_;
  int descriptor_;
  std::uint64_t records_per_key_;
  std::uint64_t records_ = 0;
  std::size_t record_size_ = record;

  std::vector<std::byte> output_;
  std::size_t output_size_ = 0;
  std::size_t sent_ = 0;

  std::vector<std::byte> input_;
  std::size_t input_size_ = 0;
  std::size_t taken_ = 0;
  std::size_t missing_ = 0;
  std::string early_data_;
  bool awaits_early_data_ = false;
  bool speaks_tls_ = false;
  bool reads_ahead_ = false;
  bool may_receive_ = true;  // not once a read has something to return
  error_code starved_;       // why OpenSSL was given no input in this call
  error_code ended_;         // for good
};

}  // namespace coppice::detail::io
