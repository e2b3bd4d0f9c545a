// Turns a typed operator into a function over bytes.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/operators.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <functional>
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
};

enum class arithmetic { none, add, multiply, bit_and, bit_or, bit_xor, least, greatest, logical };

template <class Operator, template <class> class Standard, class T>
inline constexpr bool is_standard =
    std::is_same_v<Operator, Standard<void>> || std::is_same_v<Operator, Standard<T>>;

template <class T, class Operator>
consteval arithmetic arithmetic_of() {
  using enum arithmetic;
  if (!std::is_arithmetic_v<T>) return none;
  if (is_standard<Operator, std::plus, T>) return add;
  if (is_standard<Operator, std::multiplies, T>) return multiply;
  if (is_standard<Operator, std::bit_and, T>) return bit_and;
  if (is_standard<Operator, std::bit_or, T>) return bit_or;
  if (is_standard<Operator, std::bit_xor, T>) return bit_xor;
  if (is_standard<Operator, std::logical_and, T>) return logical;
  if (is_standard<Operator, std::logical_or, T>) return logical;
  if (std::is_same_v<Operator, minimum>) return least;
  return std::is_same_v<Operator, maximum> ? greatest : none;
}

/// Vector types are spelt out because -O2 does not vectorise loops whose arrays may alias.
template <class T, arithmetic What, std::size_t Width>
[[gnu::always_inline]] inline void combine_lanes(const std::byte* left, const std::byte* right,
                                                 std::byte* out) {
  using lanes [[gnu::vector_size(Width)]] = T;
  lanes a;
  lanes b;
  std::memcpy(&a, left, Width);
  std::memcpy(&b, right, Width);
  if constexpr (What == arithmetic::add) a += b;
  if constexpr (What == arithmetic::multiply) a *= b;
  if constexpr (What == arithmetic::bit_and) a &= b;
  if constexpr (What == arithmetic::bit_or) a |= b;
  if constexpr (What == arithmetic::bit_xor) a ^= b;
  if constexpr (What == arithmetic::least) a = b < a ? b : a;
  if constexpr (What == arithmetic::greatest) a = a < b ? b : a;
  std::memcpy(out, &a, Width);
}

template <class T, arithmetic What, std::size_t Width>
[[gnu::always_inline]] inline void combine_vectors(const std::byte* left, const std::byte* right,
                                                   std::byte* out, std::size_t bytes) {
  // An operand is often in another core's cache, and the processor's prefetcher stops at each page.
  constexpr std::size_t ahead = 2048;
  constexpr std::size_t line = 64;
  std::size_t at = 0;
  for (; at + ahead + line <= bytes; at += line) {
    __builtin_prefetch(left + at + ahead);
    __builtin_prefetch(right + at + ahead);
    __builtin_prefetch(out + at + ahead, 1);
#pragma GCC unroll 4
    for (std::size_t part = 0; part < line; part += Width) {
      combine_lanes<T, What, Width>(left + at + part, right + at + part, out + at + part);
    }
  }
  for (; at + Width <= bytes; at += Width) {
    combine_lanes<T, What, Width>(left + at, right + at, out + at);
  }
  for (; at < bytes; at += sizeof(T)) {
    combine_lanes<T, What, sizeof(T)>(left + at, right + at, out + at);
  }
}

template <class T, arithmetic What>
struct vector_kernels {
  static void baseline(void* /*state*/, const std::byte* left, const std::byte* right,
                       std::byte* out, std::size_t bytes) {
    combine_vectors<T, What, 16>(left, right, out, bytes);
  }

#if defined(__x86_64__)
  [[gnu::target("avx2")]] static void avx2(void* /*state*/, const std::byte* left,
                                           const std::byte* right, std::byte* out,
                                           std::size_t bytes) {
    combine_vectors<T, What, 32>(left, right, out, bytes);
  }

  [[gnu::target("avx512f,avx512bw")]] static void avx512(void* /*state*/, const std::byte* left,
                                                         const std::byte* right, std::byte* out,
                                                         std::size_t bytes) {
    combine_vectors<T, What, 64>(left, right, out, bytes);
  }

  static kernel* best() {
    if (__builtin_cpu_supports("avx512bw")) return avx512;
    return __builtin_cpu_supports("avx2") ? avx2 : baseline;
  }
#else
  static kernel* best() { return baseline; }
#endif
};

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

template <class Operator>
inline constexpr bool is_marked_commutative = false;
template <class Operator>
inline constexpr bool is_marked_commutative<commutative<Operator>> = true;

/// The result refers to `op`.
template <class T, class Operator>
reducer reducer_of(Operator& op) {
  constexpr arithmetic what = arithmetic_of<T, Operator>();
  constexpr bool standard = what != arithmetic::none;
  constexpr bool exact = standard && std::is_integral_v<T>;
  if constexpr (standard && what != arithmetic::logical && sizeof(T) <= 8 &&
                !std::is_same_v<T, bool>) {
    // Sums and products of integers wrap around, which only unsigned ones may.
    constexpr bool wraps = exact && what != arithmetic::least && what != arithmetic::greatest;
    using chosen = std::conditional_t<wraps, std::make_unsigned<T>, std::type_identity<T>>;
    using lane = typename chosen::type;  // NOLINT(*-type-traits): only an integer has an unsigned
    return {vector_kernels<lane, what>::best(), nullptr, operand_order::any, exact};
  } else {
    const bool selects = std::is_same_v<Operator, minimum_with_location> ||
                         std::is_same_v<Operator, maximum_with_location>;
    const bool free = standard || selects || is_marked_commutative<Operator>;
    return {element_kernel<T, Operator>, std::addressof(op),
            free ? operand_order::any : operand_order::ranks, exact || selects};
  }
}

}  // namespace coppice::detail
