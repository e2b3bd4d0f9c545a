// What the receiving end sees of a link. Each message says when it was ready to be sent.
#pragma once

#include <coppice/detail/base/one_way_delay.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <utility>

namespace coppice::detail {

/// It travels as it is. Rates are in bytes a second, and times in seconds.
struct link_sample {
  float capacity = 0;  // what came, over the time in which more was waiting; 0 if nothing has come
  float throughput = 0;  // the same, over all the time
  float queueing = 0;    // the least since the last sample, which is the standing queue
  timestamp base = 0;    // with that of the other direction, it adds up to the round trip; or 0
  // Of one call, in KiB, which wrap around.
  std::uint32_t delivered = 0;
  std::uint32_t offered = 0;  // to the link the other way
};

class link_meter {
 public:
  void note_message(duration now, timestamp ready) { delay_.note(now, ready); }

  /// Older chunks fade over about the `horizon`.
  void note_chunk(duration now, timestamp ready, std::uint64_t bytes, duration horizon) {
    const double queued = delay_.note(now, ready);
    const double gap = seconds(now - std::exchange(last_chunk_, now));
    span_ = seconds(horizon);
    least_queued_ = std::min(least_queued_, queued);
    // In one queue, a chunk that was ready later never comes sooner. Loss shows as such overtaking.
    const double behind = std::max(0.0, static_cast<std::int32_t>(latest_ready_ - ready) * 1e-6);
    if (behind == 0 || gap > 1) latest_ready_ = ready;
    if (gap <= 1) jitter_ += (std::min(behind, 2 * span_) - jitter_) / 32;
    if (gap > queued + span_) return void(bytes_ = busy_ = elapsed_ = 0);
    const double kept = std::exp(-gap / span_);
    // The chunk and its gap fade alike, as if its bytes had come evenly.
    const double weight = gap > 0 ? span_ * (1 - kept) / gap : 1;
    bytes_ = kept * bytes_ + weight * static_cast<double>(bytes);
    busy_ = kept * busy_ + weight * std::clamp(queued, 0.33 * gap, gap);
    elapsed_ = kept * elapsed_ + weight * gap;
  }

  link_sample take(duration now) {
    const timestamp base = delay_.base(now);
    const double queueing = std::exchange(least_queued_, none);
    if (queueing == none || bytes_ <= 0 || elapsed_ < 0.3 * span_) return {.base = base};
    return {static_cast<float>(bytes_ / busy_), static_cast<float>(bytes_ / elapsed_),
            static_cast<float>(std::max(0.0, queueing - jitter_)), base};
  }

 private:
  static constexpr double none = 1e9;

  one_way_delay delay_;
  duration last_chunk_{0};

  double bytes_ = 0;
  double busy_ = 0;
  double elapsed_ = 0;
  double span_ = 1;
  timestamp latest_ready_ = 0;
  double jitter_ = 0;
  double least_queued_ = none;
};

}  // namespace coppice::detail
