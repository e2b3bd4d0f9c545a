// IEEE 754's minimum and maximum, and averages. It is built with -ffast-math, so numbers are
// handled as bits.
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <coppice/detail/base/kernels.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

namespace {

using namespace coppice;

template <class T>
using bits_of = typename detail::float_layout<T>::bits;

/// −∞, −2, the smallest negative, −0, +0, the smallest positive, 2 and +∞, and then two NaNs.
template <class T>
std::array<bits_of<T>, 10> ladder() {
  using layout = detail::float_layout<T>;
  const bits_of<T> two = layout::of(T(2));
  std::array<bits_of<T>, 10> all{layout::infinity, two, 1, 0, 0, 1, two, layout::infinity};
  all[8] = all[9] = layout::infinity | layout::quiet;
  for (const int negative : {0, 1, 2, 3, 9}) all.at(negative) |= layout::sign;
  return all;
}

template <class T, class Operator>
void check_every_pair(bool least) {
  using layout = detail::float_layout<T>;
  const auto steps = ladder<T>();
  Operator op;
  const detail::reducer reduction = detail::reducer_of<T>(op);
  for (const std::size_t count : {1, 1031}) {
    for (std::size_t pair = 0; pair < 100; ++pair) {
      const std::size_t a = pair / 10;
      const std::size_t b = pair % 10;
      std::vector<bits_of<T>> left(count, steps.at(a));
      const std::vector<bits_of<T>> right(count, steps.at(b));
      auto* const out = reinterpret_cast<std::byte*>(left.data());
      reduction.apply(reduction.state, out, reinterpret_cast<const std::byte*>(right.data()), out,
                      count * sizeof(T));
      const auto is_right = [&](bits_of<T> got) {
        got &= layout::sign | (layout::sign - 1);
        if (std::max(a, b) >= 8) return (got & (layout::sign - 1)) > layout::infinity;
        return got == steps.at(least ? std::min(a, b) : std::max(a, b));
      };
      INFO(sizeof(T), " bytes, steps ", a, " and ", b);
      CHECK(std::all_of(left.begin(), left.end(), is_right));
    }
  }
}

template <class T>
void check_mean(T a, std::uint32_t a_ranks, T b, std::uint32_t b_ranks, T wanted) {
  using widths = detail::for_each_width<detail::weighted_mean<T>, detail::fold_kernel>;
  std::vector<detail::fold_kernel*> kernels{widths::baseline, widths::best()};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) kernels.push_back(widths::avx2);
#endif
  for (detail::fold_kernel* const fold : kernels) {
    const std::array<T, 2> in{a, b};
    const std::array<detail::term, 2> terms{
        {{std::as_bytes(std::span(in)).data(), a_ranks},
         {std::as_bytes(std::span(in)).data() + sizeof a, b_ranks}}};
    T got{};
    fold(terms, reinterpret_cast<std::byte*>(&got), sizeof got);
    CHECK((detail::float_layout<T>::of(got) == detail::float_layout<T>::of(wanted)));
  }
}

}  // namespace

TEST_CASE_TEMPLATE("an average is divided exactly, and does not overflow", T, float, double,
                   long double) {
  constexpr T most = std::numeric_limits<T>::max();
  check_mean<T>(1, 1, 3, 1, 2);
  check_mean<T>(10, 6, 3, 1, 9);
  check_mean<T>(most, 2, -most, 2, 0);
  check_mean<T>(most, 2, 0, 2, most / 2);
}

TEST_CASE_TEMPLATE("a NaN spreads, and -0 is less than +0", T, float16, bfloat16, float, double,
                   long double) {
  check_every_pair<T, minimum>(true);
  check_every_pair<T, maximum>(false);
}

TEST_CASE("a NaN loses its location to any number") {
  std::array<located<float>, 2> pair{{{0, 1}, {5, 2}}};
  const std::uint32_t nan = ladder<float>()[8];
  std::memcpy(&pair[0].value, &nan, sizeof nan);
  CHECK(minimum_with_location{}(pair[0], pair[1]).location == 2);
  CHECK(maximum_with_location{}(pair[1], pair[0]).location == 2);
}
