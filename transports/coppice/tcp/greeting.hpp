// The first thing that each side of a connection says.
#pragma once

#include <coppice/core/list.hpp>
#include <coppice/tcp/reactor.hpp>
#include <coppice/tcp/sockets.hpp>

#include <array>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace coppice::detail::tcp {

enum class purpose : std::uint8_t {
  join = 1,  // to rank 0, with where the sender is
  roster,    // its answer: where everyone is, and the network
  refusal,   // its other answer: an error code and the cause
  pipe,      // opens lane `lane` of the pipe between two ranks
  accepted,  // answers lane 0
  crossed,   // likewise: the other's own dial is used instead
  notice,    // with a message, and nothing follows
  restripe,  // with a change to the sender's lanes, which `accepted` answers
};

/// The first three members stay as they are in every version.
struct greeting {
  static constexpr std::array<char, 8> our_magic{'c', 'o', 'p', 'p', 'i', 'c', 'e', '\n'};
  static constexpr std::uint16_t our_byte_order = 0x0102;
  static constexpr std::uint16_t our_version = 1;

  std::array<char, 8> magic = our_magic;
  std::uint16_t byte_order = our_byte_order;
  std::uint16_t version = our_version;
  purpose why = purpose::join;
  std::uint8_t lane = 0;
  std::uint8_t lanes = 1;  // over which the sender spreads what it writes
  std::uint8_t unused = 0;
  std::uint64_t job = 0;
  std::int32_t rank = 0;
  std::uint32_t length = 0;  // of what follows

  /// Why its sender cannot be talked to; empty if it can.
  std::string incompatibility() const {
    if (magic != our_magic) return "does not speak coppice's protocol";
    if (byte_order != our_byte_order) return "has another byte order";
    if (version == our_version) return {};
    return concat({"speaks protocol version ", version, ", and this rank version ", our_version});
  }
};

static_assert(sizeof(greeting) == 32);

/// A connection until both sides know what it is for.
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
      : connection(loop.get_executor()), loop_(loop), owner_(&user) {}

  socket connection;
  greeting theirs{};
  std::string body{};
  int peer = -1;  // for the owner's use, as is the lane
  int lane = 0;

  /// A failure is reported later, like any other.
  void dial(const endpoint& where) {
    early_failure_ = open(connection, where);
    connection.async_connect(where, loop_.on<&handshake::on_connect>(shared_from_this()));
  }

  void say(greeting mine, std::string_view text = {}) {
    mine.length = static_cast<std::uint32_t>(text.size());
    outgoing_.assign(reinterpret_cast<const char*>(&mine), sizeof mine);
    outgoing_ += text;
    written_ = 0;
    on_writable({});
  }

  void listen(std::size_t longest_body) {
    longest_body_ = longest_body;
    read_ = 0;
    body.clear();
    on_read({}, 0);
  }

  /// No more calls reach the owner.
  socket release() {
    owner_ = nullptr;
    return std::move(connection);
  }

  void drop() {
    owner_ = nullptr;
    close(connection);
  }

  bool over() const { return owner_ == nullptr; }

 private:
  /// Returns whether there is nothing more to do.
  bool stopped(const error_code& result) {
    if (!result || over()) return over();
    owner& user = *owner_;
    drop();
    user.failed(*this, result);
    return true;
  }

  void on_connect(const error_code& result) {
    if (!stopped(early_failure_ ? early_failure_ : result)) owner_->connected(*this);
  }

  void on_writable(error_code result) {
    const auto self = shared_from_this();
    while (!stopped(result)) {
      if (written_ == outgoing_.size()) return owner_->said(*this);
      written_ += connection.write_some(asio::buffer(outgoing_) + written_, result);
      if (result == asio::error::would_block) {
        return connection.async_wait(socket::wait_write, loop_.on<&handshake::on_writable>(self));
      }
    }
  }

  void on_read(const error_code& result, std::size_t bytes) {
    if (stopped(result)) return;
    read_ += bytes;
    if (read_ == sizeof theirs && theirs.incompatibility().empty()) {
      if (theirs.length > longest_body_) {
        stopped(asio::error::message_size);
        return;
      }
      body.resize(theirs.length);
    }
    if (read_ == sizeof theirs + body.size()) return owner_->heard(*this);
    const asio::mutable_buffer rest = read_ < sizeof theirs
                                          ? asio::buffer(&theirs, sizeof theirs) + read_
                                          : asio::buffer(body) + (read_ - sizeof theirs);
    connection.async_read_some(std::array{rest, asio::mutable_buffer{}},
                               loop_.on<&handshake::on_read>(shared_from_this()));
  }

  reactor& loop_;
  owner* owner_;
  error_code early_failure_;
  std::string outgoing_;
  std::size_t written_ = 0;
  std::size_t read_ = 0;
  std::size_t longest_body_ = 0;
};

/// Accepts connections and hears their greetings. Those that say nothing are few: the oldest goes.
class doorman : public std::enable_shared_from_this<doorman> {
 public:
  doorman(reactor& loop, acceptor listener, std::size_t expected)
      : loop_(loop), listener_(std::move(listener)), most_waiting_(expected + 64) {}

  endpoint where() const { return listener_.local_endpoint(); }

  /// If accepting itself fails, the owner is told of a handshake whose `peer` is `broken`.
  static constexpr int broken = -2;

  void start(handshake::owner& user) {
    owner_ = &user;
    listener_.non_blocking(true);
    on_readable({});
  }

  void stop() {
    owner_ = nullptr;
    error_code ignored;
    listener_.close(ignored);  // NOLINT(bugprone-unused-return-value)
    for (const auto& call : waiting_) call->drop();
    waiting_.clear();
  }

  /// The handshake is now its owner's to keep.
  void let_in(const handshake& call) {
    waiting_.remove_if([&](const auto& other) { return other.get() == &call; });
  }

 private:
  void on_readable(error_code result) {
    constexpr std::size_t longest_body = 16384;
    while (owner_) {
      const auto call = std::make_shared<handshake>(loop_, *owner_);
      result = accept(listener_, call->connection);
      if (result == asio::error::would_block) {
        return listener_.async_wait(acceptor::wait_read,
                                    loop_.on<&doorman::on_readable>(shared_from_this()));
      }
      if (result == asio::error::connection_aborted || result == asio::error::interrupted) continue;
      if (result) {
        call->peer = broken;
        return owner_->failed(*call, result);
      }
      waiting_.remove_if([](const auto& other) { return other->over(); });
      if (waiting_.size() == most_waiting_) waiting_.front()->drop();
      waiting_.push_back(call);
      call->listen(longest_body);
    }
  }

  reactor& loop_;
  acceptor listener_;
  std::size_t most_waiting_;
  handshake::owner* owner_ = nullptr;
  list<std::shared_ptr<handshake>> waiting_;
};

}  // namespace coppice::detail::tcp
