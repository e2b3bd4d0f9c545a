// Round trips between ranks, with as few turns of pinging as noise allows.
#pragma once

#include <coppice/detail/survey/instruments.hpp>

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Round trips up to this are never told apart.
inline constexpr std::int64_t same_place_ns = 400'000;
/// From this round trip on, two hosts are not on one local network.
inline constexpr std::int64_t wide_area_ns = 2'000'000;
/// From this one on, they are in two places whatever the other round trips are.
inline constexpr std::int64_t always_apart_ns = 5'000'000;

struct round_trip {
  std::int64_t least = 0;
  std::int64_t noise = 0;  // by how much that may be too long
};

class round_trips {
 public:
  explicit round_trips(instruments& tools) : tools_(tools) {}

  /// A turn lasts several of its longest round trips, so a far pair is pinged in only one.
  std::vector<round_trip> of(std::span<const flow> pairs) {
    std::vector<flow> due;
    for (const flow& pair : pairs) {
      if (known_[ends_of(pair)].least < always_apart_ns) due.push_back(pair);
    }
    ping(due, 5);
    std::erase_if(due, [&](const flow& pair) { return is_sure(known_[ends_of(pair)]); });
    ping(due, 24);
    std::vector<round_trip> all;
    all.reserve(pairs.size());
    for (const flow& pair : pairs) all.push_back(known_[ends_of(pair)]);
    return all;
  }

 private:
  static std::pair<int, int> ends_of(const flow& pair) { return std::minmax(pair.from, pair.to); }

  static bool is_sure(const round_trip& read) {
    return read.least <= same_place_ns ||
           (read.least >= always_apart_ns && 3 * read.noise <= read.least);
  }

  void ping(std::span<const flow> pairs, int samples) {
    if (pairs.empty()) return;
    const numbers readings = tools_.ping(pairs, samples);
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      round_trip& kept = known_[ends_of(pairs[i])];
      kept = {kept.least > 0 ? std::min(kept.least, readings[2 * i]) : readings[2 * i],
              readings[2 * i + 1]};
    }
  }

  instruments& tools_;
  std::map<std::pair<int, int>, round_trip> known_;
};

}  // namespace coppice::detail
