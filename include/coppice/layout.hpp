// Where the blocks of an uneven call lie. Either type can stand for such a call's counts.
#pragma once

#include <cstdint>
#include <span>

namespace coppice {

/// Rank r's block has `counts[r]` elements, and begins at element `displacements[r]` of the buffer.
/// With no displacements, the blocks lie end to end in rank order.
struct layout {
  std::span<const std::uint64_t> counts{};
  std::span<const std::uint64_t> displacements{};
};

/// The same, of a scatterv or a gatherv whose counts only the root knows. The other ranks give
/// `{}`, or a `root_layout` that is not read.
struct root_layout {
  std::span<const std::uint64_t> counts{};
  std::span<const std::uint64_t> displacements{};
};

}  // namespace coppice
