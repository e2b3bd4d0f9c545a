#pragma once

#include <coppice/units.hpp>

#include <algorithm>
#include <chrono>
#include <thread>

namespace coppice::detail {

/// For ranks that outnumber their host's processors. Handing the processor to another rank costs a
/// fraction of a sleep and a wake-up. But a process that computes keeps it for a whole time slice,
/// which a sleeper would have cut short, so after a long turn this rank only sleeps for a while.
class turn_taking {
 public:
  using time_point = std::chrono::steady_clock::time_point;

  bool pays(time_point time, duration idle) const {
    return idle < std::chrono::milliseconds(1) && time >= resumes_;
  }

  void yield(time_point time) {
    std::this_thread::yield();
    const duration away = std::chrono::steady_clock::now() - time;
    if (away > std::chrono::milliseconds(2))
      resumes_ = time + std::min<duration>(5 * away, std::chrono::seconds(1));
  }

 private:
  time_point resumes_{};
};

}  // namespace coppice::detail
