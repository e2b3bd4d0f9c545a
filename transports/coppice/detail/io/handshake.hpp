// A connection until both sides know what it is for. With a key, the owner sees only calls that
// have shown it, and greetings that are incompatible.
#pragma once

#include <coppice/detail/io/connection.hpp>
#include <coppice/detail/io/greeting.hpp>
#include <coppice/detail/io/reactor.hpp>
#include <coppice/detail/io/sockets.hpp>

#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace coppice::detail::tcp {

class handshake : public std::enable_shared_from_this<handshake> {
 public:
  class owner {
   public:
    virtual ~owner() = default;
    virtual void connected(handshake& /*call*/) {}
    /// A greeting and its body have come. If it is incompatible, there is no body.
    virtual void heard(handshake& call) = 0;
    virtual void said(handshake& /*call*/) {}
    virtual void failed(handshake& call, const error_code& why) = 0;
  };

  handshake(reactor& loop, owner& user)
      : connection(loop.get_executor()), loop_(loop), owner_(&user), alarm_(loop.get_executor()) {}

  tcp::connection connection;
  greeting theirs{};
  std::string body{};
  int peer = -1;  // for the owner's use, as are the next two
  int lane = 0;
  int attempt = 0;

  /// A failure is reported later, like any other.
  void dial(const endpoint& where, duration pause = {}) {
    where_ = where;
    if (pause == duration{0}) return on_pause_over({});
    alarm_.expires_after(pause);
    alarm_.async_wait(loop_.on<&handshake::on_pause_over>(shared_from_this()));
  }

  /// Dials and says one thing, without a word from the other side, which may be busy for hours.
  void post(const endpoint& where, greeting mine, std::string_view text) {
    compose(mine, text);
    one_way_ = true;
    dial(where);
  }

  /// For a connection that was accepted: listens for the caller's greeting.
  void answer(std::size_t longest_body) {
    longest_body_ = longest_body;
    answering_ = true;
    if (!loop_.keys()) return on_readable({});
    secure(side::answerer);
    connection.tls()->accept_early_data();
    on_shake({});
  }

  /// The call fails unless it is over by then. `instant::max()` takes that back.
  void expire_at(instant deadline) {
    deadline_ = deadline;
    alarm_.expires_at(deadline);
    if (deadline < instant::max())
      alarm_.async_wait(loop_.on<&handshake::on_deadline>(shared_from_this()));
  }

  instant deadline() const { return deadline_; }

  void say(greeting mine, std::string_view text = {}) {
    compose(mine, text);
    on_writable({});
  }

  void listen(std::size_t longest_body) {
    longest_body_ = longest_body;
    read_ = 0;
    body.clear();
    connection.wait_readable(loop_.on<&handshake::on_readable>(shared_from_this()));
  }

  /// No more calls reach the owner.
  tcp::connection release(bool encrypted) {
    if (!encrypted) connection.stop_encrypting();
    connection.read_ahead(true);
    end();
    return std::move(connection);
  }

  void drop() {
    end();
    close(connection.raw);
    connection.stop_encrypting();
  }

  bool over() const { return owner_ == nullptr; }

  /// Whether the caller's first message was made with the key, if perhaps not just now.
  bool promising() const { return connection.tls() != nullptr && connection.tls()->has_seen_key(); }

 private:
  // NOLINTNEXTLINE(bugprone-exception-escape): stopping a timer cannot fail
  void end() noexcept {
    owner_ = nullptr;
    expire_at(instant::max());
  }

  /// Returns whether there is nothing more to do.
  bool stopped(const error_code& result) {
    if (!result || over()) return over();
    owner& user = *owner_;
    drop();
    user.failed(*this, result);
    return true;
  }

  void compose(greeting mine, std::string_view text) {
    mine.length = static_cast<std::uint32_t>(text.size());
    outgoing_.assign(reinterpret_cast<const char*>(&mine), sizeof mine);
    outgoing_ += text;
    written_ = 0;
  }

  void secure(side role) {
    connection.secure(loop_.keys(), role);
    connection.read_ahead(false);
  }

  void on_deadline(const error_code& /*result*/) {
    if (clock::now() >= deadline_) stopped(asio::error::timed_out);
  }

