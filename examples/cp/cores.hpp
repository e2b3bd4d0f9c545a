#pragma once

#include <sched.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <future>
#include <vector>

namespace cp {

/// Runs `work` on this thread, and on one more for each further core that `tasks` can keep busy.
inline void on_several_cores(std::size_t tasks, const std::function<void()>& work) {
  constexpr std::size_t most = 8;  // which hash faster than disks read
  cpu_set_t allowed;
  const int cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::vector<std::future<void>> others;
  while (others.size() + 1 < std::min({tasks, most, static_cast<std::size_t>(cores)})) {
    others.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& each : others) each.get();
}

}  // namespace cp
