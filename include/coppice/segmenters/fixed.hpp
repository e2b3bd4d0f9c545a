#pragma once

#include <coppice/segmenters/concept.hpp>
#include <coppice/segmenters/detail/elements.hpp>

#include <algorithm>
#include <cstdint>

namespace coppice::segmenters {

/// As many whole elements as fit in `bytes`, and at least one.
struct fixed {
  std::uint64_t bytes = 65'536;

  std::uint64_t operator()(std::uint64_t message, std::uint64_t element_size,
                           segment_cost /*cost*/) const {
    const std::uint64_t elements = detail::elements_in(message, element_size);
    return std::clamp<std::uint64_t>(bytes / element_size, 1, elements) * element_size;
  }
};

}  // namespace coppice::segmenters
