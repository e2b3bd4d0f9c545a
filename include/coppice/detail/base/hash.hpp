#pragma once

#include <cstdint>
#include <string_view>

namespace coppice::detail {

/// Folds `value` into a running hash. It detects accidents, not attacks.
///
/// The hash is spread before the value is added, so no two pairs of numbers below 2^31 collide. The
/// rest is the output function of SplitMix64, by Steele, Lea and Flood.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  std::uint64_t bits = (hash + 1) * 0x9e37'79b9'7f4a'7c15U + value;
  bits = (bits ^ (bits >> 30U)) * 0xbf58'476d'1ce4'e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d0'49bb'1331'11ebU;
  return bits ^ (bits >> 31U);
}

constexpr std::uint64_t hash_of(std::string_view text, std::uint64_t hash = 0) {
  for (const char c : text) hash = mix(hash, static_cast<unsigned char>(c));
  return hash;
}

}  // namespace coppice::detail
