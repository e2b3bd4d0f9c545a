// When a paced connection may send its next frame. All calls on the connection share it.
#pragma once

#include <coppice/detail/engine/frame.hpp>
#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/units.hpp>

#include <cstdint>

namespace coppice::detail {

class pace_clock {
 public:
  struct frame {
    std::uint64_t bytes = 0;
    rate pace{};
    bool binding = false;  // the pace enforces a limit
    bool ends_stream = false;
  };

  bool is_running() const { return next_ != instant{}; }

  /// A call with a faster pace does not wait out a slower one's frame.
  instant next_for(rate pace) const {
    if (!pace.limited()) return {};
    return pace <= last_.pace ? next_ : since_ + transfer_time(charge_of(last_), pace);
  }

  void sent(const frame& last, instant due) {
    last_ = last;
    since_ = due;
    next_ = due + transfer_time(charge_of(last), last.pace);
  }

  /// No call is left. The next one owes nothing for them, except to a limit.
  void rest() {
    if (!last_.binding) *this = {};
  }

 private:
  /// Only a limit's shares allow for headers. At another, a sliver's header would outlast its call.
  static std::uint64_t charge_of(const frame& sent) {
    return sent.bytes + (sent.ends_stream && !sent.binding ? 0 : sizeof(frame_header));
  }

  frame last_{};
  instant since_{};
  instant next_{};
};

}  // namespace coppice::detail
