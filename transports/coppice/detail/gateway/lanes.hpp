// The two ends of a lane: one stream of bytes, one way, over one chain of connections at a time.
#pragma once

#include <coppice/detail/gateway/client.hpp>
#include <coppice/detail/gateway/replay_buffer.hpp>

#include <array>
#include <functional>
#include <span>
#include <string>
#include <utility>

namespace coppice::detail::gateways {

/// In the body of a call.
struct lane_note {
  std::uint64_t rank = 0;
  std::uint64_t lane = 0;
  std::uint64_t lanes = 1;
  std::uint64_t attempt = 0;  // a call that was overtaken must not replace a newer chain

  std::string encoded() const {
    return packer().number(rank).number(lane).number(lanes).number(attempt).bytes;
  }

  static lane_note from(std::string_view body) {
    unpacker in(body);
    return {in.number(), in.number(), in.number(), in.number()};
  }
};

/// In place of a position: the reader has closed in good order.
inline constexpr std::uint64_t last_acknowledgement = ~std::uint64_t{0};

/// Dials, and dials again, until the reader has all that was given to it.
class lane_writer {
 public:
  std::function<void()> on_progress;
  std::function<void(verdict, const std::string&)> on_end;

  lane_writer(client& link, member_address reader, lane_note note, std::size_t& spare)
      : link_(link),
        reader_(std::move(reader)),
        note_(note),
        kept_(spare),
        redial_(link.loop(), [this] { dial(); }) {}

  /// What may wait in the kernel, ahead of something urgent.
  void limit_unsent(int bytes) {
    unsent_limit_ = bytes;
    if (accepted_) tcp::set_option(chain_->descriptor(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, bytes);
  }

  void start() {
    if (!std::exchange(started_, true)) dial();
  }

  bool is_connected() const { return accepted_; }
  const std::string& obstacle() const { return obstacle_; }

  /// Returns how many it has room for.
  std::size_t take(const_bytes bytes) { return kept_.append(bytes); }

  /// Returns whether the kernel has all that was taken. A failure is left for reading to report.
  bool flush() {
    if (!accepted_) return sent_ == kept_.end() && kept_.begin() == sent_;
    do {
      const const_bytes run = kept_.from(sent_);
      const_bytes rest = run;
      const error_code result = chain_->write(rest);
      sent_ += run.size() - rest.size();
      if (result) return false;
    } while (sent_ < kept_.end());
    return true;
  }

  void check() {
    if (chain_ && chain_->is_stuck()) broke({});
  }

  void close() {
    if (chain_) chain_->discard_input();
    chain_ = {};
    accepted_ = false;
    closed_ = true;
  }

 private:
  void dial() {
    if (closed_) return;
    ++note_.attempt;
    chain_ = link_.call(reader_, note_.encoded());
    if (!chain_) return broke({});
    chain_->on_end = [this](const error_code& /*why*/) { broke({}); };
    chain_->on_message = [this](message& reply) { hear(reply); };
  }

  void hear(const message& reply) {
    if (reply.what != verb::accepted) {
      const verdict why = verdict_of(reply);
      return why == verdict::try_again ? broke(reply.body) : end(why, reply.body);
    }
    if (!acknowledge(reply.number, kept_.end())) return;
    sent_ = reply.number;
    accepted_ = true;
    heard_ = 0;
    obstacle_.clear();
    pauses_.reset();
    limit_unsent(unsent_limit_);
    chain_->end_messages();
    chain_->on_readable = [this] { read_acknowledgements(); };
    chain_->on_writable = [this] { go_on(); };
    chain_->await_readable();
    go_on();
  }

  void go_on() {
    flush();
    on_progress();
  }

  void read_acknowledgements() {
    constexpr std::size_t width = 8;
    error_code result;
    heard_ += chain_->connection.read_some(
        std::as_writable_bytes(std::span(input_)).subspan(heard_), result);
    if (result && result != asio::error::would_block) return broke({});
    chain_->await_readable();
    const std::size_t whole = heard_ - heard_ % width;
    if (whole == 0) return;
    const std::uint64_t latest = unpacker({input_.data() + whole - width, width}).number();
    heard_ -= whole;
    std::memmove(input_.data(), input_.data() + whole, heard_);
    if (latest == last_acknowledgement) return end(verdict::closed, {});
    if (acknowledge(latest, sent_)) on_progress();
  }

  bool acknowledge(std::uint64_t position, std::uint64_t most) {
    const bool possible = position >= kept_.begin() && position <= most;
    if (possible) kept_.forget_before(position);
    if (!possible) end(verdict::never, "it claims bytes that it was never sent");
    return possible;
  }

  void broke(std::string cause) {
    chain_ = {};
    accepted_ = false;
    if (!cause.empty()) obstacle_ = std::move(cause);
    redial_.set_in(pauses_.next());
  }

  void end(verdict why, const std::string& cause) {
    close();
    on_end(why, cause);
  }

  client& link_;
  member_address reader_;
  lane_note note_;
  replay_buffer kept_;
  std::uint64_t sent_ = 0;  // on this chain
  owned<line> chain_;
  bool started_ = false;
  bool accepted_ = false;
  bool closed_ = false;
  int unsent_limit_ = 0;
  std::array<char, 256> input_{};
  std::size_t heard_ = 0;
  std::string obstacle_;
  backoff pauses_;
  alarm redial_;
};

class lane_reader {
 public:
  /// Replaces the chain, and tells the writer where to go on. Returns false for a stale call.
  bool accept(owned<line> chain, std::uint64_t attempt, std::function<void()> on_readable) {
    if (attempt <= attempt_) return false;
    attempt_ = attempt;
    chain_ = std::move(chain);
    chain_->send({.what = verb::accepted, .number = acknowledged_ = received_});
    chain_->end_messages();
    chain_->on_readable = std::move(on_readable);
    return true;
  }

  bool is_connected() const { return static_cast<bool>(chain_); }
  void await() { chain_->await_readable(); }

  /// Returns 0 if there is nothing now, or if the chain has ended.
  std::size_t read(std::span<std::byte> room) {
    error_code result;
    const std::size_t size = chain_->connection.read_some(room, result);
    if (result && result != asio::error::would_block) chain_ = {};
    received_ += size;
    if (size > 0 && received_ - acknowledged_ >= replay_buffer::assured / 8)
      say(acknowledged_ = received_);
    return size;
  }

  void close(bool in_order) {
    if (chain_ && in_order) say(last_acknowledgement);
    chain_ = {};
  }

 private:
  /// The writer's buffer bounds how many of these it leaves unread, so the kernel has room.
  void say(std::uint64_t position) {
    const std::string packed = packer().number(position).bytes;
    const_bytes rest = std::as_bytes(std::span(packed));
    chain_->write(rest);  // NOLINT(bugprone-unused-return-value): reading finds a broken chain
  }

  owned<line> chain_;
  std::uint64_t attempt_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t acknowledged_ = 0;
};

}  // namespace coppice::detail::gateways
