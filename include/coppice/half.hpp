// The two floating-point types of 16 bits, for compilers that lack them.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace coppice {
namespace detail {

/// It converts to and from float, and so arithmetic on it is done in float.
template <int Fraction>
class short_float {
 public:
  short_float() = default;

  /// Rounds to the nearest, and a tie to the even one.
  constexpr short_float(double value) : bits_(rounded(std::bit_cast<std::uint64_t>(value))) {}

  constexpr operator float() const {
    const std::uint32_t negative = std::uint32_t{bits_} >> 15U << 31U;
    const std::uint32_t magnitude = bits_ & 0x7fffU;
    std::uint32_t wider = magnitude << (23U - Fraction);
    if (magnitude >= infinity) {
      wider |= 0x7f80'0000U;
    } else if (magnitude >= 1U << Fraction) {
      wider += (127U - bias) << 23U;
    } else if (bias != 127) {
      wider = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    }
    return std::bit_cast<float>(negative | wider);
  }

  static constexpr short_float from_bits(std::uint16_t raw) {
    return std::bit_cast<short_float>(raw);
  }

  constexpr std::uint16_t bits() const { return bits_; }

  constexpr short_float& operator+=(float other) { return *this = *this + other; }
  constexpr short_float& operator-=(float other) { return *this = *this - other; }
  constexpr short_float& operator*=(float other) { return *this = *this * other; }
  constexpr short_float& operator/=(float other) { return *this = *this / other; }

 private:
  static constexpr int bias = (1 << (14 - Fraction)) - 1;
  static constexpr std::uint32_t infinity = 0x8000U - (1U << Fraction);

  static constexpr std::uint16_t rounded(std::uint64_t raw) {
    constexpr std::uint64_t one = std::uint64_t{1} << 52U;
    const std::uint64_t negative = raw >> 63U << 15U;
    const std::uint64_t magnitude = raw << 1U >> 1U;
    if (magnitude > 0x7ff * one)
      return static_cast<std::uint16_t>(negative | infinity | 1U << (Fraction - 1));
    const int exponent = static_cast<int>(magnitude / one) - 1023 + bias;
    const int dropped = std::min(52 - Fraction + std::max(1 - exponent, 0), 54);
    const std::uint64_t digits = magnitude % one + one;
    const std::uint64_t nudge = (std::uint64_t{1} << (dropped - 1)) - 1 + (digits >> dropped & 1U);
    // The leading 1, and any carry, go into the exponent.
    const std::uint64_t result =
        (static_cast<std::uint64_t>(std::max(exponent - 1, 0)) << Fraction) +
        ((digits + nudge) >> dropped);
    return static_cast<std::uint16_t>(negative | std::min<std::uint64_t>(result, infinity));
  }

  std::uint16_t bits_;
};

}  // namespace detail

/// IEEE 754's binary16. A reduction takes `_Float16` for the same type.
using float16 = detail::short_float<10>;

/// The upper half of a float.
using bfloat16 = detail::short_float<7>;

}  // namespace coppice

template <int Fraction>  // NOLINTNEXTLINE(bugprone-std-namespace-modification): the type is ours
class std::numeric_limits<coppice::detail::short_float<Fraction>> : public numeric_limits<float> {
  using number = coppice::detail::short_float<Fraction>;
  static constexpr int unit = 1 << Fraction;  // of the exponent's field

 public:
  static constexpr bool is_iec559 = Fraction == 10;
  static constexpr int digits = Fraction + 1;
  static constexpr int digits10 = is_iec559 ? 3 : 2;
  static constexpr int max_digits10 = digits10 + 2;
  static constexpr int max_exponent = 1 << (14 - Fraction);
  static constexpr int min_exponent = 3 - max_exponent;
  static constexpr int max_exponent10 = is_iec559 ? 4 : 38;
  static constexpr int min_exponent10 = is_iec559 ? -4 : -37;

  static constexpr number min() { return number::from_bits(unit); }
  static constexpr number max() { return number::from_bits(0x7fff - unit); }
  static constexpr number lowest() { return number::from_bits(0xffff - unit); }
  static constexpr number epsilon() { return 1.0 / unit; }
  static constexpr number round_error() { return 0.5; }
  static constexpr number denorm_min() { return number::from_bits(1); }
  static constexpr number infinity() { return number::from_bits(0x8000 - unit); }
  static constexpr number quiet_NaN() { return number::from_bits(0x8000 - unit / 2); }
  static constexpr number signaling_NaN() { return number::from_bits(0x8001 - unit); }
};
