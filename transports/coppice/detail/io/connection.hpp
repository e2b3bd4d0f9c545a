// The handshake of every connection, between ranks or with a gateway.
#pragma once

#include <coppice/detail/io/message.hpp>
#include <coppice/detail/io/security.hpp>
#include <coppice/detail/io/stream.hpp>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::io {

/// What connections are made with.
struct context {
  explicit context(event_loop& where, const security& wishes = {})
      : loop(&where),
        keys(wishes.key.empty() ? nullptr : std::make_shared<keyring>(wishes.key)),
        encrypt_all(wishes.encrypt_all) {}

  event_loop* loop;
  std::shared_ptr<const keyring> keys;  // null without a key
  bool encrypt_all;
};

/// It is authenticated, if there is a key, and then carries messages until its owner takes over
/// the stream. With a key, the only messages from outside TLS are answers of another version or
/// byte order. Hooks are called from the loop alone, and may destroy the connection.
class connection : public stream {
 public:
  std::function<void()> on_open;  // messages can now pass
  std::function<void(message&)> on_message;
  std::function<void(const error_code&)> on_end;

  std::size_t longest_body = 16384;
  std::uint64_t chain = 0;  // the number by which gateways know it, if it passes any

  /// Dials.
  connection(const context& with, const endpoint& where)
      : connection(with, side::caller, new_socket(where)) {
    if (descriptor() >= 0) report_icmp(true);
    if (descriptor() < 0 || ::connect(descriptor(), where.data(), where.size()) != 0) {
      dial_failure_ = errno == EINPROGRESS || errno == EINTR ? 0 : errno;
    }
    dial_failure_ != 0 ? failed_.set_now() : want(false, true);
  }

  connection(const context& with, owned_descriptor accepted)
      : connection(with, side::answerer, std::move(accepted)) {
    begin_handshake();
    if (keys_) tls()->accept_early_data();
    want(true, false);
  }

  bool is_connected() const { return stage_ != stage::connecting; }
  duration age() const { return clock::now() - born_; }
  bool is_in_mid_message() const { return read_ > 0; }
  std::size_t queued() const { return queued_; }

  /// How long a real caller may need for its first message. It speaks at once, and is done a round
  /// trip later. Its first bytes were made with the key, though a stranger can repeat those.
  duration fair_chance() const {
    return milliseconds(tls() != nullptr && tls()->has_seen_key() ? 1000 : 50);
  }

  /// It waits for the handshake. On a new connection, the kernel takes a short one whole.
  void send(const message& said) { send(std::make_shared<const std::string>(said.encoded())); }

  void send(std::shared_ptr<const std::string> encoded) {
    queued_ += encoded->size();
    queue_.push_back(std::move(encoded));
    if (stage_ == stage::messages && queue_.size() == 1) write_messages();
  }

  /// In place of a handshake with one who may be busy for hours. `on_open` says that it has gone.
  void send_one_way(const message& said) { one_way_ = said.encoded(); }

 private:
  enum class stage : std::uint8_t { connecting, handshake, messages, over };

  connection(const context& with, side role, owned_descriptor socket)
      : stream(*with.loop, std::move(socket)),
        keys_(with.keys),
        role_(role),
        failed_(*with.loop, [this] { finish_dial(); }) {
    on_ready = [this](bool readable, bool writable) {
      if (stage_ == stage::connecting) return finish_dial();
      if (stage_ == stage::handshake) return shake();
      if (writable) write_messages();
      if (readable) read_message();
    };
  }

  /// Only while dialling, since it also makes TCP give up at the first complaint of a router.
  void report_icmp(bool on) const {
    set_option(descriptor(), IPPROTO_IP, IP_RECVERR, on ? 1 : 0);
    set_option(descriptor(), IPPROTO_IPV6, IPV6_RECVERR, on ? 1 : 0);
  }

  void finish_dial() {
    int cause = dial_failure_;
    socklen_t size = sizeof cause;
    if (cause == 0) ::getsockopt(descriptor(), SOL_SOCKET, SO_ERROR, &cause, &size);
    // A host refuses with a reset. A firewall's refusal says nothing about the program behind it.
    msghdr complaint{};
    if (cause == ECONNREFUSED && ::recvmsg(descriptor(), &complaint, MSG_ERRQUEUE) >= 0)
      cause = EHOSTUNREACH;
    // Dialling a free local port can connect a socket to itself.
    if (cause == 0 && local_endpoint() == remote_endpoint()) cause = ECONNREFUSED;
    if (cause != 0) return end(error_of(cause));
    report_icmp(false);
    begin_handshake();
    if (one_way_.empty()) return shake();
    if (keys_) tls()->send_early_data(std::exchange(one_way_, {}));
    const_bytes rest = std::as_bytes(std::span(one_way_));
    if (const error_code result = write(rest)) return end(result);
    stop();
    call_if_set(on_open);
  }

