#pragma once

#include <coppice/detail/engine/transport_set.hpp>
#include <coppice/detail/io/recent_rate.hpp>

#include <cstddef>
#include <cstdint>

namespace coppice::detail::tcp {

/// The rate at which a link's bytes are acknowledged from its far end, whatever lies between. The
/// time from one acknowledgement to the next counts if the link had data throughout.
class delivery_meter {
 public:
  rate delivered() const { return rate_.get(); }

  /// Writes that are less than `pause` apart are one paced stream.
  void note_write(std::size_t bytes, instant now, duration pause) {
    paused_ |= now - written_at_ > pause;
    written_at_ = now;
    written_ += bytes;
    ++writes_;
  }

  /// The rank has been away, so it does not know when the next acknowledgements came.
  void note_absence() { unwatched_ = written_; }

  void note_acknowledged(std::uint64_t position, instant now) {
    constexpr std::uint64_t small_call = 1024;
    if (position <= acknowledged_) return;
    const std::uint64_t bytes = position - acknowledged_;
    const bool streams = position <= written_by_then_ || (!paused_ && bytes > writes_ * small_call);
    if (streams && acknowledged_ > unwatched_) rate_.add(bytes, now - acknowledged_at_);
    acknowledged_ = position;
    acknowledged_at_ = now;
    written_by_then_ = written_;
    writes_ = 0;
    paused_ = false;
  }

 private:
  io::recent_rate rate_;
  std::uint64_t written_ = 0;
  instant written_at_{};
  std::uint64_t unwatched_ = 0;
  std::uint64_t acknowledged_ = 0;
  instant acknowledged_at_{};
  std::uint64_t written_by_then_ = 0;
  std::uint64_t writes_ = 0;  // since then
  bool paused_ = false;       // likewise
};

}  // namespace coppice::detail::tcp
