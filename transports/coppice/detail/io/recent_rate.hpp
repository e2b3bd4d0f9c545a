#pragma once

#include <coppice/units.hpp>

#include <chrono>
#include <cstdint>

namespace coppice::detail::io {

/// Bytes over the time that they took, with most weight on the last second or two of such time.
class recent_rate {
 public:
  void add(std::uint64_t bytes, duration time) {
    if (time_ >= std::chrono::seconds(1)) {
      bytes_ /= 2;
      time_ /= 2;
    }
    bytes_ += bytes;
    time_ += time;
  }

  rate get() const {
    return rate{time_ > duration{0} ? mul_div(bytes_, 8'000'000'000, time_.count()) : 0};
  }

 private:
  std::uint64_t bytes_ = 0;
  duration time_{0};
};

}  // namespace coppice::detail::io
