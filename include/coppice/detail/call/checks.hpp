// Says in one line why a call's arguments cannot compile. Constraints would list every overload.
#pragma once

#include <coppice/buffers.hpp>
#include <coppice/detail/base/kernels.hpp>
#include <coppice/detail/base/reduction_id.hpp>
#include <coppice/layout.hpp>
#include <coppice/options.hpp>
#include <coppice/raw_operator.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <ranges>
#include <span>
#include <system_error>
#include <type_traits>

namespace coppice::detail {

/// Whether the buffers are out of use by the time that the function returns.
enum class call_form : std::uint8_t { blocking, lasting };

template <class Buffer>
concept lasting = std::is_lvalue_reference_v<Buffer> || std::ranges::borrowed_range<Buffer>;

template <class Buffer>
concept pointer_like = std::is_pointer_v<std::remove_cvref_t<Buffer>>;

// Each check reports the first thing that is wrong, and returns whether nothing is.

template <call_form Form, class In>
consteval bool check_input() {
  if constexpr (pointer_like<In>) {
    static_assert(!pointer_like<In>,
                  "coppice: a pointer is no buffer; pass std::span(pointer, count)");
    return false;
  } else if constexpr (!input_buffer<In>) {
    static_assert(input_buffer<In>,
                  "coppice: a buffer is a contiguous range, or one value, of a trivially copyable "
                  "type that is no pointer or view");
    return false;
  } else {
    constexpr bool lives = Form == call_form::blocking || lasting<In>;
    static_assert(lives, "coppice: a temporary buffer would be gone while the call runs");
    return lives;
  }
}

template <class Out>
consteval bool check_output() {
  if constexpr (!check_input<call_form::blocking, Out>()) {
    return false;
  } else {
    static_assert(lasting<Out>, "coppice: the output is a temporary, so the result would be lost");
    static_assert(!lasting<Out> || output_buffer<Out>, "coppice: the output is const");
    return output_buffer<Out>;
  }
}

template <call_form Form, class In, class Out>
consteval bool check_buffers() {
  if constexpr (!check_output<Out>()) {  // NOLINT(bugprone-branch-clone): one error is enough
    return false;
  } else if constexpr (!check_input<Form, In>()) {
    return false;
  } else {
    static_assert(output_buffer_for<Out, In>,
                  "coppice: the input and the output have different element types");
    return output_buffer_for<Out, In>;
  }
}

/// Whether some value of `From` is none of `To`.
template <class From, class To>
consteval bool narrows() {
  if constexpr (std::is_arithmetic_v<From> && std::is_arithmetic_v<To>) {
    return std::numeric_limits<To>::digits < std::numeric_limits<From>::digits ||
           (std::is_signed_v<From> && !std::is_signed_v<To>) ||
           (std::is_floating_point_v<From> && !std::is_floating_point_v<To>);
  } else {
    return ieee_float<From> && std::is_integral_v<To>;
  }
}

template <class T, class Result, class Left, class Right>
consteval bool signature_narrows(const std::function<Result(Left, Right)>* /*signature*/) {
  using Given = std::remove_cvref_t<Result>;
  const bool result_is_cut = !std::is_same_v<Given, bool> && narrows<T, Given>() &&
                             (std::is_floating_point_v<T> || sizeof(Given) < sizeof(T));
  return result_is_cut || narrows<T, std::remove_cvref_t<Left>>() ||
         narrows<T, std::remove_cvref_t<Right>>();
}

/// Sums, products and bits of integers come out the same, signed or not.
template <class T, class Operator>
inline constexpr bool only_wraps = false;
template <std::integral T, template <class> class Standard, std::integral Own>
inline constexpr bool only_wraps<T, Standard<Own>> =
    sizeof(Own) >= sizeof(T) && !std::is_same_v<Own, bool> &&
    standard_operator_of<Standard<Own>>() != standard_operator::none;

/// Only an operator with one signature can be seen to. A generic one takes the element as it is.
template <class T, class Given>
consteval bool operator_narrows() {
  using Operator = typename unwrapped<Given>::type;
  constexpr bool harmless = std::is_same_v<Operator, std::logical_and<bool>> ||
                            std::is_same_v<Operator, std::logical_or<bool>> ||
                            only_wraps<T, Operator>;
  if constexpr (!harmless && requires(Operator op, decltype(std::function{op})* signature) {
                  signature_narrows<T>(static_cast<decltype(signature)>(nullptr));
                }) {
    using signature = decltype(std::function{std::declval<Operator>()});
    return signature_narrows<T>(static_cast<signature*>(nullptr));
  } else {
    return false;
  }
}

template <class Operator>
inline constexpr bool is_raw = false;
template <class Combine>
inline constexpr bool is_raw<raw_operator<Combine>> = true;

template <call_form Form, class In, class Out, class Operator>
consteval bool check_reduction() {
  if constexpr (!check_buffers<Form, In, Out>()) {
    return false;
  } else if constexpr (is_raw<Operator> || std::derived_from<Operator, erased_operator>) {
    constexpr bool bytes = std::same_as<element_t<In>, std::byte>;
    static_assert(bytes, "coppice: a raw_operator or builtin_operator needs buffers of std::byte");
    return bytes;
  } else if constexpr (std::same_as<Operator, average>) {
    static_assert(has_average<element_t<In>>, "coppice: an average is of floating-point numbers");
    return has_average<element_t<In>>;
  } else if constexpr (!operator_for<Operator, In>) {
    static_assert(operator_for<Operator, In>,
                  "coppice: the operator is missing, or does not take two elements and give one");
    return false;
  } else {
    constexpr bool keeps_values = !operator_narrows<element_t<In>, Operator>();
    static_assert(keeps_values,
                  "coppice: the operator would narrow the elements; give it their type, or write "
                  "std::plus{} and the like");
    return keeps_values;
  }
}

/// Tells the operator of `allreduce(in, out, op)` from what follows `allreduce(data, op)`.
template <class Operator>
concept no_trailer = !std::same_as<Operator, options> && !std::same_as<Operator, std::error_code>;

/// A span of counts or of ranks, which explains a range of another type.
template <class T>
struct list_of : std::span<const T> {
  using std::span<const T>::span;

  list_of(std::span<const T> values) : std::span<const T>(values) {}

  template <std::ranges::range Other>
    requires(!std::convertible_to<Other, std::span<const T>>)
  list_of(Other&& /*other*/) {  // NOLINT(bugprone-forwarding-reference-overload)
    constexpr bool fits = std::convertible_to<Other, std::span<const T>>;
    static_assert(fits || std::same_as<T, int>,
                  "coppice: counts are a contiguous range of std::uint64_t");
    static_assert(fits || !std::same_as<T, int>, "coppice: ranks are a contiguous range of int");
  }
};

/// Counts alone, or a layout.
struct count_list : list_of<std::uint64_t> {
  using list_of::list_of;

  count_list(layout given) : list_of(given.counts), displacements(given.displacements) {}
  count_list(root_layout given)
      : list_of(given.counts), displacements(given.displacements), at_root(true) {}

  std::span<const std::uint64_t> displacements{};
  bool at_root = false;
};

using rank_list = list_of<int>;

}  // namespace coppice::detail
