// Compares floating-point numbers by their bits, since -ffast-math lets the compiler assume that
// there is no NaN and no negative zero.
#pragma once

#include <coppice/half.hpp>
#include <coppice/units.hpp>

#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

namespace coppice::detail {

/// The bits of a number that hold its fraction, or 0 if it is of no IEEE 754 format.
template <class T>
inline constexpr int fraction_bits = [] {
  if constexpr (std::is_floating_point_v<T>) {
    constexpr int digits = std::numeric_limits<T>::digits;
    return digits == 106 ? 0 : digits - 1;  // a pair of doubles has no such format
  }
  return 0;
}();

template <int Fraction>
inline constexpr int fraction_bits<short_float<Fraction>> = Fraction;

#ifdef __FLT16_MANT_DIG__
__extension__ using half = _Float16;
template <>
inline constexpr int fraction_bits<half> = __FLT16_MANT_DIG__ - 1;
#endif

template <class T>
concept ieee_float = fraction_bits<T> > 0;

/// float16 and bfloat16, and the compiler's own types of those formats.
template <class T>
concept half_float = ieee_float<T> && sizeof(T) == 2;

template <ieee_float T>
struct float_layout {
  using bits = std::conditional_t<
      sizeof(T) == 2, std::uint16_t,
      std::conditional_t<sizeof(T) == 4, std::uint32_t,
                         std::conditional_t<sizeof(T) == 8, std::uint64_t, wide>>>;

  // The x87 format has 80 bits and padding. It stores the leading 1, which infinity has too.
  static constexpr int width = fraction_bits<T> == 63 ? 80 : 8 * sizeof(T);
  static constexpr bits sign = bits{1} << (width - 1);
  static constexpr bits quiet = bits{1} << (fraction_bits<T> - 1);
  static constexpr bits infinity = sign - 2 * quiet;

  static constexpr bits of(const T& value) {
    if constexpr (width == 80) {
      bits raw = 0;
      std::memcpy(&raw, &value, width / 8);
      return raw;
    } else {
      return std::bit_cast<bits>(value);
    }
  }
};

template <class T>
constexpr bool is_nan(const T& value) {
  if constexpr (ieee_float<T>) {
    using layout = float_layout<T>;
    return (layout::of(value) & (layout::sign - 1)) > layout::infinity;
  } else {
    return false;
  }
}

template <class T>
constexpr bool is_finite(const T& value) {
  if constexpr (ieee_float<T>) {
    using layout = float_layout<T>;
    return (layout::of(value) & (layout::sign - 1)) < layout::infinity;
  } else {
    return value - value == 0;  // NOLINT(misc-redundant-expression)
  }
}

/// `a < b`, with −0 less than +0. Neither may be a NaN.
template <class T>
constexpr bool precedes(const T& a, const T& b) {
  if constexpr (ieee_float<T>) {
    using layout = float_layout<T>;
    const auto x = layout::of(a);
    const auto y = layout::of(b);
    return ((x | y) & layout::sign) != 0 ? x > y : x < y;
  } else {
    return a < b;
  }
}

}  // namespace coppice::detail
