#pragma once

#include <coppice/detail/io/backoff.hpp>
#include <coppice/detail/io/connection.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

namespace coppice::detail::io {

/// Dials, and dials again, until there is an answer or its owner has had enough. TCP waits longer
/// after each lost packet, so a silent host is dialled afresh, and is reached as soon as it can be.
/// Any hook may destroy the dialler.
class dialler {
 public:
  /// Starts one attempt, or returns null if there is nowhere to dial just now.
  std::function<std::unique_ptr<connection>()> connect;
  /// Sends the first message, or calls `take`.
  std::function<void(connection&)> on_open;
  /// The dialler has stopped.
  std::function<void(std::unique_ptr<connection>, message&)> on_answer;
  /// Another attempt will follow.
  std::function<void(const error_code&)> on_failure;

  /// For the answer, once the other host has been reached. A rank may compute for hours.
  duration patience = forever;

  explicit dialler(event_loop& loop) : timer_(loop, [this] { tick(); }) {}

  dialler(const dialler&) = delete;
  dialler& operator=(const dialler&) = delete;
  ~dialler() { stop(); }

  /// Whether the first message has been sent, and its answer may come.
  bool is_in_touch() const { return in_touch_; }

  /// Whether that answer is so late that it may be stuck on the way.
  bool is_overdue() const { return in_touch_ && attempts_[0]->age() > 2 * interval; }

  /// That of the connection which is in touch, or 0.
  std::uint64_t chain() const { return in_touch_ ? attempts_[0]->chain : 0; }

  /// Whether the other host has accepted a connection, even if it has not said a word.
  bool is_connected() const {
    return std::ranges::any_of(attempts_,
                               [](const auto& one) { return one && one->is_connected(); });
  }

  /// It calls `connect` at once, and no other hook.
  void start() {
    stop();
    tick();
  }

  /// For when the last answer was a good one.
  void forget_failures() { pauses_.reset(); }

  /// Like `start`, after a pause that grows each time.
  void retry(duration at_least = {}) {
    stop();
    timer_.set_in(std::max(at_least, pauses_.next()));
  }

  /// From `on_open`: gives the connection without an answer, and stops.
  std::unique_ptr<connection> take() {
    std::unique_ptr<connection> taken = std::move(attempts_[0]);
    stop();
    if (taken->age() >= interval) taken->keep_alive();
    taken->on_open = nullptr;
    taken->on_message = nullptr;
    taken->on_end = nullptr;
    return taken;
  }

 private:
  static constexpr milliseconds interval{500};
  static constexpr seconds longest_dial{5};

  static void drop(std::unique_ptr<connection>& attempt) {
    if (attempt) attempt->reset_on_close();
    attempt.reset();
  }

  void stop() {
    for (auto& attempt : attempts_) drop(attempt);
    in_touch_ = false;
    timer_.cancel();
  }

  void tick() {
    if (attempts_[1] && attempts_[1]->is_connected()) std::swap(attempts_[0], attempts_[1]);
    drop(attempts_[1]);
    timer_.set_in(interval);
    if (const connection* const first = attempts_[0].get()) {
      if (first->is_connected() ? first->age() > patience || first->state().is_silent()
                                : first->age() > longest_dial) {
        return fail(asio::error::timed_out);
      }
      // While nothing is under way, only probes can show a cut.
      if (first->is_connected()) return first->keep_alive(1, 1);
    }
    std::unique_ptr<connection>& fresh = attempts_[attempts_[0] ? 1 : 0] = connect();
    if (!fresh) return attempts_[0] ? void() : retry();
    fresh->on_open = [this, opened = fresh.get()] {
      if (opened != attempts_[0].get()) std::swap(attempts_[0], attempts_[1]);
      drop(attempts_[1]);
      in_touch_ = true;
      call_if_set(on_open, *opened);
    };
    fresh->on_message = [this, answered = fresh.get()](message& heard) {
      if (answered != attempts_[0].get()) std::swap(attempts_[0], attempts_[1]);
      call_if_set(on_answer, take(), heard);
    };
    fresh->on_end = [this](const error_code& why) { fail(why); };
  }

  void fail(const error_code& why) {
    retry();
    call_if_set(on_failure, why);
  }

  /// The first is given time for a long round trip, and the second is renewed at each tick.
  std::array<std::unique_ptr<connection>, 2> attempts_;
  bool in_touch_ = false;
  backoff pauses_;
  timer timer_;
};

}  // namespace coppice::detail::io
