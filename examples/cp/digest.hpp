#pragma once

#include <xxhash.h>
#ifdef COPPICE_HAS_XXH_DISPATCH
#include <xxh_x86dispatch.h>  // the same functions, with the widest vectors that the processor has
#endif

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

namespace cp {

/// All zeros stands for bytes that could not be read, and matches nothing.
using digest = std::array<unsigned char, 16>;

inline bool matches(const digest& a, const digest& b) { return a == b && a != digest{}; }

/// XXH3-128. It guards against bad disks and stale files, and the job's key against strangers.
/// Each edition has a random seed, so two blocks that once collide do not go on doing so.
struct hasher {
  std::uint64_t seed = 0;

  digest operator()(std::span<const std::byte> data) const {
    return std::bit_cast<digest>(XXH3_128bits_withSeed(data.data(), data.size(), seed));
  }
};

}  // namespace cp
