#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace coppice::detail::tcp {

/// A position in a stream that is dealt out over lanes. Its writer and its reader each keep one.
class striping {
 public:
  static constexpr int most_lanes = 16;
  static constexpr std::uint64_t stripe = 131072;
  static constexpr std::uint64_t longest_run = 8 * stripe;

  /// From a multiple of the stripe on, there are so many lanes.
  struct change {
    std::uint64_t from = 0;
    std::uint64_t lanes = 1;
  };

  void start_with(int lanes) { lanes_ = std::clamp(lanes, 1, most_lanes); }

  std::uint64_t position() const { return position_; }
  int lane() const { return static_cast<int>(position_ / stripe % lanes_); }

  /// How many bytes may follow on that lane in one go.
  std::uint64_t run() const {
    if (lanes_ > 1) return stripe - position_ % stripe;
    return changes_.empty() ? longest_run : std::min(longest_run, changes_[0].from - position_);
  }

  /// Changes come in order.
  void expect(change coming) {
    coming.lanes = std::clamp<std::uint64_t>(coming.lanes, 1, most_lanes);
    changes_.push_back(coming);
    advance(0);
  }

  void advance(std::uint64_t bytes) {
    position_ += bytes;
    for (; !changes_.empty() && changes_[0].from <= position_; changes_.erase(changes_.begin())) {
      lanes_ = changes_[0].lanes;
    }
  }

 private:
  std::uint64_t position_ = 0;
  std::uint64_t lanes_ = 1;
  std::vector<change> changes_;
};

}  // namespace coppice::detail::tcp
