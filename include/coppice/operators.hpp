#pragma once

#include <coppice/detail/base/float_order.hpp>

#include <utility>

namespace coppice {

/// Promises that an operator's operands may be swapped, which frees a reduction from rank order:
/// `comm.allreduce(data, commutative(f))`.
template <class Operator>
class commutative {
 public:
  explicit commutative(Operator inner) : inner_(std::move(inner)) {}

  template <class T>
  auto operator()(const T& a, const T& b) -> decltype(std::declval<Operator&>()(a, b)) {
    return inner_(a, b);
  }

 private:
  Operator inner_;
};

/// As IEEE 754 defines it: a NaN spreads, and −0 is less than +0.
struct minimum {
  template <class T>
  constexpr T operator()(const T& a, const T& b) const {
    return detail::is_nan(a) || !(detail::is_nan(b) || detail::precedes(b, a)) ? a : b;
  }
};

/// Likewise.
struct maximum {
  template <class T>
  constexpr T operator()(const T& a, const T& b) const {
    return detail::is_nan(a) || !(detail::is_nan(b) || detail::precedes(a, b)) ? a : b;
  }
};

/// The sum divided by the number of ranks, of any floating-point type. It does not overflow.
struct average {};

/// A value and where it came from, such as a rank or an index.
template <class T, class Location = int>
struct located {
  T value{};
  Location location{};

  friend constexpr bool operator==(const located&, const located&) = default;
};

template <class T, class Location>
located(T, Location) -> located<T, Location>;

namespace detail {

/// Ties go to the lower location, and a NaN loses to any number, so the order is total.
template <class Located>
constexpr Located winner(const Located& a, const Located& b, bool a_wins, bool b_wins) {
  const bool a_is_nan = is_nan(a.value);
  if (a_is_nan != is_nan(b.value)) return a_is_nan ? b : a;
  if (!a_is_nan && a_wins != b_wins) return a_wins ? a : b;
  return b.location < a.location ? b : a;
}

}  // namespace detail

struct minimum_with_location {
  template <class T, class Location>
  constexpr located<T, Location> operator()(const located<T, Location>& a,
                                            const located<T, Location>& b) const {
    return detail::winner(a, b, a.value < b.value, b.value < a.value);
  }
};

struct maximum_with_location {
  template <class T, class Location>
  constexpr located<T, Location> operator()(const located<T, Location>& a,
                                            const located<T, Location>& b) const {
    return detail::winner(a, b, b.value < a.value, a.value < b.value);
  }
};

}  // namespace coppice
