// What ranks compare of a reduction: its operator, if that is a standard one, and the type of the
// numbers in its elements. Types with the same representation, such as long and long long, are one.
#pragma once

#include <coppice/detail/base/float_order.hpp>
#include <coppice/error.hpp>
#include <coppice/operators.hpp>

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>

namespace coppice::detail {

enum class standard_operator : std::uint8_t {
  none,
  plus,
  multiplies,
  bit_and,
  bit_or,
  bit_xor,
  minimum,
  maximum,
  logical_and,
  logical_or,
  minimum_with_location,
  maximum_with_location,
  average,
};

/// The operator inside a `commutative`, or the one given.
template <class Operator>
struct unwrapped : std::type_identity<Operator> {};
template <class Operator>
struct unwrapped<commutative<Operator>> : unwrapped<Operator> {};

template <class Operator, template <class> class Standard>
inline constexpr bool is_instance = false;
template <class T, template <class> class Standard>
inline constexpr bool is_instance<Standard<T>, Standard> = true;

template <class Given>
consteval standard_operator standard_operator_of() {
  using Operator = typename unwrapped<Given>::type;
  constexpr std::array matches{false,
                               is_instance<Operator, std::plus>,
                               is_instance<Operator, std::multiplies>,
                               is_instance<Operator, std::bit_and>,
                               is_instance<Operator, std::bit_or>,
                               is_instance<Operator, std::bit_xor>,
                               std::is_same_v<Operator, minimum>,
                               std::is_same_v<Operator, maximum>,
                               is_instance<Operator, std::logical_and>,
                               is_instance<Operator, std::logical_or>,
                               std::is_same_v<Operator, minimum_with_location>,
                               std::is_same_v<Operator, maximum_with_location>,
                               std::is_same_v<Operator, average>};
  for (std::size_t at = 0; at < matches.size(); ++at) {
    if (matches[at]) return static_cast<standard_operator>(at);
  }
  return standard_operator::none;
}

template <class T>
inline constexpr bool is_located = false;
template <class T, class Location>
inline constexpr bool is_located<located<T, Location>> = true;

struct reduction_id {
  enum family : std::uint8_t { unknown, signed_integer, unsigned_integer, boolean, real, brain };

  standard_operator op = standard_operator::none;
  std::uint8_t number = 0;    // its family times 32, plus its size
  std::uint8_t location = 0;  // the same, of a `located`

  friend bool operator==(const reduction_id&, const reduction_id&) = default;

  constexpr std::uint32_t bits() const {
    return static_cast<std::uint32_t>(op) << 16U | std::uint32_t{number} << 8U | location;
  }

  template <class T, class Operator>
  static consteval reduction_id of() {
    constexpr standard_operator op = standard_operator_of<Operator>();
    if constexpr (is_located<T>) {
      return {op, code_of<decltype(T::value)>(), code_of<decltype(T::location)>()};
    }
    return {op, code_of<T>()};
  }

  /// Such as "plus on float32".
  std::string describe() const {
    constexpr std::array names{"an operator of its own",
                               "plus",
                               "multiplies",
                               "bit_and",
                               "bit_or",
                               "bit_xor",
                               "minimum",
                               "maximum",
                               "logical_and",
                               "logical_or",
                               "minimum_with_location",
                               "maximum_with_location",
                               "average"};
    return concat({names[static_cast<std::size_t>(op) % names.size()], name_of(" on ", number),
                   name_of(" at ", location)});
  }

 private:
  template <class T>
  static consteval std::uint8_t code_of() {
    const auto sized = [](family kind) { return static_cast<std::uint8_t>(32 * kind + sizeof(T)); };
    if constexpr (std::is_enum_v<T>) {
      return code_of<std::underlying_type_t<T>>();
    } else if constexpr (std::is_same_v<T, bool>) {
      return sized(boolean);
    } else if constexpr (std::is_integral_v<T>) {
      return sized(std::is_signed_v<T> ? signed_integer : unsigned_integer);
    } else if constexpr (std::is_floating_point_v<T> || ieee_float<T>) {
      return sized(fraction_bits<T> == 7 ? brain : real);
    } else if constexpr (requires { requires sizeof(typename T::value_type) < sizeof(T); }) {
      return code_of<std::remove_cv_t<typename T::value_type>>();  // a complex number, or an array
    } else {
      return 0;
    }
  }

  static std::string name_of(const char* preposition, std::uint8_t code) {
    constexpr std::array names{"", "int", "uint", "bool", "float", "bfloat"};
    if (code == 0) return {};
    return concat({preposition, names[code / 32U % names.size()], code % 32 * 8});
  }
};

}  // namespace coppice::detail
