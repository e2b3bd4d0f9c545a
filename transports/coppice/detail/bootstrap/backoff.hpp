#pragma once

#include <coppice/detail/io/reactor.hpp>

#include <algorithm>
#include <chrono>
#include <thread>

namespace coppice::detail::bootstrap {

/// The pauses of a rank that asks again and again.
class backoff {
 public:
  instant next() {
    pause_ = std::min<duration>(2 * pause_, std::chrono::milliseconds(100));
    return clock::now() + pause_;
  }

  /// Returns false instead once the deadline has passed. News in `loop` ends it early.
  bool sleep(instant deadline, tcp::reactor* loop = nullptr) {
    if (clock::now() >= deadline) return false;
    const instant until = std::min(next(), deadline);
    loop ? loop->wait(until) : std::this_thread::sleep_until(until);
    return true;
  }

 private:
  duration pause_ = std::chrono::milliseconds(1);
};

}  // namespace coppice::detail::bootstrap
