// Readings are mostly zeros and small numbers, and cross the slow links that they describe.
#pragma once

#include <coppice/detail/survey/instruments.hpp>

#include <cstddef>
#include <span>
#include <vector>

namespace coppice::detail {

/// For each value that is not zero: how many zeros precede it, and the value, in groups of 7 bits.
inline std::vector<std::byte> shorthand_of(const numbers& values) {
  std::vector<std::byte> text;
  const auto put = [&](std::uint64_t number) {
    for (; number >= 0x80; number >>= 7U) text.push_back(static_cast<std::byte>(number | 0x80U));
    text.push_back(static_cast<std::byte>(number));
  };
  std::uint64_t zeros = 0;
  for (const std::int64_t value : values) {
    if (value == 0) {
      ++zeros;
      continue;
    }
    put(zeros);
    put(value);
    zeros = 0;
  }
  return text;
}

/// Sums wrap around, so that two clocks' offsets cancel whatever they are.
inline void add_shorthand(std::span<const std::byte> text, numbers& sums) {
  std::size_t read = 0;
  const auto get = [&] {
    std::uint64_t number = 0;
    for (unsigned shift = 0; read < text.size() && shift < 64; shift += 7) {
      const auto group = static_cast<std::uint64_t>(text[read++]);
      number |= (group & 0x7fU) << shift;
      if (group < 0x80) break;
    }
    return number;
  };
  for (std::uint64_t at = get(); read < text.size() && at < sums.size(); at += 1 + get()) {
    sums[at] = static_cast<std::int64_t>(static_cast<std::uint64_t>(sums[at]) + get());
  }
}

}  // namespace coppice::detail
