#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>

#include "report.hpp"

namespace cp {

/// Prints the summary once: when the copy ends, or when SIGINT, SIGTERM or SIGHUP ends the process.
/// It has a thread of its own, so a signal never waits for a disk or a peer. Make it before any
/// other thread, which then leaves those signals to it.
class reporter {
 public:
  explicit reporter(bool json);
  reporter(const reporter&) = delete;
  reporter& operator=(const reporter&) = delete;
  ~reporter();

  /// What to print if a signal comes. Only rank 0 calls these.
  void update(const summary& so_far);
  void conclude(const summary& whole);

  std::atomic<std::uint64_t> bytes_sent = 0;

 private:
  void await_signal();
  void print(summary whole) const;

  bool json_;
  sigset_t signals_{};
  std::mutex mutex_;
  std::optional<summary> so_far_;
  bool concluded_ = false;
  std::thread watcher_;
};

}  // namespace cp
