#pragma once

#include <coppice/communicator.hpp>

#include <exception>
#include <future>
#include <thread>

#include "meter.hpp"
#include "report.hpp"

namespace cp {

/// Collects all ranks' meters once a second, and has rank 0 print them as lines of JSON. Every rank
/// makes one. It has a thread of its own, so a rank that waits for its disk is still heard from.
class progress_lines {
 public:
  /// `all` gives rank 0 the hosts' names, and must not change meanwhile.
  progress_lines(coppice::communicator& comm, meter& mine, const summary& all);
  progress_lines(const progress_lines&) = delete;
  progress_lines& operator=(const progress_lines&) = delete;

  /// Waits until all ranks are done. If an exception is passing, it ends the communicator instead.
  ~progress_lines();

 private:
  void collect(const std::future<void>& ended);
  void print(int rank, const meter::reading& now) const;

  coppice::communicator& comm_;
  meter& mine_;
  const summary& all_;
  int exceptions_ = std::uncaught_exceptions();
  std::promise<void> end_;
  std::thread collector_;
};

}  // namespace cp
