#pragma once

#include <coppice/detail/gateway/message.hpp>
#include <coppice/detail/gateway/wire.hpp>

#include <openssl/rand.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

/// A connection that is authenticated and then carries messages, until it is made part of a chain.
/// Its hooks are called from the reactor alone.
class line : public wire {
 public:
  /// For a new connection to be authenticated and say what it is for.
  static constexpr seconds patience{5};

  using wire::wire;

  std::function<void()> on_ready;
  std::function<void(message&)> on_message;
  std::function<void(const error_code&)> on_end;

  static owned<line> dial(tcp::reactor& loop, const tcp::endpoint& where) {
    const auto made = std::make_shared<line>(loop);
    made->early_failure_ = tcp::open(made->connection.raw, where);
    made->connection.raw.async_connect(where, loop.on<&line::connected>(made));
    return owned(made);
  }

  static owned<line> answer(tcp::reactor& loop, tcp::socket accepted) {
    const auto made = std::make_shared<line>(loop);
    made->connection.raw = std::move(accepted);
    made->begin(tcp::side::answerer);
    made->await_readable();
    return owned(made);
  }

  duration age() const { return clock::now() - born_; }
  bool has_spoken() const { return has_spoken_; }
  bool is_stuck() { return ready_ ? is_cut_off() : age() > patience; }
  bool is_in_mid_message() const { return read_ > 0; }
  std::size_t queued() const { return queued_; }

  std::string remote_address() const {
    error_code result;
    const tcp::endpoint where = connection.remote_endpoint(result);
    const asio::ip::address host = where.address();
    if (!host.is_v6() || !host.to_v6().is_v4_mapped()) return tcp::text_of(where);
    return tcp::text_of({make_address_v4(asio::ip::v4_mapped, host.to_v6()), where.port()});
  }

  void send(const message& said) { send(std::make_shared<const std::string>(encode(said))); }

  void send(std::shared_ptr<const std::string> encoded) {
    queued_ += encoded->size();
    queue_.push_back(std::move(encoded));
    if (ready_ && queue_.size() == 1) write_more();
  }

  /// It will carry nothing but messages, which may be long.
  void keep_for_messages() {
    longest_ = longest_message;
    connection.read_ahead(true);
  }

  /// Both ends call it just after a `call`. That is short, so the kernel has taken it whole.
  void choose_encryption(bool plain) {
    if (plain) connection.stop_encrypting();
    connection.read_ahead(true);
  }

  /// From now on the owner reads and writes the connection itself.
  void end_messages() {
    streaming_ = true;
    on_readable = on_writable = nullptr;
  }

  void drop() {
    dropped_ = true;
    wire::drop();
  }

 private:
  void connected(const error_code& result) {
    if (dropped_) return;
    if (early_failure_ || result) return end(early_failure_ ? early_failure_ : result);
    begin(tcp::side::caller);
    shake();
  }

  void begin(tcp::side role) {
    // A dead connection is worth finding soon, since it can be replaced.
    tcp::set_option(descriptor(), IPPROTO_TCP, TCP_KEEPIDLE, 10);
    tcp::set_option(descriptor(), IPPROTO_TCP, TCP_KEEPINTVL, 2);
    tcp::set_option(descriptor(), IPPROTO_TCP, TCP_KEEPCNT, 4);
    connection.secure(loop().keys(), role);
    connection.read_ahead(false);
    on_readable = on_writable = [this] {
      has_spoken_ = true;
      shake();
    };
  }

  void shake() {
    const error_code result = connection.shake();
    if (result == asio::error::would_block) {
      return connection.flush() == asio::error::would_block ? await_writable() : await_readable();
    }
    if (result) return end(result);
    ready_ = true;
    on_readable = [this] { read_more(); };
    on_writable = [this] { write_more(); };
    write_more();
    call_if_set(on_ready);
    read_more();
  }

  /// A failure is left for reading to report.
  void write_more() {
    std::size_t finished = 0;
    for (; finished < queue_.size(); ++finished) {
      const std::string& next = *queue_[finished];
      const_bytes rest = std::as_bytes(std::span(next)).subspan(written_);
      const error_code result = write(rest);
      written_ = next.size() - rest.size();
      if (result == asio::error::would_block) break;
      queued_ -= next.size();
      written_ = 0;
    }
    queue_.erase(queue_.begin(), queue_.begin() + finished);
  }

  /// It never reads beyond a message, since a chain's bytes may follow.
  void read_more() {
    for (int turn = 0; !dropped_ && !streaming_; ++turn) {
      error_code result = asio::error::would_block;
      if (turn < 32) {
        const auto room = std::as_writable_bytes(std::span(input_)).subspan(read_);
        read_ += connection.read_some(room, result);
      }
      if (result == asio::error::would_block) return await_readable();
      if (result) return end(result);
      if (read_ == input_.size()) take_input();
    }
  }

  void take_input() {
    if (read_ == length_width) {
      const std::uint64_t length = unpacker(input_).number(length_width);
      if (length == 0 || length > longest_) return end(asio::error::message_size);
      return input_.resize(length_width + length);
    }
    std::optional<message> heard = decode(std::string_view(input_).substr(length_width));
    std::string(length_width, '\0').swap(input_);
    read_ = 0;
    if (heard) return call_if_set(on_message, *heard);
    send(refusal_of(verdict::never, {}));  // which shows the other end this one's version
    end(error_code(EPROTO, boost::system::system_category()));
  }

  void end(const error_code& why) {
    dropped_ = true;
    on_readable = on_writable = nullptr;
    call_if_set(on_end, why);
  }

  instant born_ = clock::now();
  error_code early_failure_;
  bool has_spoken_ = false;
  bool ready_ = false;
  bool streaming_ = false;
  bool dropped_ = false;

  std::vector<std::shared_ptr<const std::string>> queue_;
  std::size_t queued_ = 0;
  std::size_t written_ = 0;  // of the first

  std::string input_ = std::string(length_width, '\0');
  std::size_t read_ = 0;
  std::size_t longest_ = longest_greeting;
};

/// Continues a sentence about the other end of a line.
inline std::string account_of(const error_code& why) {
  if (why.category() == tcp::make_error_code(tcp::refusal::garbled).category())
    return why.message();
  if (why == asio::error::eof) return "closed the connection";
  if (why.value() == EPROTO || why == asio::error::message_size)
    return concat({"does not speak version ", protocol_version, " of the gateways' protocol"});
  return "cannot be reached: " + tcp::text_of(why);
}

/// Never 0.
inline std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) {
    tcp::require_of_openssl(RAND_bytes(reinterpret_cast<unsigned char*>(&id), sizeof id) == 1);
  }
  return id;
}

}  // namespace coppice::detail::gateways
