// Times a call from its first rank's start to its last rank's end, on clocks that need not agree.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/units.hpp>

#include <functional>
#include <vector>

namespace coppice::command {

/// All its calls but the accessors are collective, and give every rank the same result.
class stopwatch {
 public:
  explicit stopwatch(communicator& comm);

  /// Waits for all ranks, and returns when the last one came, by rank 0's clock.
  duration line_up();

  /// Starts `call` at an instant agreed in the `line_up` or `time` that directly precedes it, at
  /// which all ranks are through with what came before.
  duration time(const std::function<void()>& call);

  /// When the last rank came to the latest `line_up`, or ended the latest `time`.
  duration agreed_now() const { return agreed_now_; }

  /// How far a rank's idea of rank 0's clock may be off. It is 0 if they all read one clock.
  duration clock_error() const { return clock_error_; }

 private:
  void pair_up(const std::vector<int>& group);
  void set_clocks();
  void answer_pings(int child, duration own_error);
  duration ping_parent();
  duration exchange(duration start);
  duration now() const;
  void wait_until(duration instant) const;

  communicator& comm_;
  int parent_ = -1;
  std::vector<int> children_;
  duration offset_{0};
  duration clock_error_{0};
  duration clocks_expire_{0};
  duration agreed_now_{0};
  duration lag_{0};     // from the last rank's entering an exchange until this one left it
  duration margin_{0};  // from the same moment until the next start
  bool crowded_;
};

}  // namespace coppice::command
