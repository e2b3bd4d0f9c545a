// What a call accepts as a buffer: a contiguous range, or a single value.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>

namespace coppice {
namespace detail {

template <class Buffer>
constexpr auto elements_of(Buffer&& buffer) {
  if constexpr (std::ranges::contiguous_range<Buffer> && std::ranges::sized_range<Buffer>) {
    return std::span(std::ranges::data(buffer), std::ranges::size(buffer));
  } else {
    return std::span(std::addressof(buffer), 1);
  }
}

template <class Buffer>
using qualified_element_t = typename decltype(elements_of(std::declval<Buffer>()))::element_type;

template <class Buffer>
using element_t = std::remove_cv_t<qualified_element_t<Buffer>>;

/// An address means nothing to another process, and a view is an address.
template <class T>
concept transferable =
    std::is_trivially_copyable_v<T> && !std::is_pointer_v<std::remove_all_extents_t<T>> &&
    !std::ranges::borrowed_range<T> && !std::ranges::view<T>;

}  // namespace detail

template <class Buffer>
concept input_buffer = detail::transferable<detail::element_t<Buffer>>;

/// Not const, and not a temporary that would take the result with it.
template <class Buffer>
concept output_buffer =
    input_buffer<Buffer> && !std::is_const_v<detail::qualified_element_t<Buffer>> &&
    (std::is_lvalue_reference_v<Buffer> || std::ranges::borrowed_range<Buffer>);

template <class Buffer, class Input>
concept output_buffer_for =
    output_buffer<Buffer> && std::same_as<detail::element_t<Buffer>, detail::element_t<Input>>;

template <class Operator, class Buffer>
concept operator_for =
    std::is_invocable_r_v<detail::element_t<Buffer>, Operator&, const detail::element_t<Buffer>&,
                          const detail::element_t<Buffer>&>;

}  // namespace coppice
