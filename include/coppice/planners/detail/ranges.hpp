// Lists of ranges, seen as one run of bytes.
#pragma once

#include <coppice/detail/base/blocks.hpp>
#include <coppice/schedule/schedule.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <span>
#include <vector>

namespace coppice::detail {

using range_list = std::vector<byte_range>;

/// Any number of ranges, borrowed for the length of a call.
struct range_view : std::span<const byte_range> {
  range_view() = default;
  range_view(const byte_range& one) : span(&one, 1) {}
  range_view(const range_list& many) : span(many) {}

  std::uint64_t bytes() const {
    std::uint64_t total = 0;
    for (const byte_range& range : *this) total += range.size;
    return total;
  }

  range_list list() const { return {begin(), end()}; }
};

inline void append(range_list& list, const byte_range& range) {
  if (range.size == 0) return;
  if (!list.empty() && list.back().buffer == range.buffer &&
      list.back().offset + list.back().size == range.offset) {
    list.back().size += range.size;
  } else {
    list.push_back(range);
  }
}

/// The bytes from `begin` to `end` of the run.
inline range_list cut(range_view ranges, std::uint64_t begin, std::uint64_t end) {
  range_list part;
  std::uint64_t at = 0;
  for (const byte_range& range : ranges) {
    const std::uint64_t from = std::max(begin, at);
    const std::uint64_t to = std::min(end, at + range.size);
    if (from < to) append(part, {range.buffer, range.offset + from - at, to - from});
    at += range.size;
  }
  return part;
}

inline range_list without(range_view ranges, const byte_range& hole) {
  range_list rest;
  for (const byte_range& range : ranges) {
    const std::uint64_t end = range.offset + range.size;
    const std::uint64_t before = std::clamp(hole.offset, range.offset, end);
    const std::uint64_t after = std::clamp(hole.offset + hole.size, range.offset, end);
    append(rest, {range.buffer, range.offset, before - range.offset});
    append(rest, {range.buffer, after, end - after});
  }
  return rest;
}

inline byte_range block_of(int buffer, int rank, const block_layout& blocks) {
  return {buffer, blocks.offset(rank), blocks.size(rank)};
}

inline range_list blocks_of(int buffer, std::span<const int> ranks, const block_layout& blocks) {
  range_list ranges;
  for (const int rank : ranks) append(ranges, block_of(buffer, rank, blocks));
  return ranges;
}

/// Deals out a run of elements in proportion to shares, with no gap or overlap.
class share_cutter {
 public:
  share_cutter(std::uint64_t bytes, std::uint64_t element_size, std::uint64_t all_shares)
      : elements_(bytes / element_size), element_size_(element_size), all_shares_(all_shares) {}

  /// Moves on to the next part, and says whether it has any bytes.
  bool next(std::uint64_t share) {
    dealt_ += share;
    begin = end;
    end = mul_div(elements_, dealt_, all_shares_) * element_size_;
    return begin < end;
  }

  std::uint64_t begin = 0;
  std::uint64_t end = 0;

 private:
  std::uint64_t elements_;
  std::uint64_t element_size_;
  std::uint64_t all_shares_;
  std::uint64_t dealt_ = 0;
};

}  // namespace coppice::detail
