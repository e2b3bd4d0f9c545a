#pragma once

#include <unistd.h>

namespace coppice::detail {

/// A file descriptor that is closed with it, or -1.
class owned_descriptor {
 public:
  explicit owned_descriptor(int number = -1) : number_(number) {}
  owned_descriptor(owned_descriptor&& other) noexcept : number_(other.number_) {
    other.number_ = -1;
  }

  owned_descriptor& operator=(owned_descriptor other) noexcept {
    const int old = number_;
    number_ = other.number_;
    other.number_ = old;
    return *this;
  }

  ~owned_descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

}  // namespace coppice::detail
