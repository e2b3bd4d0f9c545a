// Where each rank's block lies in a whole vector, and how long a rank's buffers are.
#pragma once

#include <coppice/collective.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace coppice::detail {

/// Blocks lie side by side in rank order. All is in bytes. It is not for an alltoallv.
class block_layout {
 public:
  explicit block_layout(const call& what) : each_(what.bytes()) {
    if (what.counts.empty()) return;
    starts_.reserve(what.counts.size() + 1);
    starts_.push_back(0);
    for (const std::uint64_t count : what.counts) {
      starts_.push_back(starts_.back() + count * what.element_size);
    }
  }

  std::uint64_t offset(int rank) const {
    return starts_.empty() ? static_cast<std::uint64_t>(rank) * each_ : starts_[rank];
  }

  std::uint64_t size(int rank) const { return offset(rank + 1) - offset(rank); }

  /// The rank whose block has this byte.
  int owner(std::uint64_t byte) const {
    if (starts_.empty()) return static_cast<int>(byte / each_);
    return static_cast<int>(std::upper_bound(starts_.begin(), starts_.end(), byte) -
                            starts_.begin() - 1);
  }

 private:
  std::uint64_t each_;
  std::vector<std::uint64_t> starts_;
};

/// The size of a call as commands and bounds count it: the whole vector's.
inline std::uint64_t whole_bytes(const call& what, int ranks) {
  if (what.counts.empty()) return what.bytes() * (has_blocks(what.kind) ? ranks : 1);
  std::uint64_t total = 0;
  for (const std::uint64_t count : what.counts) total += count;
  return total * what.element_size;
}

struct buffer_sizes {
  std::uint64_t input = 0;
  std::uint64_t output = 0;
};

/// In bytes.
inline buffer_sizes sizes_of(call what, int rank, int ranks) {
  if (what.kind == collective::alltoallv) {
    buffer_sizes sizes;
    for (std::size_t n = ranks, other = 0; other < n; ++other) {
      sizes.input += what.counts[rank * n + other] * what.element_size;
      sizes.output += what.counts[other * n + rank] * what.element_size;
    }
    return sizes;
  }
  what.kind = even_twin(what.kind);
  const buffer_shape shape = shape_of(what, rank, ranks);
  if (what.counts.empty()) return {shape.input * what.bytes(), shape.output * what.bytes()};
  const auto size_of = [&](std::uint64_t blocks) {
    return blocks > 1 ? whole_bytes(what, ranks) : blocks * what.counts[rank] * what.element_size;
  };
  return {size_of(shape.input), size_of(shape.output)};
}

}  // namespace coppice::detail
