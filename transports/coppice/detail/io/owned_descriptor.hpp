#pragma once

#include <coppice/detail/io/fork_guard.hpp>

#include <concepts>
#include <utility>

namespace coppice::detail {

/// A file descriptor that is closed with it, and that a forked child does not keep; or -1.
class owned_descriptor {
 public:
  owned_descriptor() = default;
  explicit owned_descriptor(int number) : owned_descriptor([number] { return number; }) {}

  /// For sockets: no fork can come between the call of `make` and the ownership.
  template <std::invocable Make>
  explicit owned_descriptor(Make make) : number_(fork_guard::of_process().open(make)) {}

  owned_descriptor(owned_descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}

  owned_descriptor& operator=(owned_descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }

  ~owned_descriptor() {
    if (number_ >= 0) fork_guard::of_process().close(number_);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

}  // namespace coppice::detail
