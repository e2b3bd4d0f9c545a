#pragma once

#include <coppice/detail/io/event_loop.hpp>

#include <algorithm>
#include <thread>

namespace coppice::detail::io {

/// The pauses of one who tries again and again.
class backoff {
 public:
  duration next() { return pause_ = std::clamp<duration>(2 * pause_, shortest, longest); }
  void reset() { pause_ = {}; }

  /// Returns false instead once the deadline has passed. News in `loop` ends it early.
  bool sleep(instant deadline, event_loop* loop = nullptr) {
    if (clock::now() >= deadline) return false;
    const instant until = std::min(clock::now() + next(), deadline);
    loop ? loop->wait(until) : std::this_thread::sleep_until(until);
    return true;
  }

 private:
  static constexpr milliseconds shortest{2};
  static constexpr milliseconds longest{128};

  duration pause_{0};
};

}  // namespace coppice::detail::io