  void begin_handshake() {
    stage_ = stage::handshake;
    if (keys_) start_tls(keys_, role_);
  }

  void shake() {
    const error_code result = keys_ ? tls()->shake() : error_code();
    if (keys_ && !tls()->early_data().empty()) return hear_early_data();
    if (result == asio::error::would_block) return want(true, tls()->has_output());
    if (result && result != refusal::no_key) return end(result);
    stage_ = stage::messages;
    if (result) {  // what it says in the clear shows what is wrong
      lacks_key_ = true;
      keep_tls(false);
      queue_.clear();
      return want(true, false);
    }
    write_messages();
    if (role_ == side::answerer) return read_message();
    call_if_set(on_open);
  }

  /// Anyone who has seen early data can send it again, so it may only be a notice.
  void hear_early_data() {
    message heard = message::from(tls()->early_data());
    if (!heard.is_legible() || heard.why != purpose::notice) return end(refusal::garbled);
    stop();
    call_if_set(on_message, heard);
  }

  /// A failure is left for reading to report.
  void write_messages() {
    auto next = queue_.begin();
    for (; next != queue_.end(); ++next) {
      const_bytes rest = std::as_bytes(std::span(**next)).subspan(written_);
      const error_code result = write(rest);
      written_ = (*next)->size() - rest.size();
      if (result == asio::error::would_block) break;
      was_reset_ |= result == asio::error::connection_reset;
      queued_ -= (*next)->size();
      written_ = 0;
    }
    queue_.erase(queue_.begin(), next);
    want(true, !queue_.empty());
  }

  /// It never reads beyond a message, since a link's bytes may follow.
  void read_message() {
    constexpr std::size_t header = message::header_size;
    error_code result;
    while (!result && read_ < header + input_.body.size()) {
      const auto room = read_ < header ? std::span<char>(header_).subspan(read_)
                                       : std::span(input_.body).subspan(read_ - header);
      read_ += read_some(std::as_writable_bytes(room), result);
      if (!result && read_ == header) result = take_header();
    }
    if (result == asio::error::eof && was_reset_) result = asio::error::connection_reset;
    if (result && result != asio::error::would_block) return end(result);
    want(true, !queue_.empty());
    if (result) return;
    message heard = std::exchange(input_, {});
    read_ = 0;
    call_if_set(on_message, heard);
  }

  /// Makes room for the body, unless only one side has a key.
  error_code take_header() {
    const std::size_t length = input_.read_header({header_.data(), header_.size()});
    const bool answering = role_ == side::answerer;
    const bool offers_key = !keys_ && answering && header_[0] == SSL3_RT_HANDSHAKE;
    if (offers_key || (lacks_key_ && answering && input_.has_magic))
      send({.why = purpose::key_trouble});
    if (lacks_key_) {
      const bool shows_more = !answering && !input_.incompatibility().empty();
      return shows_more ? error_code() : refusal::no_key;
    }
    if (offers_key || (input_.is_legible() && input_.why == purpose::key_trouble))
      return refusal::needs_key;
    if (length > longest_body) return asio::error::message_size;
    input_.body.resize(length);
    return {};
  }

  void stop() {
    stage_ = stage::over;
    want(false, false);
  }

  void end(const error_code& why) {
    stop();
    call_if_set(on_end, why);
  }

  std::shared_ptr<const keyring> keys_;
  side role_;
  stage stage_ = stage::connecting;
  instant born_ = clock::now();
  int dial_failure_ = 0;
  timer failed_;
  bool lacks_key_ = false;  // the other end does
  bool was_reset_ = false;  // the kernel tells only one call, and then shows an orderly end
  std::string one_way_;

  std::vector<std::shared_ptr<const std::string>> queue_;
  std::size_t queued_ = 0;
  std::size_t written_ = 0;  // of the first

  std::array<char, message::header_size> header_{};
  message input_;
  std::size_t read_ = 0;
};

/// Continues a sentence about the other end of a connection.
inline std::string account_of(const error_code& why) {
  if (why.category() == make_error_code(refusal::garbled).category()) return why.message();
  if (why == asio::error::eof) return "closed the connection";
  if (why == asio::error::timed_out) return "does not answer";
  if (why == asio::error::message_size) return "sent a message that is too long";
  return "cannot be reached: " + text_of(why);
}

}  // namespace coppice::detail::io
