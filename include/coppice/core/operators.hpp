#pragma once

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

struct minimum {
  template <class T>
  constexpr T operator()(const T& a, const T& b) const {
    return b < a ? b : a;
  }
};

struct maximum {
  template <class T>
  constexpr T operator()(const T& a, const T& b) const {
    return a < b ? b : a;
  }
};

}  // namespace coppice
