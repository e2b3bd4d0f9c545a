#pragma once

#include <coppice/detail/io/event_loop.hpp>
#include <coppice/runtime/transport.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

namespace coppice::detail {

/// After a cut, a fabric that runs over TCP waits out its back-off, while a lifeline is dialled
/// afresh. So a peer that is written to and says nothing is asked on its lifeline, and the answer
/// shows that it lives. That holds for less than the timeout, so a broken fabric is still found,
/// and before the standstill is taken for a deadlock.
class vouching {
 public:
  std::function<void(int peer)> on_vouched;

  vouching(io::event_loop& loop, coppice::transport& tcp, std::size_t ranks, duration timeout)
      : tcp_(tcp), timeout_(timeout), lines_(ranks), timer_(loop, [this] { tick(); }) {}

  // Of the fabric. They come with every message, so they read no clock.
  void note_heard(int peer) { lines_[peer].heard = true; }

  void note_write(int peer) {
    line& one = lines_[peer];
    one.written = true;
    if (!std::exchange(one.watched, true)) watch(peer);
  }

  // Of the lifeline.
  void note_writable(int peer) { lines_[peer].blocked = false; }

  void take(int peer, const_bytes bytes) {
    line& one = lines_[peer];
    const auto has = [&](std::byte word) { return std::ranges::count(bytes, word) > 0; };
    if (has(answer) && one.watched) {
      const duration quiet = clock::now() - one.quiet_since;
      if (!std::exchange(one.vouched, true) || quiet < timeout_ - timeout_ / 8) on_vouched(peer);
    }
    if (!has(question)) return;
    asking_.push_back(peer);
    timer_.set_now();
  }

 private:
  static constexpr std::byte question{'?'};
  static constexpr std::byte answer{'!'};

  struct line {
    bool watched = false;
    bool written = false;  // since the last look
    bool heard = false;    // likewise
    bool blocked = false;  // by a write to the lifeline
    bool vouched = false;  // while it has been quiet
    instant quiet_since{};
    instant written_at{};
    std::array<const_bytes, 1> word{};
  };

  duration interval() const { return std::min<duration>(timeout_ / 16, io::seconds(1)); }

  static void restart(line& one, instant now) {
    one.quiet_since = now;
    one.vouched = false;
  }

  void watch(int peer) {
    restart(lines_[peer], clock::now());
    watched_.push_back(peer);
    timer_.set_in(interval());
  }

  void tick() {
    for (const int peer : std::exchange(asking_, {})) say(peer, answer);
    if (const instant now = clock::now(); now >= next_look_) {
      next_look_ = now + interval();
      std::erase_if(watched_, [&](int peer) { return !(lines_[peer].watched = look(peer, now)); });
    }
    if (!watched_.empty()) timer_.set(next_look_);
  }

  /// Returns whether the peer needs another look. One that is waited for is probed often.
  bool look(int peer, instant now) {
    line& one = lines_[peer];
    if (std::exchange(one.written, false)) one.written_at = now;
    if (std::exchange(one.heard, false)) restart(one, now);
    const duration quiet = now - one.quiet_since;
    if (quiet > timeout_ / 4 && quiet < timeout_) say(peer, question);
    return now - one.written_at < timeout_;
  }

  void say(int peer, const std::byte& word) {
    line& one = lines_[peer];
    if (one.blocked) return;
    one.word[0] = {&word, 1};
    one.blocked = !tcp_.write(peer, one.word);
  }

  coppice::transport& tcp_;
  duration timeout_;
  std::vector<line> lines_;
  std::vector<int> watched_;
  std::vector<int> asking_;  // those whose question has no answer yet
  instant next_look_{};
  io::timer timer_;
};

}  // namespace coppice::detail
