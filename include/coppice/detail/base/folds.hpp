// Reductions of several operands in one pass: the sums and products of half floats, which are
// rounded only at the end, and averages.
#pragma once

#include <coppice/detail/base/float_block.hpp>
#include <coppice/detail/base/instruction_sets.hpp>
#include <coppice/detail/base/reduction_id.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace coppice::detail {

/// An operand, and how many ranks' inputs are in it.
struct term {
  const std::byte* data;
  std::uint32_t ranks;
};

/// `out` may be any of the terms, and overlaps them in no other way.
using fold_kernel = void(std::span<const term> terms, std::byte* out, std::size_t bytes);
using conversion_kernel = void(const std::byte* from, std::byte* to, std::size_t elements);

struct fold_kernels {
  fold_kernel* fold = nullptr;
  // Of half floats, for calls whose partial results are floats.
  fold_kernel* fold_widened = nullptr;
  conversion_kernel* widen = nullptr;
  conversion_kernel* narrow = nullptr;
};

// An operand is often in another core's cache, and the processor's prefetcher stops at each page.
inline constexpr std::size_t prefetch_distance = 2048;

/// Calls `Work::step` on each block. The last may be short.
template <class Block, class Work>
[[gnu::always_inline]] inline void for_each_block(const Work& work, std::span<const term> terms,
                                                  std::byte* out, std::size_t bytes) {
  constexpr std::size_t line = 64;
  std::size_t at = 0;
  for (; at + prefetch_distance + 2 * line <= bytes; at += 2 * line) {
    for (const std::size_t ahead : {at + prefetch_distance, at + prefetch_distance + line}) {
      for (const term& each : terms) __builtin_prefetch(each.data + ahead);
      __builtin_prefetch(out + ahead, 1);
    }
    unrolled<2 * line, Block::bytes>([&](std::size_t in) __attribute__((always_inline)) {
      work.template step<Block>(terms, out, at + in, Block::bytes);
    });
  }
  for (; at + Block::bytes <= bytes; at += Block::bytes)
    work.template step<Block>(terms, out, at, Block::bytes);
  if (at < bytes) work.template step<Block>(terms, out, at, bytes - at);
}

/// A sum or a product, from left to right.
template <class T, standard_operator What>
struct accumulation {
  template <std::size_t Width>
  [[gnu::always_inline]] static void run(std::span<const term> terms, std::byte* out,
                                         std::size_t bytes) {
    for_each_block<float_block<T, Width>>(accumulation{}, terms, out, bytes);
  }

  template <class Block>
  [[gnu::always_inline]] void step(std::span<const term> terms, std::byte* out, std::size_t at,
                                   std::size_t size) const {
    Block total;
    total.load(terms.front().data + at, size);
    for (const term& each : terms.subspan(1)) {
      Block next;
      next.load(each.data + at, size);
      if constexpr (What == standard_operator::plus) {
        total.first += next.first;
        total.second += next.second;
      } else {
        total.first *= next.first;
        total.second *= next.second;
      }
    }
    total.store(out + at, size);
  }
};

/// A partial result of an average is the average of the ranks that are in it. So it lies among
/// their values, and neither overflows nor vanishes. The terms' weighted sum is divided by their
/// weight; where that sum overflows, one that is scaled down by a power of two stands in.
template <class T>
class weighted_mean {
 public:
  template <std::size_t Width>
  [[gnu::always_inline]] static void run(std::span<const term> terms, std::byte* out,
                                         std::size_t bytes) {
    const weighted_mean work(terms);
    if constexpr (sizeof(T) <= 8) {
      for_each_block<float_block<T, Width>>(work, terms, out, bytes);
    } else {
      for (std::size_t at = 0; at < bytes; at += sizeof(T)) work.step_one(terms, out, at);
    }
  }

  template <class Block>
  [[gnu::always_inline]] void step(std::span<const term> terms, std::byte* out, std::size_t at,
                                   std::size_t size) const {
    Block next;
    next.load(terms.front().data + at, size);
    sums<Block> first(*this, next.first, terms.front().ranks);
    sums<Block> second(*this, next.second, terms.front().ranks);
    for (const term& each : terms.subspan(1)) {
      next.load(each.data + at, size);
      first.add(next.first, each.ranks);
      second.add(next.second, each.ranks);
    }
    first.divide(next.first);
    second.divide(next.second);
    next.store(out + at, size);
  }

 private:
  using number = std::conditional_t<sizeof(T) == 2, float, T>;

  template <class Block>
  class sums {
    using numbers = typename Block::numbers;
    using words = typename Block::words;

