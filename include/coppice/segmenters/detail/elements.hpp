#pragma once

#include <coppice/error.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <cstdint>
#include <limits>

namespace coppice::detail {

/// The most elements that a segment of this message can have: at least one, and a part counts.
inline std::uint64_t elements_in(std::uint64_t bytes, std::uint64_t element_size) {
  if (element_size == 0) fail(errc::invalid_argument, {"an element cannot have 0 bytes"});
  const std::uint64_t most = std::numeric_limits<std::uint64_t>::max() / element_size;
  return std::clamp<std::uint64_t>(ceil_div(bytes, element_size), 1, most);
}

}  // namespace coppice::detail
