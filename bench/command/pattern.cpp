#include "pattern.hpp"

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/base/quantities.hpp>
#include <coppice/error.hpp>
#include <coppice/half.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace coppice::command {
namespace {

/// Values repeat, which makes checking as quick as copying. A prime divides no segment size.
constexpr std::uint64_t period = 4099;

template <class T, class Operator>
detail::reducer standard_reducer() {
  static Operator op;
  return detail::reducer_of<T>(op);
}

template <class T>
constexpr element_type describe(std::string_view name) {
  return {name,
          sizeof(T),
          static_cast<double>(std::numeric_limits<T>::epsilon()),
          [](double value, std::byte* to) {
            using whole = std::conditional_t<std::is_integral_v<T>, std::int64_t, double>;
            const auto element = static_cast<T>(static_cast<whole>(value));
            std::memcpy(to, &element, sizeof element);
          },
          [](const std::byte* from) {
            T element;
            std::memcpy(&element, from, sizeof element);
            return static_cast<double>(element);
          },
          [](reduction op) {
            if constexpr (detail::has_average<T>) {
              if (op == reduction::avg) return standard_reducer<T, average>();
            }
            if (op == reduction::sum) return standard_reducer<T, std::plus<>>();
            if (op == reduction::prod) return standard_reducer<T, std::multiplies<>>();
            if (op == reduction::min) return standard_reducer<T, minimum>();
            return standard_reducer<T, maximum>();
          }};
}

constexpr std::array types{describe<std::uint8_t>("uint8"), describe<std::int32_t>("int32"),
                           describe<std::int64_t>("int64"), describe<float16>("float16"),
                           describe<bfloat16>("bfloat16"),  describe<float>("float"),
                           describe<double>("double")};

void tile(std::span<std::byte> bytes, const std::vector<std::byte>& with) {
  for (std::size_t at = 0; at < bytes.size(); at += with.size()) {
    std::memcpy(&bytes[at], with.data(), std::min(with.size(), bytes.size() - at));
  }
}

}  // namespace

const element_type& type_named(std::string_view name) {
  std::string known;
  for (const element_type& type : types) {
    if (type.name == name) return type;
    known += detail::concat({known.empty() ? "" : ", ", type.name});
  }
  detail::fail(errc::invalid_argument,
               {"unknown type ", detail::in_quotes(name), "; there are ", known});
}

reduction reduction_named(std::string_view name) {
  if (name == "sum") return reduction::sum;
  if (name == "prod") return reduction::prod;
  if (name == "min") return reduction::min;
  if (name == "max") return reduction::max;
  if (name == "avg") return reduction::avg;
  detail::fail(errc::invalid_argument, {"unknown operator ", detail::in_quotes(name),
                                        "; there are sum, prod, min, max, avg"});
}

/// Each rank decides some elements of a product, a minimum or a maximum, so none can go missing.
std::int64_t pattern::value(int rank, std::uint64_t index) const {
  const std::uint64_t common = detail::mix(detail::mix(1, round), index);
  const auto own = static_cast<std::int64_t>(detail::mix(common, rank) % 100);
  const bool decides = common % ranks == static_cast<std::uint64_t>(rank);
  switch (op) {
    case reduction::prod:
      if (decides) return 2 + own;
      return own % 2 == 0 ? 1 : -1;
    case reduction::min:
      return decides ? own : 100 + own;
    case reduction::max:
      return decides ? 100 + own : own;
    case reduction::sum:
      if (type->size == 2 && !decides) return 0;  // a half float holds no larger sum
      break;
    case reduction::avg:
      break;
  }
  return 1 + own;
}

double pattern::reduced(std::uint64_t index, int operands) const {
  std::int64_t result = value(0, index);
  for (int rank = 1; rank < operands; ++rank) {
    const std::int64_t next = value(rank, index);
    if (op == reduction::sum || op == reduction::avg) result += next;
    if (op == reduction::prod) result *= next;
    if (op == reduction::min) result = std::min(result, next);
    if (op == reduction::max) result = std::max(result, next);
  }
  return static_cast<double>(result) / (op == reduction::avg ? operands : 1);
}

/// Each of an average's steps may round, but weighs the errors before it by less than one.
bool pattern::is_right(const std::byte* found, const std::byte* expected) const {
  if (op != reduction::avg) return std::memcmp(found, expected, type->size) == 0;
  const double exact = type->load(expected);
  return std::abs(type->load(found) - exact) <= exact * std::min(ranks * type->epsilon, 0.25);
}

std::vector<std::byte> pattern::one_period(const region& part) const {
  std::vector<std::byte> bytes(std::min<std::uint64_t>(part.bytes.size(), period * type->size));
  for (std::size_t i = 0; i < bytes.size() / type->size; ++i) {
    const std::uint64_t index = (part.first + i) % period;
    const int operands = part.reduced_ranks > 0 ? part.reduced_ranks : ranks;
    type->store(part.origin == region::all_reduced ? reduced(index, operands)
                                                   : static_cast<double>(value(part.origin, index)),
                &bytes[i * type->size]);
  }
  return bytes;
}

void pattern::fill(const region& part) const { tile(part.bytes, one_period(part)); }

void pattern::spoil(const region& part) const {
  std::vector<std::byte> wrong = one_period(part);
  for (std::byte& each : wrong) each = ~each;
  tile(part.bytes, wrong);
}

std::uint64_t pattern::count_wrong(const region& part) const {
  const std::vector<std::byte> right = one_period(part);
  std::uint64_t wrong = 0;
  for (std::size_t at = 0; at < part.bytes.size(); at += right.size()) {
    const std::size_t length = std::min(right.size(), part.bytes.size() - at);
    if (std::memcmp(&part.bytes[at], right.data(), length) == 0) continue;
    for (std::size_t i = 0; i < length; i += type->size) {
      if (!is_right(&part.bytes[at + i], &right[i])) ++wrong;
    }
  }
  return wrong;
}

}  // namespace coppice::command
