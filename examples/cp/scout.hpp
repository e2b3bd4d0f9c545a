// Half of a standing job cannot tell whether the other half has ended or goes on without it. So it
// goes on itself, and now and then its leader tries whether another job lets a process in. It lets
// nobody in meanwhile, and so of two halves that both try, only one finds the other.
//
// A side of less than half waits to be let in by a larger one. But there may be none, so if it has
// waited in vain it is stranded: it does as a half does, but takes no versions until it is one.
#pragma once

#include <coppice/communicator.hpp>

#include <chrono>
#include <cstddef>
#include <functional>
#include <future>
#include <optional>

#include "post.hpp"

namespace cp {

/// Returns once this process is let in, with that timeout or else its usual one.
using joiner = std::function<coppice::communicator(std::optional<coppice::duration> timeout)>;

class scout {
 public:
  /// Of a receiver. If it `may_live`, it may be out of reach for any time.
  void note_loss(bool may_live);

  /// Of those that are here, after any losses. It is due only while as many are missing.
  void count(std::size_t receivers);
  bool is_due() const;

  /// After a wait to be let in has failed. Returns whether this side is to look for the others.
  bool give_up_waiting();
  bool is_stranded() const { return has_waited_ && 2 * receivers_ < most_receivers_; }

  /// On a thread of its own.
  void set_out(const joiner& join);
  bool is_out() const { return finding_.valid(); }

  /// Whether it has just come back, and has found a job.
  bool has_found();

 private:
  std::size_t losses_ = 0;  // since the last count
  std::size_t most_receivers_ = 0;
  std::size_t receivers_ = 0;
  bool never_tires_ = false;
  bool has_waited_ = false;
  int tries_ = 0;
  instant next_try_{};
  std::future<bool> finding_;
};

}  // namespace cp
