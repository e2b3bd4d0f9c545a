#include <coppice/connect.hpp>

#include <doctest/doctest.h>

#include <array>
#include <cstring>
#include <limits>
#include <list>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "../support/random_network.hpp"

using namespace coppice;

namespace {

struct point {
  double x, y;
};

using ints = std::vector<int>;
using c_array = int[4];  // NOLINT(modernize-avoid-c-arrays): users have them

// tests/test_misuse.py has what the compiler says of the others.
static_assert(output_buffer<ints&> && output_buffer<std::span<int>> && output_buffer<point&>);
static_assert(output_buffer<c_array&> && output_buffer<std::string&> &&
              output_buffer<std::array<point, 2>&>);
static_assert(!output_buffer<const ints&> && !output_buffer<std::span<const int>>);
static_assert(!output_buffer<ints> && !output_buffer<int>, "a temporary would lose the result");
static_assert(!input_buffer<int*&> && !input_buffer<std::vector<int*>&>);
static_assert(!input_buffer<std::vector<std::string_view>&> &&
              !input_buffer<std::vector<std::string>&>);
static_assert(!input_buffer<std::list<int>&> && !input_buffer<std::vector<bool>&>);
static_assert(output_buffer_for<ints&, int> && output_buffer_for<std::span<int>, const ints&>);
static_assert(!output_buffer_for<ints&, float> &&
              !output_buffer_for<ints&, std::vector<unsigned>&>);

using detail::operator_narrows;
static_assert(operator_narrows<float, std::plus<int>>() &&
              operator_narrows<double, std::multiplies<float>>());
static_assert(operator_narrows<long, int (*)(int, int)>() &&
              operator_narrows<int, commutative<std::plus<short>>>());  // NOLINT(*-transparent-*)
static_assert(operator_narrows<float, std::function<int(float, float)>>() &&
              operator_narrows<long, std::plus<double>>());
static_assert(!operator_narrows<int, std::plus<double>>() &&
              !operator_narrows<char, std::plus<int>>() &&
              !operator_narrows<int, std::bit_or<unsigned>>());
static_assert(!operator_narrows<int, std::logical_or<bool>>() &&
              !operator_narrows<float, maximum>());

/// Every width that this processor has gives what a plain loop does, at any length and alignment.
template <class T, class Operator>
void check_kernels() {
  constexpr detail::standard_operator what = detail::standard_operator_of<Operator>();
  Operator op;
  std::vector<detail::kernel*> kernels{detail::reducer_of<T>(op).apply,
                                       detail::vector_kernels<T, what>::baseline};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) kernels.push_back(detail::vector_kernels<T, what>::avx2);
#endif
  support::dice roll(sizeof(T));
  for (const std::size_t count : {0, 1, 7, 64, 131, 2500}) {
    std::vector<T> left(count + 1);
    std::vector<T> right(count + 1);
    for (T& value : left) value = static_cast<T>(roll.between(-11, 11));
    for (T& value : right) value = static_cast<T>(roll.between(-11, 11));
    std::vector<T> expected = left;
    for (std::size_t i = 1; i <= count; ++i) expected[i] = static_cast<T>(op(left[i], right[i]));
    for (detail::kernel* kernel : kernels) {
      std::vector<T> result = left;
      auto* const in_place = reinterpret_cast<std::byte*>(result.data() + 1);
      kernel(nullptr, in_place, reinterpret_cast<const std::byte*>(right.data() + 1), in_place,
             count * sizeof(T));
      CHECK(result == expected);
    }
  }
}

}  // namespace

TEST_CASE("vector kernels agree with plain loops") {
  check_kernels<float, std::plus<>>();
  check_kernels<double, std::multiplies<double>>();
  check_kernels<double, minimum>();
  check_kernels<std::int8_t, maximum>();
  check_kernels<std::uint16_t, std::bit_xor<>>();
  check_kernels<std::int32_t, std::plus<>>();
  check_kernels<std::int64_t, std::multiplies<>>();
  check_kernels<std::uint64_t, std::bit_and<>>();
  check_kernels<std::uint8_t, std::bit_or<>>();
}

TEST_CASE("only standard operators on numbers, and marked ones, may leave rank order") {
  std::plus<> plus;
  auto lambda = [](int a, int b) { return a + b; };
  commutative marked(lambda);
  std::minus<> minus;
  CHECK(detail::reducer_of<double>(plus).order == operand_order::any);
  CHECK(detail::reducer_of<long double>(plus).order == operand_order::any);
  CHECK(detail::reducer_of<int>(marked).order == operand_order::any);
  CHECK(detail::reducer_of<int>(lambda).order == operand_order::ranks);
  CHECK(detail::reducer_of<int>(minus).order == operand_order::ranks);
}
