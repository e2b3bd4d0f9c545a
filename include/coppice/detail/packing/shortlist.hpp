// The few packings, of those found, that are worth choosing between.
#pragma once

#include <coppice/detail/packing/problem.hpp>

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
  const ints order = descending(merit);
  ints kept;
  for (int i = 0; i < count; ++i) {
    const packing& each = found[order[i]];
    bool needless = false;
    for (const int better : kept) needless = needless || covers(found[better], each);
    for (int j = i + 1; j < count; ++j) {
      needless = needless || (covers(found[order[j]], each) && !covers(each, found[order[j]]));
    }
    if (!needless) kept.push_back(order[i]);
  }
  while (kept.size() > 5) {  // the one that gains least over the next goes, but not the ends
    std::size_t least = 1;
    const auto gain = [&](std::size_t i) { return merit[kept[i]] / merit[kept[i + 1]]; };
    for (std::size_t i = 2; i + 1 < kept.size(); ++i) least = gain(i) < gain(least) ? i : least;
    for (std::size_t i = least; i + 1 < kept.size(); ++i) kept[i] = kept[i + 1];
    kept.pop_back();
  }
  std::vector<packing> result(kept.size());
  for (std::size_t i = 0; i < kept.size(); ++i)
    result[kept.size() - 1 - i] = std::move(found[kept[i]]);
  return result;
}

}  // namespace coppice::detail::packer
