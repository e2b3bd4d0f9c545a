// Times and rates are integers, so that every rank reaches the same plan whatever its compiler.
#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <limits>

namespace coppice {

using duration = std::chrono::nanoseconds;

/// Longer than anything real (36 years), yet a few of them add up without overflow.
inline constexpr duration forever{std::int64_t{1} << 60};

/// A payload rate. The default is no limit, and zero is no way through.
struct rate {
  std::uint64_t bits_per_second = std::numeric_limits<std::uint64_t>::max();

  constexpr bool limited() const { return *this != rate{}; }
  friend constexpr auto operator<=>(rate, rate) = default;
};

namespace detail {

__extension__ using wide = unsigned __int128;

constexpr std::uint64_t ceil_div(std::uint64_t a, std::uint64_t b) {
  return a / b + (a % b != 0 ? 1 : 0);
}

/// a * b / c, rounded down, and saturating instead of overflowing.
constexpr std::uint64_t mul_div(std::uint64_t a, std::uint64_t b, std::uint64_t c) {
  constexpr std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
  const wide result = wide{a} * b / c;
  return result > most ? most : static_cast<std::uint64_t>(result);
}

constexpr duration saturate(wide nanoseconds) {
  if (nanoseconds >= static_cast<wide>(forever.count())) return forever;
  return duration{static_cast<std::int64_t>(nanoseconds)};
}

/// Sums and multiples of non-negative times that stop at `forever`.
constexpr duration add(duration a, duration b) { return a + b < forever ? a + b : forever; }
constexpr duration times(std::uint64_t count, duration each) {
  return saturate(wide{count} * static_cast<std::uint64_t>(each.count()));
}

constexpr double seconds(duration time) { return static_cast<double>(time.count()) / 1e9; }

/// How many bytes pass in `time`.
constexpr std::uint64_t bytes_in(duration time, rate speed) {
  return mul_div(static_cast<std::uint64_t>(time.count()), speed.bits_per_second, 8'000'000'000);
}

}  // namespace detail

/// How long `bytes` take at `speed`, to the nearest nanosecond.
constexpr duration transfer_time(std::uint64_t bytes, rate speed) {
  if (!speed.limited()) return duration{0};
  if (speed.bits_per_second == 0) return forever;
  const detail::wide bit_nanoseconds = detail::wide{bytes} * 8'000'000'000U;
  return detail::saturate((bit_nanoseconds + speed.bits_per_second / 2) / speed.bits_per_second);
}

}  // namespace coppice