   public:
    [[gnu::always_inline]] sums(const weighted_mean& work, const numbers& value,
                                std::uint32_t ranks)
        : work_(work), common_(reinterpret_cast<words>(value)) {
      multiply(value, static_cast<number>(ranks), plain_);
      // It is hidden, or -ffast-math could scale the product that has overflowed.
      const auto share =
          std::bit_cast<typename Block::word>(static_cast<number>(ranks) * work.scale_);
      multiply(value, std::bit_cast<number>(share ^ work.zero_), scaled_);
    }

    [[gnu::always_inline]] void add(const numbers& value, std::uint32_t ranks) {
      const sums next(work_, value, ranks);
      plain_ += next.plain_;
      scaled_ += next.scaled_;
      differing_ |= common_ ^ next.common_;
    }

    [[gnu::always_inline]] void divide(numbers& mean) const {
      const words size = reinterpret_cast<words>(plain_) & Block::magnitude;
      const numbers weight = numbers{} + work_.weight_;
      numbers above = size < Block::infinity ? plain_ : scaled_;
      const numbers below = size < Block::infinity ? weight : weight * work_.scale_;
      vector_divider::divide(above, below);
      mean = reinterpret_cast<numbers>(differing_ == 0 ? common_ : reinterpret_cast<words>(above));
    }

   private:
    /// The product is rounded on every processor: the compiler cannot fuse it with an addition.
    [[gnu::always_inline]] void multiply(const numbers& value, number by, numbers& product) const {
      const words unknown = words{} + work_.zero_;
      product = reinterpret_cast<numbers>(reinterpret_cast<words>(value * by) ^ unknown);
    }

    const weighted_mean& work_;
    words common_;
    words differing_{};
    numbers plain_{};
    numbers scaled_{};
  };

  explicit weighted_mean(std::span<const term> terms) {
    std::uint32_t ranks = 0;
    for (const term& each : terms) ranks += each.ranks;
    weight_ = static_cast<number>(ranks);
    scale_ = 1 / static_cast<number>(std::bit_ceil(ranks));
    const volatile int zero = 0;
    zero_ = zero;
  }

  /// The same for a type that has no vectors. What is volatile, -ffast-math cannot rearrange.
  void step_one(std::span<const term> terms, std::byte* out, std::size_t at) const {
    T first;
    std::memcpy(&first, terms.front().data + at, sizeof first);
    T plain = -0.0;
    T scaled = 0;
    bool same = first != 0;  // zeros that differ in sign are equal
    for (const term& each : terms) {
      T value;
      std::memcpy(&value, each.data + at, sizeof value);
      plain += value * static_cast<T>(each.ranks);
      const volatile T share = static_cast<T>(each.ranks) * scale_;
      scaled += value * share;
      same = same && !is_nan(value) && value == first;
    }
    const volatile T below = is_finite(plain) ? weight_ : weight_ * scale_;
    const T mean = (is_finite(plain) ? plain : scaled) / below;
    std::memcpy(out + at, same ? &first : &mean, sizeof mean);
  }

  number weight_;
  number scale_;
  int zero_;
};

template <class From, class To>
struct conversion {
  template <std::size_t Width>
  [[gnu::always_inline]] static void run(const std::byte* from, std::byte* to,
                                         std::size_t elements) {
    constexpr std::size_t most = 2 * float_block<To, Width>::lanes;
    for (std::size_t at = 0; at < elements; at += most) {
      const std::size_t count = std::min(most, elements - at);
      float_block<From, Width> read;
      float_block<To, Width> written;
      read.load(from + at * sizeof(From), count * sizeof(From));
      written.assign(read);
      written.store(to + at * sizeof(To), count * sizeof(To));
    }
  }
};

template <class T, standard_operator What>
using fold_of =
    std::conditional_t<What == standard_operator::average, weighted_mean<T>, accumulation<T, What>>;

/// Lets a fold serve as a kernel of two operands, which weigh the same.
template <class Fold>
struct fold_of_two {
  template <std::size_t Width>
  [[gnu::always_inline]] static void run(void* /*state*/, const std::byte* left,
                                         const std::byte* right, std::byte* out,
                                         std::size_t bytes) {
    const std::array<term, 2> both{{{left, 1}, {right, 1}}};
    Fold::template run<Width>(both, out, bytes);
  }
};

template <class T, standard_operator What>
const fold_kernels& best_folds() {
  static const fold_kernels best = [] {
    fold_kernels made{for_each_width<fold_of<T, What>, fold_kernel>::best()};
    if constexpr (sizeof(T) == 2) {
      made.fold_widened = for_each_width<fold_of<float, What>, fold_kernel>::best();
      made.widen = for_each_width<conversion<T, float>, conversion_kernel>::best();
      made.narrow = for_each_width<conversion<float, T>, conversion_kernel>::best();
    }
    return made;
  }();
  return best;
}

}  // namespace coppice::detail
