#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace coppice::detail::packer {

/// A vector whose allocating members are compiled once, and not at each of hundreds of uses. The
/// packer is part of every user's build.
template <class T>
class list : private std::vector<T> {
  using base = std::vector<T>;

 public:
  list() = default;
  [[gnu::noinline]] explicit list(std::size_t count, const T& value = {}) : base(count, value) {}
  [[gnu::noinline]] list(const list& other) : base(other) {}
  list(list&&) noexcept = default;
  [[gnu::noinline]] list& operator=(list other) noexcept {
    swap(other);
    return *this;
  }
  [[gnu::noinline]] ~list() = default;

  using base::back;
  using base::begin;
  using base::clear;
  using base::data;
  using base::empty;
  using base::end;
  using base::pop_back;
  using base::size;
  using base::operator[];

  [[gnu::noinline]] void push_back(T value) { base::push_back(std::move(value)); }
  void swap(list& other) noexcept { base::swap(other); }

  friend bool operator==(const list&, const list&) = default;
};

}  // namespace coppice::detail::packer
