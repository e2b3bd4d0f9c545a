#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace coppice::detail {

/// How one rank's buffers differ from those that plans are made for. All is in elements.
struct buffer_use {
  std::vector<std::uint64_t> input_starts{};  // of the blocks, unless they lie end to end
  std::vector<std::uint64_t> output_starts{};
  std::optional<std::uint64_t> output_in_input{};  // where it begins there
  bool widened = false;                            // they hold half floats, and the plan floats

  friend bool operator==(const buffer_use&, const buffer_use&) = default;
};

}  // namespace coppice::detail
