// Repeats one workload as often as is asked for or affordable, and sums up the times.
#pragma once

#include <coppice/communicator.hpp>

#include <chrono>
#include <string>
#include <vector>

#include "bench.hpp"
#include "measurement.hpp"
#include "stopwatch.hpp"
#include "workload.hpp"

namespace coppice::command {

/// A line on the terminal, if there is one, that says how far a row has got.
class progress {
 public:
  progress(bool wanted, std::string label);
  progress(const progress&) = delete;
  progress& operator=(const progress&) = delete;
  ~progress();

  void show(const char* phase, int done, int total);

 private:
  bool wanted_;
  bool shown_ = false;
  std::string label_;
  std::chrono::steady_clock::time_point next_;
};

/// Every decision rests on agreed times, so that all ranks make the same calls.
class sampler {
 public:
  sampler(communicator& comm, stopwatch& watch, const bench_options& limits, workload& work,
          options how, progress& line)
      : comm_(comm),
        watch_(watch),
        limits_(limits),
        work_(work),
        how_(std::move(how)),
        line_(line) {}

  /// Fills in the row's results, or its refusal.
  void measure(measurement& row);

 private:
  void first_call(measurement& row);
  int warm_up(duration first);
  void sample(const char* phase, int count, int total);
  duration time_once(const std::function<void()>& call);
  void share_samples();

  communicator& comm_;
  stopwatch& watch_;
  const bench_options& limits_;
  workload& work_;
  options how_;
  progress& line_;
  std::vector<std::int64_t> samples_;  // in nanoseconds
};

}  // namespace coppice::command
