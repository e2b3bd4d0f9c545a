#pragma once

#include <cstdint>

namespace coppice::detail {

/// Folds `value` into a running hash. It detects accidents, not attacks.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  const std::uint64_t product = (hash + value + 1) * 0x9e37'79b9'7f4a'7c15U;
  return (product ^ (product >> 29U)) * 0xbf58'476d'1ce4'e5b9U;
}

}  // namespace coppice::detail
