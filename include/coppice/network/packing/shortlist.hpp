// The few packings, of those found, that are worth choosing between.
#pragma once

#include <coppice/network/packing/problem.hpp>

#include <utility>
#include <vector>

namespace coppice::detail::packer {

inline int slice_count(const packing& each) {
  int count = 0;
  for (const auto& slices : each.slices) count += static_cast<int>(slices.size());
  return count;
}

/// Whether `b` has nothing to offer over `a`. Half a percent of rate is nothing.
inline bool covers(const packing& a, const packing& b) {
  return real(a.rate) * 1.005 >= b.rate && a.delay <= b.delay && slice_count(a) <= slice_count(b);
}

/// At most five, by rising rate; at equal rates, the one with fewer slices comes later.
[[gnu::noinline]] inline std::vector<packing> shortlist(std::vector<packing> found) {
  const int count = static_cast<int>(found.size());
  reals merit(count);
  for (int i = 0; i < count; ++i)
    merit[i] = found[i].rate * (1 - real(1e-9) * slice_count(found[i]));
  ints kept;
  for (const int i : descending(merit)) {
    if (std::any_of(kept.begin(), kept.end(), [&](int k) { return covers(found[k], found[i]); })) {
      continue;
    }
    std::erase_if(kept, [&](int k) { return covers(found[i], found[k]); });
    kept.push_back(i);
  }
  while (kept.size() > 5) {  // the one that gains least over the next goes, but not the ends
    std::size_t least = 1;
    const auto gain = [&](std::size_t i) { return merit[kept[i]] / merit[kept[i + 1]]; };
    for (std::size_t i = 2; i + 1 < kept.size(); ++i) least = gain(i) < gain(least) ? i : least;
    kept.erase(kept.begin() + least);
  }
  std::vector<packing> result;
  for (auto i = kept.size(); i-- > 0;) result.push_back(std::move(found[kept[i]]));
  return result;
}

}  // namespace coppice::detail::packer
