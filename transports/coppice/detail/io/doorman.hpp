// Accepts connections and hears their greetings. Anyone may call, so those who have not yet said
// what they want are few and short-lived. A rank that is sent away among them dials again.
#pragma once

#include <coppice/detail/io/handshake.hpp>

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>
#include <vector>

namespace coppice::detail::tcp {

class doorman : public std::enable_shared_from_this<doorman> {
 public:
  doorman(reactor& loop, acceptor listener, std::size_t expected)
      : loop_(loop),
        listener_(std::move(listener)),
        pause_(loop.get_executor()),
        most_waiting_(std::min<std::uint64_t>(expected + 64, descriptor_limit() / 4 + 1)) {}

  endpoint where() const { return listener_.local_endpoint(); }

  /// If accepting itself fails, the owner is told of a handshake whose `peer` is `broken`.
  static constexpr int broken = -2;

  void start(handshake::owner& user) {
    owner_ = &user;
    listener_.non_blocking(true);
    await_callers();
  }

  void stop() {
    owner_ = nullptr;
    error_code ignored;
    listener_.close(ignored);  // NOLINT(bugprone-unused-return-value)
    for (const auto& call : waiting_) call->drop();
    waiting_.clear();
  }

  /// The handshake is now its owner's to keep.
  void let_in(handshake& call) {
    call.expire_at(instant::max());
    std::erase_if(waiting_, [&](const auto& other) { return other.get() == &call; });
  }

  /// For when descriptors have run out: sends away those who have had a fair chance. Returns
  /// whether any are free now, or may be soon.
  bool make_room() {
    std::erase_if(waiting_, [](const auto& call) { return call->over(); });
    const instant stale = clock::now() + patience - std::chrono::milliseconds(500);
    for (const auto& call : waiting_) {
      if (call->deadline() < stale) call->drop();
    }
    return !waiting_.empty();
  }

 private:
  static constexpr duration patience = std::chrono::seconds(5);

  void await_callers() {
    listener_.async_wait(acceptor::wait_read, loop_.on<&doorman::on_readable>(shared_from_this()));
  }

  /// Takes only a few at a time, so that a flood leaves the pipes their turn.
  void on_readable(error_code result) {
    constexpr std::size_t longest_body = 16384;
    for (int turn = 0; owner_ && turn < 16; ++turn) {
      socket opened(loop_.get_executor());
      result = accept(listener_, opened);
      if (result == asio::error::would_block) break;
      if (result == asio::error::no_descriptors && make_room()) {
        pause_.expires_after(std::chrono::milliseconds(50));
        return pause_.async_wait(loop_.on<&doorman::on_readable>(shared_from_this()));
      }
      const auto call = std::make_shared<handshake>(loop_, *owner_);
      if (result) {
        call->peer = broken;
        return owner_->failed(*call, result);
      }
      call->connection.raw = std::move(opened);
      call->expire_at(clock::now() + patience);
      waiting_.push_back(call);
      call->answer(longest_body);
      limit_waiting();
    }
    if (owner_) await_callers();
  }

  /// The oldest goes, but first of those who have shown nothing.
  void limit_waiting() {
    std::erase_if(waiting_, [](const auto& call) { return call->over(); });
    if (waiting_.size() <= most_waiting_) return;
    const auto idle = std::find_if(waiting_.begin(), waiting_.end(),
                                   [](const auto& call) { return !call->promising(); });
    (idle == waiting_.end() ? waiting_.front() : *idle)->drop();
  }

  reactor& loop_;
  acceptor listener_;
  timer pause_;
  std::size_t most_waiting_;
  handshake::owner* owner_ = nullptr;
  std::vector<std::shared_ptr<handshake>> waiting_;
};

}  // namespace coppice::detail::tcp
