#pragma once

#include <coppice/detail/engine/frame.hpp>
#include <coppice/detail/engine/raw_memory.hpp>

#include <cstring>
#include <new>
#include <span>

namespace coppice::detail {

/// Holds a peer's frames that came before their place was ready, in order of arrival. Its capacity
/// is the peer's allowance, and a frame costs as much credit as it takes room here.
class parking {
 public:
  struct frame {
    frame_header header;
    std::uint32_t arrived = 0;
    std::uint32_t taken = 0;

    std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
    bool whole() const { return arrived == header.length(); }
    bool spent() const { return taken == header.length(); }
  };

  static constexpr std::uint64_t cost_of(std::uint64_t length) {
    return sizeof(frame) + (length + 7) / 8 * 8;
  }

  explicit parking(std::pmr::memory_resource* memory = nullptr) : memory_(memory) {}

  void set_capacity(std::size_t bytes) { memory_.reserve(bytes); }
  std::size_t capacity() const { return memory_.size(); }
  std::size_t held() const { return held_; }

  /// The frame must fit beside those held. Earlier frames may move.
  frame& add(const frame_header& header) {
    const std::size_t cost = cost_of(header.length());
    // Compacting before the end is reached keeps to pages that are already in use.
    if (end_ + cost > capacity() || end_ > 4 * held_ + 65536) compact();
    auto* added = new (memory_.data() + end_) frame{header};
    end_ += cost;
    held_ += cost;
    return *added;
  }

  /// Offers the frames to `take`, oldest first, until it returns false. Returns the cost of those
  /// that it used up.
  template <class Take>
  std::size_t offer(Take take) {
    const std::size_t before = held_;
    bool more = true;
    for (std::size_t at = begin_; more && at < end_;) {
      frame& next = frame_at(at);
      const std::size_t cost = cost_of(next.header.length());
      if (!next.spent()) {
        more = take(next);
        if (next.spent()) held_ -= cost;
      }
      if (at == begin_ && next.spent()) begin_ += cost;
      at += cost;
    }
    if (held_ == 0) begin_ = end_ = 0;
    return before - held_;
  }

 private:
  frame& frame_at(std::size_t at) {
    return *std::launder(reinterpret_cast<frame*>(memory_.data() + at));
  }

  void compact() {
    std::size_t kept = 0;
    for (std::size_t at = begin_; at < end_;) {
      const std::size_t cost = cost_of(frame_at(at).header.length());
      if (!frame_at(at).spent()) {
        std::memmove(memory_.data() + kept, memory_.data() + at, cost);
        kept += cost;
      }
      at += cost;
    }
    begin_ = 0;
    end_ = kept;
  }

  raw_memory memory_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t held_ = 0;
};

}  // namespace coppice::detail
