// Copies payload. For a few KiB and more, glibc's memcpy uses `rep movsb`. On AMD's processors that
// has half a vector loop's speed on lines that another core holds, and a ninth at some alignments.
#pragma once

#include <coppice/detail/base/instruction_sets.hpp>

#include <algorithm>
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
    unrolled<block, Width>([&](std::size_t at) __attribute__((always_inline)) {
      lanes held;
      std::memcpy(&held, from + at, Width);
      std::memcpy(to + at, &held, Width);
    });
  }
};

using copy_kernels = for_each_width<vector_copy, void(std::byte*, const std::byte*, std::size_t)>;

/// The two must not overlap.
inline void copy_payload(std::byte* to, const std::byte* from, std::size_t bytes) {
  constexpr std::size_t word = 8;
  if (bytes == word) {
    std::memcpy(to, from, word);
  } else if (bytes <= 6 * word && bytes % word == 0) {
    // A header has only just been written, and a wider load would wait for all earlier stores.
    for (std::size_t at = 0; at < bytes; at += word) std::memcpy(to + at, from + at, word);
  } else if (bytes < 2048) {
    std::memcpy(to, from, bytes);
  } else {
    copy_kernels::best()(to, from, bytes);
  }
}

/// The same, for bytes that would leave the cache before they are read. It spares the processor
/// fetching what it is about to overwrite.
inline void copy_past_cache(std::byte* to, const std::byte* from, std::size_t bytes) {
#ifdef __SSE2__
  using lanes [[gnu::vector_size(16)]] = long long;
  constexpr std::size_t line = 64;
  std::size_t at = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % line);
  std::memcpy(to, from, at);
  for (const std::size_t end = bytes - (bytes - at) % line; at < end; at += sizeof(lanes)) {
    lanes held;
    std::memcpy(&held, from + at, sizeof held);
#ifdef __clang__
    __builtin_nontemporal_store(held, reinterpret_cast<lanes*>(to + at));
#else
    __builtin_ia32_movntdq(reinterpret_cast<lanes*>(to + at), held);
#endif
  }
  __builtin_ia32_sfence();
  std::memcpy(to + at, from + at, bytes - at);
#else
  copy_payload(to, from, bytes);
#endif
}

}  // namespace coppice::detail
