// Turns a typed operator into a function over bytes.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/detail/base/float_order.hpp>
#include <coppice/detail/base/folds.hpp>
#include <coppice/detail/base/instruction_sets.hpp>
#include <coppice/detail/base/reduction_id.hpp>
#include <coppice/operators.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <type_traits>

namespace coppice::detail {

/// `out` may be `left` or `right`, and overlaps them in no other way.
using kernel = void(void* state, const std::byte* left, const std::byte* right, std::byte* out,
                    std::size_t bytes);

struct reducer {
  kernel* apply = nullptr;
  void* state = nullptr;
  operand_order order = operand_order::any;
  bool exact = true;  // every grouping gives the same bits
  reduction_id id{};
  const fold_kernels* folds = nullptr;  // of an average, or a sum or product of half floats
};

/// A reduction of buffers of bytes. Its state, if any, outlives every call.
struct erased_operator {
  std::size_t element_size = 0;
  reducer reduction{};
};

/// IEEE 754's minimum or maximum of each lane, in integers: see float_order.hpp. NaNs are merged
/// bit by bit, so that no grouping changes the result.
template <class T, bool Least, std::size_t Width>
[[gnu::always_inline]] inline void select_floats(const std::byte* left, const std::byte* right,
                                                 std::byte* out) {
  using layout = float_layout<T>;
  using lane = std::make_signed_t<typename layout::bits>;
  using lanes [[gnu::vector_size(Width)]] = lane;
  constexpr auto magnitude = static_cast<lane>(layout::sign - 1);
  lanes a;
  lanes b;
  std::memcpy(&a, left, Width);
  std::memcpy(&b, right, Width);
  // Comparisons only choose: g++ goes lane by lane if their results are combined under AVX-512.
  const lanes low = a < b ? a : b;
  const lanes high = a < b ? b : a;
  // Two negative numbers order backwards.
  const lanes least = (a & b) < 0 ? high : low;
  const lanes number = Least ? least : a ^ b ^ least;
  const lanes nans = ((a & magnitude) > static_cast<lane>(layout::infinity) ? a : lanes{}) |
                     ((b & magnitude) > static_cast<lane>(layout::infinity) ? b : lanes{});
  const lanes result = nans != 0 ? nans | static_cast<lane>(layout::quiet) : number;
  std::memcpy(out, &result, Width);
}

/// Vector types are spelt out because -O2 does not vectorise loops whose arrays may alias.
template <class T, standard_operator What, std::size_t Width>
[[gnu::always_inline]] inline void combine_lanes(const std::byte* left, const std::byte* right,
                                                 std::byte* out) {
  constexpr bool least = What == standard_operator::minimum;
  constexpr bool greatest = What == standard_operator::maximum;
  if constexpr (ieee_float<T> && (least || greatest)) {
    select_floats<T, least, Width>(left, right, out);
  } else {
    using lanes [[gnu::vector_size(Width)]] = T;
    lanes a;
    lanes b;
    std::memcpy(&a, left, Width);
    std::memcpy(&b, right, Width);
    if constexpr (What == standard_operator::plus) a += b;
    if constexpr (What == standard_operator::multiplies) a *= b;
    if constexpr (What == standard_operator::bit_and) a &= b;
    if constexpr (What == standard_operator::bit_or) a |= b;
    if constexpr (What == standard_operator::bit_xor) a ^= b;
    if constexpr (least) a = b < a ? b : a;
    if constexpr (greatest) a = a < b ? b : a;
    std::memcpy(out, &a, Width);
  }
}

template <class T, standard_operator What, std::size_t Width>
[[gnu::always_inline]] inline void combine_vectors(const std::byte* left, const std::byte* right,
                                                   std::byte* out, std::size_t bytes) {
  constexpr std::size_t ahead = prefetch_distance;
  constexpr std::size_t line = 64;
  std::size_t at = 0;
  for (; at + ahead + line <= bytes; at += line) {
    __builtin_prefetch(left + at + ahead);
    __builtin_prefetch(right + at + ahead);
    __builtin_prefetch(out + at + ahead, 1);
    unrolled<line, Width>([&](std::size_t in) __attribute__((always_inline)) {
      combine_lanes<T, What, Width>(left + at + in, right + at + in, out + at + in);
    });
  }
  for (; at + Width <= bytes; at += Width) {
    combine_lanes<T, What, Width>(left + at, right + at, out + at);
  }
  for (; at < bytes; at += sizeof(T)) {
    combine_lanes<T, What, sizeof(T)>(left + at, right + at, out + at);
  }
}

template <class T, standard_operator What>
struct pairwise {
  template <std::size_t Width>
  [[gnu::always_inline]] static void run(void* /*state*/, const std::byte* left,
                                         const std::byte* right, std::byte* out,
                                         std::size_t bytes) {
    combine_vectors<T, What, Width>(left, right, out, bytes);
  }
};

template <class T, standard_operator What>
using vector_kernels = for_each_width<pairwise<T, What>, kernel>;

template <class T, standard_operator What>
using folding_kernels = for_each_width<fold_of_two<fold_of<T, What>>, kernel>;

template <class T, class Operator>
void element_kernel(void* state, const std::byte* left, const std::byte* right, std::byte* out,
                    std::size_t bytes) {
  const auto load = [](const std::byte* from) {
    std::array<std::byte, sizeof(T)> raw;
    std::memcpy(raw.data(), from, sizeof(T));
    return std::bit_cast<T>(raw);
  };
  for (std::size_t at = 0; at < bytes; at += sizeof(T)) {
    const T a = load(left + at);
    const T b = load(right + at);
    const auto result = static_cast<T>((*static_cast<Operator*>(state))(a, b));
    std::memcpy(out + at, std::addressof(result), sizeof(T));
  }
}

/// Whether a standard operator works in `T` itself, as std::plus<double> on floats does not.
template <class T, class Operator>
inline constexpr bool works_in = true;
template <class T, template <class> class Standard, class Own>
inline constexpr bool works_in<T, Standard<Own>> = std::is_void_v<Own> || std::is_same_v<Own, T>;

/// The type whose kernels serve for `T`. A complex number is averaged part by part.
template <class T>
struct real_of : std::type_identity<T> {};
template <half_float T>
struct real_of<T> : std::type_identity<short_float<fraction_bits<T>>> {};
template <class T>
  requires requires(T z) { z.real(), z.imag(); } &&
           (sizeof(T) == 2 * sizeof(typename T::value_type))
struct real_of<T> : real_of<typename T::value_type> {};

template <class T>
concept has_average =
    std::is_floating_point_v<typename real_of<T>::type> || half_float<typename real_of<T>::type>;

/// The result refers to `op`.
template <class T, class Operator>
reducer reducer_of(Operator& op) {
  constexpr reduction_id id = reduction_id::of<T, Operator>();
  constexpr bool locates = id.op == standard_operator::minimum_with_location ||
                           id.op == standard_operator::maximum_with_location;
  constexpr bool selects =
      id.op == standard_operator::minimum || id.op == standard_operator::maximum;
  constexpr bool standard = id.op != standard_operator::none &&
                            (std::is_arithmetic_v<T> || half_float<T>) &&
                            works_in<T, typename unwrapped<Operator>::type>;
  constexpr bool integral = standard && std::is_integral_v<T>;
  constexpr bool accumulates = standard && half_float<T> && id.op <= standard_operator::multiplies;
  using component = typename real_of<T>::type;
  if constexpr (id.op == standard_operator::average || accumulates) {
    return {folding_kernels<component, id.op>::best(),
            nullptr,
            operand_order::any,
            false,
            id,
            &best_folds<component, id.op>()};
  } else if constexpr (standard && id.op <= standard_operator::maximum && sizeof(T) <= 8 &&
                       !std::is_same_v<T, bool>) {
    // Sums and products of integers wrap around, which only unsigned ones may.
    using chosen = std::conditional_t<integral && !selects, std::make_unsigned<T>, real_of<T>>;
    using lane = typename chosen::type;  // NOLINT(*-type-traits): only an integer has an unsigned
    return {vector_kernels<lane, id.op>::best(), nullptr, operand_order::any, integral || selects,
            id};
  } else {
    const bool free = standard || locates || is_instance<Operator, commutative>;
    return {element_kernel<T, Operator>, std::addressof(op),
            free ? operand_order::any : operand_order::ranks, integral || locates, id};
  }
}

}  // namespace coppice::detail
