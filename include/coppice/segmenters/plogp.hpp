// Kielmann, Bal, Gorlatch, Verstoep and Hofman, Network Performance-aware Collective Communication
// for Clustered Wide Area Systems.
#pragma once

#include <coppice/segmenters/concept.hpp>
#include <coppice/segmenters/detail/elements.hpp>
#include <coppice/units.hpp>

#include <cstdint>

namespace coppice::segmenters {

/// Tries 1, 2, 4, ... segments, and from the best count k moves to the best of k +- 1 and k +- 5
/// until none improves.
///
/// That walk alone would take millions of steps on a terabyte. So halving strides close in first,
/// and the walk is bounded: no message takes as many as 400 evaluations.
struct plogp {
  std::uint64_t operator()(std::uint64_t bytes, std::uint64_t element_size,
                           segment_cost cost) const {
    constexpr int most_moves = 32;
    const std::uint64_t elements = detail::elements_in(bytes, element_size);
    const auto size_for = [&](std::uint64_t k) {
      return detail::ceil_div(elements, k) * element_size;
    };
    std::uint64_t best = 1;
    duration least = cost(size_for(best));
    const auto consider = [&](std::uint64_t k) {
      if (const duration time = cost(size_for(k)); time < least) {
        best = k;
        least = time;
      }
    };
    const auto consider_around = [&](std::uint64_t k, std::uint64_t stride) {
      if (stride < k) consider(k - stride);
      if (stride <= elements - k) consider(k + stride);
    };

    for (std::uint64_t k = 1; k <= elements / 2; k *= 2) consider(2 * k);
    for (std::uint64_t stride = best / 2; stride > 5; stride /= 2) consider_around(best, stride);
    for (int move = 0; move < most_moves; ++move) {
      const std::uint64_t k = best;
      consider_around(k, 1);
      consider_around(k, 5);
      if (best == k) break;
    }
    return size_for(best);
  }
};

}  // namespace coppice::segmenters
