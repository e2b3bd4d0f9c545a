#pragma once

#include <coppice/segmenters/concept.hpp>
#include <coppice/segmenters/detail/elements.hpp>
#include <coppice/units.hpp>

#include <cstdint>

namespace coppice::segmenters {

/// The cheapest of all even splits, and the largest among equals. For M elements those are the
/// distinct values of ceil(M / k), of which there are about 2 sqrt(M).
struct exhaustive {
  std::uint64_t operator()(std::uint64_t bytes, std::uint64_t element_size,
                           segment_cost cost) const {
    const std::uint64_t elements = detail::elements_in(bytes, element_size);
    std::uint64_t best = elements;
    duration least = cost(best * element_size);
    for (std::uint64_t m = elements; m > 1;) {
      const std::uint64_t next_count = detail::ceil_div(elements, m - 1);
      m = detail::ceil_div(elements, next_count);
      if (const duration time = cost(m * element_size); time < least) {
        best = m;
        least = time;
      }
    }
    return best * element_size;
  }
};

}  // namespace coppice::segmenters
