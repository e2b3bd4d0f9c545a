#pragma once

#include <coppice/collective.hpp>

#include <cstddef>
#include <span>

namespace coppice {

/// An operator on elements whose size is known only at run time. The buffers are then of
/// `std::byte`, and counts are in elements.
///
/// `combine(left, right, out)` is given three spans of equally many whole elements. `out` may be
/// `left` or `right`.
template <class Combine>
struct raw_operator {
  std::size_t element_size = 1;
  Combine combine;
  operand_order order = operand_order::ranks;  ///< `any` if it is commutative.
};

template <class Combine>
raw_operator(std::size_t, Combine) -> raw_operator<Combine>;
template <class Combine>
raw_operator(std::size_t, Combine, operand_order) -> raw_operator<Combine>;

}  // namespace coppice
