// Which of a host's NICs a rank takes, and how much memory it may register with them.
#pragma once

#include <coppice/detail/fabric/devices.hpp>

#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <limits>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Each costs an endpoint with all its buffers.
inline constexpr std::size_t most_rails = 4;

/// Whether a list such as "0-15,32-47" has a processor on which this thread may run.
inline bool may_run_on(const std::string& processors) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return false;
  std::istringstream list(processors);
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int cpu = first; cpu <= std::min(last, CPU_SETSIZE - 1); ++cpu) {
      if (CPU_ISSET(cpu, &allowed)) return true;
    }
  }
  return false;
}

/// Of the NIC's fastest port that is up, in Gbit/s; or 0. `classes` stands for /sys/class.
inline double speed_of_nic(const std::string& name, const std::string& classes = "/sys/class") {
  double fastest = 0;
  for (const std::string& port : paths_like(concat({classes, "/infiniband/", name, "/ports/*"}))) {
    if (first_word<std::string>(port + "/state") == "4:")  // ACTIVE
      fastest = std::max(fastest, first_word<double>(port + "/rate"));
  }
  return fastest;
}

/// Of the fastest NICs, those that hang off this rank's processors, or all of them if none does.
/// They are in the order of their names, so that like meets like between hosts. If there are too
/// many, the host's ranks take them in turns.
inline std::vector<std::string> nearest_nics(std::vector<std::string> names, int local_rank,
                                             const std::string& classes = "/sys/class") {
  std::ranges::sort(names);
  std::vector<std::string> best;
  std::pair<double, bool> highest{-1, false};
  for (const std::string& name : names) {
    std::pair<double, bool> merit{speed_of_nic(name, classes), false};
    for (const std::string& folder : paths_like(concat({classes, "/*/", name}))) {
      merit.second |= may_run_on(first_word<std::string>(folder + "/device/local_cpulist"));
    }
    if (merit > highest) best.clear();
    if (merit >= highest) best.push_back(name);
    highest = std::max(highest, merit);
  }
  if (best.size() <= most_rails) return best;
  const auto turn = static_cast<std::ptrdiff_t>(most_rails * local_rank % best.size());
  std::ranges::rotate(best, best.begin() + turn);
  best.resize(most_rails);
  return best;
}

inline constexpr std::size_t no_locking_limit = std::numeric_limits<std::size_t>::max();

/// How much memory this process may lock.
inline std::size_t locking_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
    return no_locking_limit;
  // CAP_IPC_LOCK lifts the limit. Memory that cannot be touched is counted, but takes no pages.
  const std::size_t beyond = limit.rlim_cur + 65536;
  void* const locked =
      ::mmap(nullptr, beyond, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  if (locked != MAP_FAILED && ::munmap(locked, beyond) == 0) return no_locking_limit;
  return limit.rlim_cur;
}

/// How much of the user's memory one NIC may have in use, and as much again in its cache. The
/// libraries hang or fail if they cannot lock memory for their own queues, so half is left to them.
inline std::size_t pinning_budget() { return locking_limit() / (4 * most_rails); }

}  // namespace coppice::detail
