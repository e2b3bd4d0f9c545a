#pragma once

#include <coppice/detail/engine/frame.hpp>
#include <coppice/detail/engine/raw_memory.hpp>

#include <cstring>
#include <map>
#include <memory_resource>
#include <new>

namespace coppice::detail {

/// Holds a peer's frames that came before their place was ready. Its capacity is the peer's
/// allowance, and a frame costs as much credit as it takes room here.
class unexpected_queue {
 public:
  struct alignas(8) frame {
    frame_header header;
    std::size_t* offset = nullptr;  // its entry in the index
    std::uint64_t arrival = 0;      // of a message: see matcher::arrive
    std::uint32_t arrived = 0;
    std::uint32_t taken = 0;

    std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
    bool whole() const { return arrived == header.length(); }
    bool spent() const { return taken == header.length(); }
  };

  static constexpr std::uint64_t cost_of(std::uint64_t length) {
    return sizeof(frame) + (length + 7) / 8 * 8;
  }

  unexpected_queue(std::pmr::memory_resource* memory, std::pmr::memory_resource* nodes)
      : memory_(memory), index_(nodes) {}

  /// It must be empty. The spare quarter keeps a full queue from being compacted for each frame.
  void set_capacity(std::size_t bytes) {
    memory_.reserve(bytes + bytes / 4);
    capacity_ = bytes;
  }

  std::size_t capacity() const { return capacity_; }
  std::size_t held() const { return held_; }

  /// The frame must fit beside those held. Earlier frames may move.
  frame& add(const frame_header& header, std::uint64_t arrival) {
    const std::size_t cost = cost_of(header.length());
    // Compacting before the end is reached keeps to pages that are already in use.
    if (end_ + cost > memory_.size() || end_ > 4 * held_ + 65536) compact();
    std::size_t& offset = index_.emplace_hint(index_.end(), header.stream_of(), end_)->second;
    end_ += cost;
    held_ += cost;
    return *new (memory_.data() + offset) frame{header, &offset, arrival};
  }

  /// Offers the frames of those streams to `take`, each stream's in order, until it returns false.
  /// Returns the cost of those that it used up.
  template <class Take>
  std::size_t offer(const stream_range& streams, Take take) {
    const std::size_t before = held_;
    bool more = true;
    for (auto entry = index_.lower_bound(streams.first);
         more && entry != index_.end() && entry->first <= streams.last;) {
      frame& next = frame_at(entry->second);
      more = take(next);
      if (next.spent()) held_ -= cost_of(next.header.length());
      entry = next.spent() ? index_.erase(entry) : std::next(entry);
    }
    if (held_ == 0) end_ = 0;
    return before - held_;
  }

 private:
  frame& frame_at(std::size_t at) {
    return *std::launder(reinterpret_cast<frame*>(memory_.data() + at));
  }

  void compact() {
    std::size_t kept = 0;
    for (std::size_t at = 0; at < end_;) {
      const std::size_t cost = cost_of(frame_at(at).header.length());
      if (!frame_at(at).spent()) {
        *frame_at(at).offset = kept;
        std::memmove(memory_.data() + kept, memory_.data() + at, cost);
        kept += cost;
      }
      at += cost;
    }
    end_ = kept;
  }

  raw_memory memory_;
  std::pmr::multimap<stream_id, std::size_t> index_;
  std::size_t capacity_ = 0;
  std::size_t end_ = 0;
  std::size_t held_ = 0;
};

}  // namespace coppice::detail
