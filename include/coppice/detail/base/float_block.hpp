// Two vectors of numbers, as they are read from elements and written back. Half floats are floats
// in between. Vectors pass by reference, since their calling convention depends on the target.
#pragma once

#include <coppice/detail/base/float_order.hpp>
#include <coppice/half.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

namespace coppice::detail {

template <class T, std::size_t Width>
struct vector_type {
  using type [[gnu::vector_size(Width)]] = T;
};

template <class T, std::size_t Width>
using vector_of = typename vector_type<T, Width>::type;

/// Converts float16, with the same result in each width. The portable code meets no subnormal
/// float, which the processor may be set to flush. The rest is not in intrinsics, since their
/// header takes longer to compile than all of the interface.
class float16_converter {
  using halves_64 = vector_of<std::uint16_t, 8>;
  using floats_128 = vector_of<float, 16>;
  using words = vector_of<std::int32_t, 16>;

  static constexpr int infinity = 0x7f80'0000;
  static constexpr int rebias = (127 - 15) << 23;

 public:
#ifdef __aarch64__
  static void widen(const halves_64& from, floats_128& to) {
    asm("fcvtl %0.4s, %1.4h" : "=w"(to) : "w"(from));
  }

  static void narrow(const floats_128& from, halves_64& to) {
    asm("fcvtn %0.4h, %1.4s" : "=w"(to) : "w"(from));
  }
#else
  static void widen(const halves_64& from, floats_128& to) {
    const auto all = __builtin_convertvector(from, words);
    const words size = all & 0x7fff;
    const auto tiny = reinterpret_cast<words>(__builtin_convertvector(size, floats_128) * 0x1p-24F);
    const words usual = ((size << 13) + rebias) | ((size >= 0x7c00) & infinity);
    to = reinterpret_cast<floats_128>((size < 0x400 ? tiny : usual) | (all ^ size) << 16);
  }

  static void narrow(const floats_128& from, halves_64& to) {
    const auto all = reinterpret_cast<words>(from);
    const words size = all & 0x7fff'ffff;
    // The last digit of 0.5 is worth as much as that of a subnormal float16, so the sum rounds it.
    const words tiny = reinterpret_cast<words>(reinterpret_cast<floats_128>(size) + 0.5F) & 0x7ff;
    const words usual = (size - rebias + 0xfff + (size >> 13 & 1)) >> 13;
    const words beyond = 0x7c00 | ((size > infinity) & 0x200);
    const words large = usual > 0x7c00 ? beyond : usual;
    to = __builtin_convertvector((usual < 0x400 ? tiny : large) | (all >> 16 & 0x8000), halves_64);
  }
#endif

#ifdef __x86_64__
  using halves_128 = vector_of<std::uint16_t, 16>;
  using halves_256 = vector_of<std::uint16_t, 32>;
  using floats_256 = vector_of<float, 32>;
  using floats_512 = vector_of<float, 64>;

  [[gnu::target("avx2,f16c")]] static void widen(const halves_128& from, floats_256& to) {
    asm("vcvtph2ps {%1, %0|%0, %1}" : "=x"(to) : "x"(from));
  }

  [[gnu::target("avx512f")]] static void widen(const halves_256& from, floats_512& to) {
    asm("vcvtph2ps {%1, %0|%0, %1}" : "=x"(to) : "x"(from));
  }

  [[gnu::target("avx2,f16c")]] static void narrow(const floats_256& from, halves_128& to) {
    asm("vcvtps2ph {$0, %1, %0|%0, %1, 0}" : "=x"(to) : "x"(from));
  }

  [[gnu::target("avx512f")]] static void narrow(const floats_512& from, halves_256& to) {
    asm("vcvtps2ph {$0, %1, %0|%0, %1, 0}" : "=x"(to) : "x"(from));
  }
#endif
};

/// Rounds rightly. Under -ffast-math, compilers for x86 would multiply by an estimate of the
/// reciprocal, which is inexact and depends on the processor.
struct vector_divider {
#ifdef __x86_64__
  // NOLINTBEGIN(bugprone-branch-clone): the instructions differ
  template <class Vector>
    requires(sizeof(Vector) == 16)
  static void divide(Vector& above, const Vector& below) {
    if constexpr (sizeof(above[0]) == sizeof(float)) {
      asm("divps {%1, %0|%0, %1}" : "+x"(above) : "x"(below));
    } else {
      asm("divpd {%1, %0|%0, %1}" : "+x"(above) : "x"(below));
    }
  }

  template <class Vector>
    requires(sizeof(Vector) == 32)
  [[gnu::target("avx2")]] static void divide(Vector& above, const Vector& below) {
    if constexpr (sizeof(above[0]) == sizeof(float)) {
      asm("vdivps {%1, %0, %0|%0, %0, %1}" : "+x"(above) : "x"(below));
    } else {
      asm("vdivpd {%1, %0, %0|%0, %0, %1}" : "+x"(above) : "x"(below));
    }
  }

