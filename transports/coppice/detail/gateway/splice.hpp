#pragma once

#include <coppice/detail/gateway/message.hpp>
#include <coppice/detail/gateway/site_gauge.hpp>
#include <coppice/detail/gateway/throttle.hpp>
#include <coppice/detail/io/worker_pool.hpp>

#include <sys/socket.h>

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

using byte_count = std::shared_ptr<std::uint64_t>;

/// A gateway's part of one chain, or a rank's of a detour. Each way, it reads no more until it has
/// passed on what it has, so a slow reader holds up its own writer and nobody else.
class splice final : io::worker_pool::task {
 public:
  /// One of the two connections, and what comes from it.
  struct side {
    connection_ptr socket;
    std::uint64_t member = 0;  // if it is a rank's
    std::shared_ptr<throttle::meter> meter;
    std::vector<byte_count> counts;
    site_gauge* gauge = nullptr;       // if it leads to another site
    std::function<void()> on_stall{};  // the other's host does not take what this one sent
    io::tcp_totals gauged{};
    std::string held{};    // what the other's kernel has not taken
    bool blocked = false;  // by that
    bool throttled = false;
    bool ended = false;
    bool unwanted = false;  // nobody reads it any more
    bool readable = false;  // this and the next two are of the present turn
    bool writable = false;
    std::size_t moved = 0;
  };

  /// All splices share `workers`, and `limits` if there are any. `on_end` may destroy this one.
  splice(std::array<side, 2> sides, throttle* limits, io::worker_pool& workers,
         std::function<void()> on_end)
      : sides_(std::move(sides)), limits_(limits), workers_(workers), on_end_(std::move(on_end)) {
    for (side& one : sides_) {
      if (one.gauge) ++one.gauge->connections;
      one.meter->resume = [this, &one] { serve(one, true, false); };
      one.socket->on_ready = [this, &one](bool in, bool out) { serve(one, in, out); };
      // What waits in the kernel delays whatever is urgent.
      one.socket->limit_unsent(other(one).meter->portion);
      one.socket->want(true, false);
    }
  }

  splice(const splice&) = delete;
  splice& operator=(const splice&) = delete;

  ~splice() override {
    workers_.forget(*this);
    measure();
    for (const side& one : sides_) {
      one.meter->resume = nullptr;
      if (one.gauge) --one.gauge->connections;
    }
  }

  void measure() {
    for (side& one : sides_) {
      if (one.gauge) one.gauge->add(one.gauged, one.socket->state());
    }
  }

  void renew_limits() {
    workers_.forget(*this);  // its sockets are still ready at the next turn
    for (side& one : sides_) {
      limits_->renew(*one.meter);
      other(one).socket->limit_unsent(one.meter->portion);
    }
  }

  /// A chain that stalls is kept, since its writer may be computing, and could not send again.
  void report_stalls() {
    if (!std::exchange(is_under_way_, false)) return;
    for (side& one : sides_) {
      const io::tcp_state onward = other(one).socket->state();
      is_under_way_ |= onward.has_unacknowledged;
      // Probes of a shut window may go unanswered too, where a reader merely computes.
      if (onward.is_silent() && onward.is_retransmitting) call_if_set(one.on_stall);
    }
  }

  bool is_cut_off() const {
    return sides_[0].socket->state().is_cut_off() || sides_[1].socket->state().is_cut_off();
  }

  /// Writing to a socket that has been closed would destroy what it has yet to send.
  void note_departure(std::uint64_t member) {
    for (side& one : sides_) other(one).unwanted |= one.member == member;
  }

 private:
  side& other(const side& one) { return sides_[&one == sides_.data() ? 1 : 0]; }

  /// A chain with a limit stays on the loop's thread, since it shares that with others.
  void serve(side& one, bool readable, bool writable) {
    one.readable |= readable;
    one.writable |= writable;
    const bool is_limited = !one.meter->budgets.empty() || !other(one).meter->budgets.empty();
    workers_.run(*this, is_busy_ && !is_limited);
  }

  void work(std::vector<std::byte>& scratch) override {
    scratch.resize(throttle::largest_portion);
    for (side& one : sides_) {
      if (std::exchange(one.writable, false)) pass_on(other(one), {});
      if (std::exchange(one.readable, false)) read(one, scratch);
    }
  }

  /// The chain lasts until both ranks have closed it, and one may be busy for hours yet.
  void finish() override {
    is_busy_ = sides_[0].moved + sides_[1].moved >= throttle::largest_portion / 2;
    is_under_way_ = true;
    for (side& one : sides_) {
      for (const byte_count& count : one.counts) *count += one.moved;
      one.moved = 0;
    }
    if (sides_[0].ended && sides_[1].ended) return call_if_set(on_end_);
    for (side& each : sides_)
      each.socket->want(!each.ended && !each.blocked && !each.throttled, other(each).blocked);
  }

  void read(side& from, std::span<std::byte> scratch) {
    const std::span<std::byte> room = scratch.first(from.meter->portion);
    for (int turn = 0; turn < 4 && !from.blocked && !from.ended; ++turn) {
      from.throttled = !from.unwanted && limits_ != nullptr && !limits_->admits(from.meter);
      if (from.throttled) return;
      error_code result;
      const std::size_t size = from.socket->read_some(room, result);
      if (result == io::asio::error::would_block) return;
      if (result) {
        from.ended = other(from).unwanted = true;
        pass_on(other(from), {});
        ::shutdown(other(from).socket->descriptor(), SHUT_WR);
      } else if (!from.unwanted) {
        throttle::charge(*from.meter, size);
        from.moved += size;
        pass_on(from, room.first(size));
      }
      if (size < room.size()) return;
    }
  }

  /// With nothing fresh, it passes on what is held.
  void pass_on(side& from, const_bytes fresh) {
    const_bytes rest = fresh.empty() ? std::as_bytes(std::span(from.held)) : fresh;
    const error_code result = from.unwanted ? error_code() : other(from).socket->write(rest);
    from.blocked = result == io::asio::error::would_block;
    from.unwanted |= result.failed() && !from.blocked;
    from.held.assign(reinterpret_cast<const char*>(rest.data()), from.blocked ? rest.size() : 0);
  }

  std::array<side, 2> sides_;
  throttle* limits_;
  io::worker_pool& workers_;
  bool is_busy_ = false;      // its last turn was worth another thread
  bool is_under_way_ = true;  // a kernel may hold some of its bytes
  std::function<void()> on_end_;
};

}  // namespace coppice::detail::gateways
