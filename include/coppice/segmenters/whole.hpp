#pragma once

#include <coppice/segmenters/concept.hpp>
#include <coppice/segmenters/detail/elements.hpp>

#include <cstdint>

namespace coppice::segmenters {

/// The message is one segment.
struct whole {
  std::uint64_t operator()(std::uint64_t bytes, std::uint64_t element_size,
                           segment_cost /*cost*/) const {
    return detail::elements_in(bytes, element_size) * element_size;
  }
};

}  // namespace coppice::segmenters
