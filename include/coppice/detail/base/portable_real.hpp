// Floating point that gives the same bits under every compiler and flag.
#pragma once

#include <cstdint>

namespace coppice::detail {

/// A double whose every operation is rounded by itself. The optimiser cannot see where a result
/// came from, so it can neither fuse nor reorder. Users must stay clear of infinities, NaNs and
/// denormals, which flags and processor modes treat differently.
class real {
 public:
  constexpr real() = default;
  [[gnu::always_inline]] constexpr real(double value) : value_(value) {}

  constexpr double value() const { return value_; }
  constexpr std::int64_t truncated() const { return static_cast<std::int64_t>(value_); }

  [[gnu::always_inline]] friend real operator+(real a, real b) { return hide(a.value_ + b.value_); }
  [[gnu::always_inline]] friend real operator-(real a, real b) { return hide(a.value_ - b.value_); }
  [[gnu::always_inline]] friend real operator*(real a, real b) { return hide(a.value_ * b.value_); }

  // A divisor that is known, or is seen twice, would become a multiplication by its reciprocal.
  friend real operator/(real a, real b) {
    const volatile double divisor = b.value_;
    return hide(a.value_ / divisor);
  }

  [[gnu::always_inline]] real& operator+=(real other) { return *this = *this + other; }
  [[gnu::always_inline]] real& operator-=(real other) { return *this = *this - other; }
  [[gnu::always_inline]] real& operator*=(real other) { return *this = *this * other; }

  [[gnu::always_inline]] friend bool operator==(real a, real b) { return a.value_ == b.value_; }
  [[gnu::always_inline]] friend bool operator<(real a, real b) { return a.value_ < b.value_; }
  [[gnu::always_inline]] friend bool operator>(real a, real b) { return a.value_ > b.value_; }
  [[gnu::always_inline]] friend bool operator<=(real a, real b) { return a.value_ <= b.value_; }
  [[gnu::always_inline]] friend bool operator>=(real a, real b) { return a.value_ >= b.value_; }

  [[gnu::always_inline]] friend real lesser(real a, real b) { return b < a ? b : a; }
  [[gnu::always_inline]] friend real greater(real a, real b) { return a < b ? b : a; }

  /// This number to the power 2^`times`.
  real squared(int times) const {
    real result = *this;
    for (int i = 0; i < times; ++i) result *= result;
    return result;
  }

 private:
  [[gnu::always_inline]] static double hide(double value) {
#if defined(__x86_64__) && defined(__SSE2_MATH__)
    __asm__("" : "+x"(value));
    return value;
#elif defined(__aarch64__)
    __asm__("" : "+w"(value));
    return value;
#else
    const volatile double stored = value;
    return stored;
#endif
  }

  double value_ = 0;
};

}  // namespace coppice::detail
