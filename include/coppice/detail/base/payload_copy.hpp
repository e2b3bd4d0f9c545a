// Copies payload. For a few KiB and more, glibc's memcpy uses `rep movsb`. On AMD's processors that
// has half a vector loop's speed on lines that another core holds, and a ninth at some alignments.
#pragma once

#include <coppice/detail/base/instruction_sets.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace coppice::detail {

struct vector_copy {
  static constexpr std::size_t block = 128;

  /// The first and the last block overlap their neighbours, so that the others' stores are aligned.
  template <std::size_t Width>
  [[gnu::always_inline]] static void run(std::byte* to, const std::byte* from, std::size_t bytes) {
    copy_block<Width>(to, from);
    std::size_t at = block - reinterpret_cast<std::uintptr_t>(to) % 64;
    for (; at + block < bytes; at += block) copy_block<Width>(to + at, from + at);
    copy_block<Width>(to + bytes - block, from + bytes - block);
  }

 private:
  template <std::size_t Width>
  [[gnu::always_inline]] static void copy_block(std::byte* to, const std::byte* from) {
    using lanes [[gnu::vector_size(Width)]] = std::uint64_t;
#pragma GCC unroll 8
    for (std::size_t at = 0; at < block; at += Width) {
      lanes held;
      std::memcpy(&held, from + at, Width);
      std::memcpy(to + at, &held, Width);
    }
  }
};

using copy_kernels = for_each_width<vector_copy, void(std::byte*, const std::byte*, std::size_t)>;

/// The two must not overlap.
inline void copy_payload(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes < 2048) {
    std::memcpy(to, from, bytes);
  } else {
    copy_kernels::best()(to, from, bytes);
  }
}

}  // namespace coppice::detail
