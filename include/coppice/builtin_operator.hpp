// The library's own reductions, for programs that know their types only at run time.
#pragma once

#include <coppice/detail/base/kernels.hpp>
#include <coppice/half.hpp>

#include <complex>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>

namespace coppice {

// g++ takes a scoped enumerator to shadow the type of its name.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
enum class element_type : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};
#pragma GCC diagnostic pop

enum class reduction_kind : std::uint8_t {
  sum,
  product,
  minimum,
  maximum,
  average,
  bit_and,
  bit_or,
  bit_xor,
  logical_and,
  logical_or,
};

namespace detail {

/// Gives `visitor` a std::type_identity of the type. It returns `{}` for one that is unknown.
template <class Visitor>
auto visit_type(element_type type, Visitor visitor) {
  using std::type_identity;
  // clang-format off
  switch (type) {
    case element_type::boolean: return visitor(type_identity<bool>());
    case element_type::int8: return visitor(type_identity<std::int8_t>());
    case element_type::int16: return visitor(type_identity<std::int16_t>());
    case element_type::int32: return visitor(type_identity<std::int32_t>());
    case element_type::int64: return visitor(type_identity<std::int64_t>());
    case element_type::uint8: return visitor(type_identity<std::uint8_t>());
    case element_type::uint16: return visitor(type_identity<std::uint16_t>());
    case element_type::uint32: return visitor(type_identity<std::uint32_t>());
    case element_type::uint64: return visitor(type_identity<std::uint64_t>());
    case element_type::float16: return visitor(type_identity<float16>());
    case element_type::bfloat16: return visitor(type_identity<bfloat16>());
    case element_type::float32: return visitor(type_identity<float>());
    case element_type::float64: return visitor(type_identity<double>());
    case element_type::complex64: return visitor(type_identity<std::complex<float>>());
    case element_type::complex128: return visitor(type_identity<std::complex<double>>());
    default: return decltype(visitor(type_identity<bool>())){};
  }
  // clang-format on
}

template <class T, class Operator, bool Defined = true>
reducer stateless_reducer() {
  if constexpr (Defined) {
    static Operator op;
    return reducer_of<T>(op);
  } else {
    return {};
  }
}

template <class T>
reducer reducer_for(reduction_kind kind) {
  constexpr bool integral = std::is_integral_v<T>;
  constexpr bool number = !std::is_same_v<T, bool>;
  constexpr bool ordered = std::totally_ordered<T>;
  using enum reduction_kind;
  // clang-format off
  switch (kind) {
    case sum: return stateless_reducer<T, std::plus<>, number>();
    case product: return stateless_reducer<T, std::multiplies<>, number>();
    case minimum: return stateless_reducer<T, coppice::minimum, ordered>();
    case maximum: return stateless_reducer<T, coppice::maximum, ordered>();
    case average: return stateless_reducer<T, coppice::average, has_average<T>>();
    case bit_and: return stateless_reducer<T, std::bit_and<>, integral>();
    case bit_or: return stateless_reducer<T, std::bit_or<>, integral>();
    case bit_xor: return stateless_reducer<T, std::bit_xor<>, integral>();
    case logical_and: return stateless_reducer<T, std::logical_and<>, integral>();
    case logical_or: return stateless_reducer<T, std::logical_or<>, integral>();
    default: return {};
  }
  // clang-format on
}

}  // namespace detail

/// In bytes. It is 0 for a value that names no type.
inline std::size_t size_of(element_type type) {
  return detail::visit_type(type, []<class T>(std::type_identity<T>) { return sizeof(T); });
}

/// The same reduction as the typed call makes. The buffers are of `std::byte`, and counts are in
/// elements. A call whose operator is not defined for its type is an errc::invalid_argument.
class builtin_operator : public detail::erased_operator {
 public:
  builtin_operator(element_type type, reduction_kind kind)
      : erased_operator{size_of(type),
                        detail::visit_type(type, [&]<class T>(std::type_identity<T>) {
                          return detail::reducer_for<T>(kind);
                        })} {}

  bool is_defined() const { return reduction.apply != nullptr; }
};

}  // namespace coppice