  template <class Vector>
    requires(sizeof(Vector) == 64)
  [[gnu::target("avx512f")]] static void divide(Vector& above, const Vector& below) {
    if constexpr (sizeof(above[0]) == sizeof(float)) {
      asm("vdivps {%1, %0, %0|%0, %0, %1}" : "+x"(above) : "x"(below));
    } else {
      asm("vdivpd {%1, %0, %0|%0, %0, %1}" : "+x"(above) : "x"(below));
    }
  }
  // NOLINTEND(bugprone-branch-clone)
#else
  template <class Vector>
  static void divide(Vector& above, const Vector& below) {
    above /= below;
  }
#endif
};

template <class T, std::size_t Width>
class float_block {
 public:
  using number = std::conditional_t<sizeof(T) == 2, float, T>;
  using layout = float_layout<number>;
  using word = std::make_signed_t<typename layout::bits>;
  using numbers = vector_of<number, Width>;
  using words = vector_of<word, Width>;

  static constexpr std::size_t lanes = Width / sizeof(number);
  static constexpr std::size_t bytes = 2 * lanes * sizeof(T);
  static constexpr auto magnitude = static_cast<word>(layout::sign - 1);
  static constexpr auto infinity = static_cast<word>(layout::infinity);

  // Of bfloat16, the even elements and the odd ones, which need no shuffle.
  numbers first;
  numbers second;

  /// Of fewer than `bytes`, the other lanes are zero.
  [[gnu::always_inline]] void load(const std::byte* from, std::size_t size) {
    if (size == bytes) return load(from);
    std::array<std::byte, bytes> padded{};
    std::memcpy(padded.data(), from, size);
    load(padded.data());
  }

  /// Every NaN becomes the same one: which operand's a processor passes on is up to the compiler.
  [[gnu::always_inline]] void store(std::byte* to, std::size_t size) const {
    if (size == bytes) return store(to);
    std::array<std::byte, bytes> padded;
    store(padded.data());
    std::memcpy(to, padded.data(), size);
  }

  /// Takes the numbers of a block of another type, element for element.
  template <class Other>
  [[gnu::always_inline]] void assign(const float_block<Other, Width>& other) {
    shuffle<std::is_same_v<Other, bfloat16>>(other, std::make_index_sequence<lanes>());
  }

 private:
  using unsigned_words = vector_of<std::uint32_t, Width>;
  using halves = vector_of<std::uint16_t, Width / 2>;
  using all_halves = vector_of<std::uint16_t, Width>;

  static constexpr bool is_brain = std::is_same_v<T, bfloat16>;

  template <bool FromBrain, class Block, std::size_t... I>
  [[gnu::always_inline]] void shuffle(const Block& other, std::index_sequence<I...> /*lanes*/) {
    const numbers a = other.first;
    const numbers b = other.second;
    if constexpr (FromBrain) {
      first = __builtin_shufflevector(a, b, (I / 2 + I % 2 * lanes)...);
      second = __builtin_shufflevector(a, b, (lanes / 2 + I / 2 + I % 2 * lanes)...);
    } else {
      first = __builtin_shufflevector(a, b, (is_brain ? 2 * I : I)...);
      second = __builtin_shufflevector(a, b, (is_brain ? 2 * I + 1 : lanes + I)...);
    }
  }

  [[gnu::always_inline]] void load(const std::byte* from) {
    if constexpr (is_brain) {
      unsigned_words pairs;
      std::memcpy(&pairs, from, Width);
      first = reinterpret_cast<numbers>(pairs << 16U);
      second = reinterpret_cast<numbers>(pairs & 0xffff'0000U);
    } else if constexpr (sizeof(T) == 2) {
      halves raw;
      std::memcpy(&raw, from, sizeof raw);
      float16_converter::widen(raw, first);
      std::memcpy(&raw, from + sizeof raw, sizeof raw);
      float16_converter::widen(raw, second);
    } else {
      std::memcpy(&first, from, Width);
      std::memcpy(&second, from + Width, Width);
    }
  }

  [[gnu::always_inline]] void store(std::byte* to) const {
    if constexpr (is_brain) {
      // A NaN's lower half is zero, as its operands' were, so rounding leaves it a NaN.
      const auto even = reinterpret_cast<unsigned_words>(first);
      const auto odd = reinterpret_cast<unsigned_words>(second);
      const auto kept = reinterpret_cast<all_halves>(even >> 16U | (odd & 0xffff'0000U));
      const auto cut = reinterpret_cast<all_halves>((even & 0xffffU) | odd << 16U);
      store_vector((cut | (kept & 1)) > 0x8000 ? kept + 1 : kept, to);
    } else if constexpr (sizeof(T) == 2) {
      store_float16(to, std::make_index_sequence<2 * lanes>());
    } else {
      store_vector(first, to);
      store_vector(second, to + Width);
    }
  }

  template <std::size_t... I>
  [[gnu::always_inline]] void store_float16(std::byte* to,
                                            std::index_sequence<I...> /*lanes*/) const {
    halves low;
    halves high;
    float16_converter::narrow(first, low);
    float16_converter::narrow(second, high);
    store_vector(__builtin_shufflevector(low, high, I...), to);
  }

  template <class Vector>
  [[gnu::always_inline]] static void store_vector(const Vector& elements, std::byte* to) {
    using stored = float_layout<T>;
    using lane = std::make_signed_t<typename stored::bits>;
    using all = vector_of<lane, Width>;
    const auto bits = reinterpret_cast<all>(elements);
    const all size = bits & static_cast<lane>(stored::sign - 1);
    const all nan = all{} + static_cast<lane>(stored::infinity | stored::quiet);
    const all result = size > static_cast<lane>(stored::infinity) ? nan : bits;
    std::memcpy(to, &result, Width);
  }
};

}  // namespace coppice::detail
