// Whether a rank has a processor to spin on. Spinning saves a wake-up, but takes the processor from
// a peer if there are too few.
#pragma once

#include <coppice/detail/bootstrap/roster.hpp>
#include <coppice/detail/engine/waiting_policy.hpp>

#include <sched.h>
#include <sys/stat.h>

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <fstream>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

namespace coppice::detail::bootstrap {

/// What a rank may use of its machine's processors.
struct processor_share {
  std::bitset<CPU_SETSIZE> mask{};
  std::uint64_t cgroup = 0;  // the inode of the one with the tightest quota, if any has one
  std::uint64_t quota = 0;   // in whole processors

  static processor_share own() {
    processor_share share;
    cpu_set_t allowed;
    const bool known = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
      share.mask[cpu] = !known || CPU_ISSET(cpu, &allowed);
    share.read_quota("/proc/self/cgroup", "/sys/fs/cgroup");
    return share;
  }

  /// Lines of the membership file are like "0::/path" in version 2, and "3:cpu,cpuacct:/path" in 1.
  void read_quota(const std::string& membership, const std::string& mount) {
    std::ifstream lines(membership);
    for (std::string line; std::getline(lines, line);) {
      const std::size_t first = line.find(':') + 1;
      const std::size_t second = line.find(':', first);
      const std::string controllers = "," + line.substr(first, second - first) + ",";
      const bool unified = controllers == ",,";
      if (!unified && controllers.find(",cpu,") == std::string::npos) continue;
      const std::string root = unified ? mount : mount + "/cpu";
      for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
        limit_by(root + path, unified);
        if (path.find('/') == std::string::npos) break;
      }
    }
  }

  std::string encoded() const {
    const std::string bits = mask.to_string();
    io::encoder out;
    out.text(bits.substr(std::min(bits.find('1'), bits.size())));
    out.number(cgroup);
    out.number(quota);
    return out.bytes;
  }

  static processor_share from(std::string_view bytes) {
    io::decoder in(bytes);
    std::string bits = in.text();
    std::erase_if(bits, [](char c) { return c != '0' && c != '1'; });
    return {std::bitset<CPU_SETSIZE>(bits), in.number(), in.number()};
  }

 private:
  void limit_by(const std::string& folder, bool unified) {
    std::int64_t time = 0;  // stays 0 for "max", and is -1 for none
    std::int64_t period = 0;
    if (unified) {
      std::ifstream(folder + "/cpu.max") >> time >> period;
    } else {
      std::ifstream(folder + "/cpu.cfs_quota_us") >> time;
      std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    struct stat about{};
    if (time <= 0 || period <= 0 || ::stat(folder.c_str(), &about) != 0) return;
    const auto processors = static_cast<std::uint64_t>(time / period);
    if (cgroup != 0 && processors > quota) return;
    cgroup = about.st_ino;
    quota = processors;
  }
};

/// `all` are the ranks of the machine, this one included. No mask that shares a processor with this
/// rank's may hold more ranks than it has processors, and nor may its quota.
inline bool can_spin(const processor_share& mine, std::span<const processor_share> all) {
  std::unordered_set<std::bitset<CPU_SETSIZE>> seen;
  for (const processor_share& other : all) {
    if ((other.mask & mine.mask).none() || !seen.insert(other.mask).second) continue;
    const auto inside = [&](const processor_share& one) { return (one.mask & ~other.mask).none(); };
    if (std::cmp_greater(std::ranges::count_if(all, inside), other.mask.count())) return false;
  }
  return mine.cgroup == 0 ||
         std::cmp_less_equal(std::ranges::count(all, mine.cgroup, &processor_share::cgroup),
                             mine.quota);
}

inline waiting waiting_of(const roster& job, int rank, bool on_one_host) {
  const auto boot_of = [](const member& one) {
    return std::string_view(one.where.machine).substr(0, one.where.machine.find(' '));
  };
  std::vector<processor_share> all;
  for (const member& one : job.members) {
    if (boot_of(one) == boot_of(job.members[rank]))
      all.push_back(processor_share::from(one.processors));
  }
  const processor_share mine = processor_share::from(job.members[rank].processors);
  if (can_spin(mine, all)) return waiting::spins;
  // Under a quota the processors may be free, and yielding would only use it up.
  return on_one_host && mine.cgroup == 0 ? waiting::takes_turns : waiting::sleeps;
}

}  // namespace coppice::detail::bootstrap
