// What the emulator counts, in a file that other processes map. testbed.py reads it too.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <string>
#include <system_error>

namespace testbed {

struct counters {
  using count = std::atomic<std::uint64_t>;
  struct of_queue {
    count bytes;
    count drops;
  };

  count bytes_between_sites;
  count packets;
  count late_packets;  // delivered over 2 ms after they were due
  count lost_packets;  // on purpose
  count flow_drops;    // at the caps on single flows
  std::array<of_queue, 65536> queues;
};

inline int checked(int result, const std::string& what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

/// A `T` that starts as zeros, and is shared by every process that maps `path`.
template <class T>
T& map_file(const std::string& path) {
  const int file = checked(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), path);
  checked(ftruncate(file, sizeof(T)), path);
  void* memory = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  checked(memory == MAP_FAILED ? -1 : 0, path);
  close(file);
  return *static_cast<T*>(memory);
}

}  // namespace testbed
