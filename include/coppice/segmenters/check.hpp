#pragma once

#include <coppice/error.hpp>
#include <coppice/segmenters/concept.hpp>
#include <coppice/segmenters/detail/elements.hpp>
#include <coppice/units.hpp>

#include <cstdint>
#include <string>
#include <string_view>

namespace coppice {
namespace detail {

/// One message and cost function on which a segmenter's laws are tried.
struct segmenter_trial {
  std::uint64_t bytes;
  std::uint64_t element_size;
  std::uint64_t overhead;  // per segment, in the time of a byte
  std::uint64_t hops;

  template <segmenter Segmenter>
  void run(const Segmenter& choose) const {
    const auto cost = [this](std::uint64_t segment) {
      if (!whole_elements(segment) || !within_message(segment)) {
        broken("legal questions", concat({"it asked for the cost of ", segment}));
      }
      return saturate(wide{ceil_div(bytes, segment)} * overhead + wide{hops} * segment);
    };
    const std::uint64_t chosen = choose(bytes, element_size, cost);
    if (!whole_elements(chosen)) broken("whole elements", concat({"it chose ", chosen}));
    if (!within_message(chosen)) broken("within the message", concat({"it chose ", chosen}));
    if (const std::uint64_t again = choose(bytes, element_size, cost); again != chosen) {
      broken("deterministic", concat({"it chose ", chosen, " and then ", again}));
    }
  }

  bool whole_elements(std::uint64_t segment) const {
    return segment != 0 && segment % element_size == 0;
  }
  bool within_message(std::uint64_t segment) const {
    return segment / element_size <= elements_in(bytes, element_size);
  }

  [[noreturn]] void broken(std::string_view law, std::string_view how) const {
    fail(errc::invalid_argument, {"the segmenter breaks the law '", law, "' on a message of ",
                                  bytes, " bytes in elements of ", element_size, ": ", how});
  }
};

}  // namespace detail

/// Tries the laws of `segmenter` on about a hundred cases, of up to 8 GiB. Throws
/// `errc::invalid_argument`, naming the first law that is broken and the case.
template <segmenter Segmenter>
void check_segmenter(const Segmenter& choose) {
  for (const std::uint64_t element_size : {1, 8, 12, 131'072}) {
    for (const std::uint64_t elements : {0, 1, 2, 3, 7, 100, 4'096, 65'537}) {
      const std::uint64_t bytes = elements * element_size;
      // Costs that favour one segment, a few, and as many as can be.
      detail::segmenter_trial{bytes, element_size, 1'000, 0}.run(choose);
      detail::segmenter_trial{bytes, element_size, 1'000, 3}.run(choose);
      detail::segmenter_trial{bytes, element_size, 0, 3}.run(choose);
    }
  }
}

}  // namespace coppice