  void on_pause_over(const error_code& /*result*/) {
    if (over()) return;
    early_failure_ = open(connection.raw, where_);
    const handler then = loop_.on<&handshake::on_connect>(shared_from_this());
    // Waiting on a socket that is not open fails at once.
    if (early_failure_) return connection.wait_writable(then);
    connection.raw.async_connect(where_, then);
  }

  void on_connect(const error_code& result) {
    if (stopped(early_failure_ ? early_failure_ : result)) return;
    if (loop_.keys()) secure(side::caller);
    if (!one_way_) return on_shake({});
    if (loop_.keys()) connection.tls()->send_early_data(std::exchange(outgoing_, {}));
    on_writable({});
  }

  void on_shake(error_code result) {
    if (stopped(result)) return;
    result = connection.shake();
    if (answering_ && !connection.tls()->early_data().empty()) return hear_early_data();
    if (result == asio::error::would_block)
      return connection.wait_shake(loop_.on<&handshake::on_shake>(shared_from_this()));
    if (result == refusal::no_key) {
      connection.stop_encrypting();
      return on_readable({});
    }
    if (stopped(result)) return;
    if (answering_) return on_readable({});
    owner_->connected(*this);
  }

  /// Anyone who has seen early data can send it again, so it may only be a notice.
  void hear_early_data() {
    const std::string_view said = connection.tls()->early_data();
    said.copy(reinterpret_cast<char*>(&theirs), sizeof theirs);
    if (said.size() == sizeof theirs + theirs.length && theirs.why == purpose::notice) {
      body = said.substr(sizeof theirs);
      return owner_->heard(*this);
    }
    stopped(refusal::garbled);
  }

  void on_writable(error_code result) {
    const auto self = shared_from_this();
    while (!stopped(result)) {
      const const_bytes rest = std::as_bytes(std::span(outgoing_)).subspan(written_);
      if (rest.empty()) {
        result = connection.flush();
        if (!result) return owner_->said(*this);
      } else {
        written_ += connection.write_some({&rest, 1}, result);
      }
      if (result == asio::error::would_block)
        return connection.wait_writable(loop_.on<&handshake::on_writable>(self));
    }
  }

  void on_readable(error_code result) {
    const auto self = shared_from_this();
    while (!stopped(result)) {
      if (read_ == sizeof theirs + body.size()) return owner_->heard(*this);
      read_ += connection.read_some(
          read_ < sizeof theirs
              ? std::as_writable_bytes(std::span(&theirs, 1)).subspan(read_)
              : std::as_writable_bytes(std::span(body)).subspan(read_ - sizeof theirs),
          result);
      if (result == asio::error::would_block)
        return connection.wait_readable(loop_.on<&handshake::on_readable>(self));
      if (!result && read_ == sizeof theirs) result = judge_greeting();
    }
  }

  /// Makes room for the body, unless only one side has a key.
  error_code judge_greeting() {
    const bool compatible = theirs.incompatibility().empty();
    if (loop_.keys() && !connection.encrypted()) {
      if (answering_ && theirs.magic == greeting::our_magic) turn_away();
      return answering_ || compatible ? refusal::no_key : error_code();
    }
    if (answering_ && theirs.magic[0] == SSL3_RT_HANDSHAKE) {
      turn_away();
      return refusal::needs_key;
    }
    if (!compatible) return {};
    if (theirs.why == purpose::key_trouble) return refusal::needs_key;
    if (theirs.length > longest_body_) return asio::error::message_size;
    body.resize(theirs.length);
    return {};
  }

  void turn_away() {
    const greeting mine{.why = purpose::key_trouble};
    const const_bytes bytes = std::as_bytes(std::span(&mine, 1));
    error_code ignored;
    connection.write_some({&bytes, 1}, ignored);
  }

  reactor& loop_;
  owner* owner_;
  timer alarm_;
  instant deadline_ = instant::max();
  endpoint where_;
  error_code early_failure_;
  bool answering_ = false;
  bool one_way_ = false;
  std::string outgoing_;
  std::size_t written_ = 0;
  std::size_t read_ = 0;
  std::size_t longest_body_ = 0;
};

}  // namespace coppice::detail::tcp
