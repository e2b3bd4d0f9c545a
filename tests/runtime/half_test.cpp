// Half floats, and the kernels that fold several operands, at every width that this processor has.
#include <coppice/detail/base/kernels.hpp>
#include <coppice/half.hpp>

#include <doctest/doctest.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <random>
#include <vector>

using namespace coppice;

namespace {

template <class Kernels>
auto every_width() {
  std::vector all{&Kernels::baseline, Kernels::best()};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) all.push_back(Kernels::avx2);
#endif
  return all;
}

template <class T>
std::byte* bytes_at(std::vector<T>& values) {
  return reinterpret_cast<std::byte*>(values.data());
}

template <class T>
bool have_same_bits(std::vector<T>& a, std::vector<T>& b) {
  return std::memcmp(bytes_at(a), bytes_at(b), a.size() * sizeof(T)) == 0;
}

template <class T>
T as_stored(double value) {
  return std::isnan(value) ? std::numeric_limits<T>::quiet_NaN() : T(value);
}

/// And a few again, so that the last block is short.
template <class T>
std::vector<T> every_value() {
  std::vector<T> all(65536 + 7);
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = T::from_bits(static_cast<std::uint16_t>(i));
  return all;
}

template <class T, class Operator>
void check_pairs(std::vector<T> right) {
  std::vector<T> left = every_value<T>();
  std::vector<T> expected(left.size());
  for (std::size_t i = 0; i < left.size(); ++i)
    expected[i] = as_stored<T>(Operator{}(double{left[i]}, double{right[i]}));
  using kernels = detail::folding_kernels<T, detail::standard_operator_of<Operator>()>;
  for (detail::kernel* kernel : every_width<kernels>()) {
    std::vector<T> result = left;
    kernel(nullptr, bytes_at(result), bytes_at(right), bytes_at(result), 2 * result.size());
    CHECK(have_same_bits(result, expected));
  }
}

/// Every width must give the same bits.
template <class T>
std::vector<T> weighted_mean_of(std::vector<std::vector<T>> values) {
  std::vector<detail::term> terms;
  terms.reserve(values.size());
  for (std::vector<T>& each : values)
    terms.push_back({bytes_at(each), static_cast<std::uint32_t>(2 * terms.size() + 3)});
  std::vector<std::vector<T>> results;
  using kernels = detail::for_each_width<detail::weighted_mean<T>, detail::fold_kernel>;
  for (detail::fold_kernel* kernel : every_width<kernels>()) {
    std::vector<T>& out = results.emplace_back(values.front().size());
    kernel(terms, bytes_at(out), out.size() * sizeof(T));
    CHECK((sizeof(T) > 8 || have_same_bits(out, results.front())));
  }
  return results.front();
}

}  // namespace

static_assert(float16(65519.9).bits() == 0x7bff && float16(65520).bits() == 0x7c00);
static_assert(float16(2049) == 2048 && float16(2051) == 2052 && float16(2049.000001) == 2050);
static_assert(float16(0x1p-25).bits() == 0 && float16(0x1.1p-25) == 0x1p-24F);
static_assert(float16(-0.0).bits() == 0x8000 && float16(1e300).bits() == 0x7c00);
static_assert(bfloat16(257) == 256 && bfloat16(259) == 260 && bfloat16(0x1p-133).bits() == 1);
static_assert(std::numeric_limits<float16>::max() == 65504 && std::is_trivial_v<bfloat16>);

TEST_CASE_TEMPLATE("sums and products of half floats are correctly rounded", T, float16, bfloat16) {
  std::vector<T> others = every_value<T>();
  std::mt19937 random(1);
  for (const int spread : {1, 2048, 65536}) {
    for (std::size_t i = 0; i < others.size(); ++i) {
      const std::size_t near = i + random() % spread + random() % 2 * 0x8000;
      others[i] = T::from_bits(static_cast<std::uint16_t>(near));
    }
    check_pairs<T, std::plus<>>(others);
    check_pairs<T, std::multiplies<>>(others);
  }
}

TEST_CASE_TEMPLATE("half floats are widened and narrowed without loss", T, float16, bfloat16) {
  using detail::conversion_kernel;
  std::vector<T> all = every_value<T>();
  std::vector<T> halves(all.size());
  std::vector<float> floats(all.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    halves[i] = as_stored<T>(all[i]);
    floats[i] = halves[i];
  }
  for (conversion_kernel* widen :
       every_width<detail::for_each_width<detail::conversion<T, float>, conversion_kernel>>()) {
    std::vector<float> result(all.size());
    widen(bytes_at(all), bytes_at(result), all.size());
    CHECK(have_same_bits(result, floats));
  }
  for (conversion_kernel* narrow :
       every_width<detail::for_each_width<detail::conversion<float, T>, conversion_kernel>>()) {
    std::vector<T> result(all.size());
    narrow(bytes_at(floats), bytes_at(result), all.size());
    CHECK(have_same_bits(result, halves));
  }
}

TEST_CASE_TEMPLATE("a weighted mean neither overflows nor vanishes", T, float16, bfloat16, float,
                   double, long double) {
  using limits = std::numeric_limits<T>;
  const T most = limits::max();
  const T least = limits::denorm_min();
  const T top = std::ldexp(1.0L, limits::max_exponent - 1);
  const T infinity = limits::infinity();
  // The weights are 3 and 5.
  const std::vector<T> mean =
      weighted_mean_of<T>({{most, least, least, top, 1, infinity, infinity},
                           {most, least, T(9 * least), T(-top), 9, 1, T(-infinity)}});
  CHECK((mean[0] == most && mean[1] == least && mean[2] == 6 * least));
  CHECK((mean[3] == -top / 4 && mean[4] == 6 && mean[5] == infinity && detail::is_nan(mean[6])));

  std::mt19937 random(1);
  std::vector values(3, std::vector<T>(333));
  for (std::vector<T>& each : values) {
    for (T& value : each) value = static_cast<T>(static_cast<double>(random()) / 0x1p32);
  }
  const std::vector<T> of_three = weighted_mean_of(values);
  long double worst = 0;
  for (std::size_t i = 0; i < of_three.size(); ++i) {
    const long double exact =
        (3.0L * values[0][i] + 5.0L * values[1][i] + 7.0L * values[2][i]) / 15;
    worst = std::max(worst, std::abs(of_three[i] / exact - 1));
  }
  CHECK(worst <= 2 * limits::epsilon());
}

#ifdef __FLT16_MANT_DIG__
TEST_CASE("the compiler's float16 is reduced as the library's") {
  std::plus<> plus;
  minimum least;
  CHECK((detail::reducer_of<detail::half>(plus).apply == detail::reducer_of<float16>(plus).apply));
  CHECK(
      (detail::reducer_of<detail::half>(least).apply == detail::reducer_of<float16>(least).apply));
  CHECK(detail::reducer_of<detail::half>(plus).id == detail::reducer_of<float16>(plus).id);
  CHECK(detail::reducer_of<bfloat16>(plus).id != detail::reducer_of<float16>(plus).id);
}
#endif
