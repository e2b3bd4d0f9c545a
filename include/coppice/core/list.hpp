#pragma once

#include <cstddef>
#include <initializer_list>
#include <new>
#include <type_traits>

namespace coppice::detail {

/// The part of std::vector that the library's internals use. Each std::vector<T> instantiates about
/// ninety functions in every user's file, and there are dozens of internal types. Public types keep
/// std::vector.
template <class T>
class list {
 public:
  using value_type = T;

  list() = default;
  explicit list(std::size_t count) { resize(count); }
  list(std::size_t count, const T& value) { assign(count, value); }
  list(std::initializer_list<T> values) { append(values.begin(), values.size()); }
  list(const list& other) { append(other.data_, other.size_); }
  list(list&& other) noexcept { swap(other); }

  list& operator=(list other) noexcept {
    swap(other);
    return *this;
  }

  [[gnu::noinline]] ~list() {
    clear();
    ::operator delete(static_cast<void*>(data_));
  }

  void swap(list& other) noexcept {
    T* const data = data_;
    const std::size_t size = size_;
    const std::size_t capacity = capacity_;
    data_ = other.data_;
    size_ = other.size_;
    capacity_ = other.capacity_;
    other.data_ = data;
    other.size_ = size;
    other.capacity_ = capacity;
  }

  [[gnu::always_inline]] std::size_t size() const { return size_; }
  [[gnu::always_inline]] std::size_t capacity() const { return capacity_; }
  [[gnu::always_inline]] bool empty() const { return size_ == 0; }
  [[gnu::always_inline]] T* data() { return data_; }
  [[gnu::always_inline]] T* begin() { return data_; }
  [[gnu::always_inline]] T* end() { return data_ + size_; }
  [[gnu::always_inline]] T& front() { return data_[0]; }
  [[gnu::always_inline]] T& back() { return data_[size_ - 1]; }
  [[gnu::always_inline]] T& operator[](std::size_t index) { return data_[index]; }
  [[gnu::always_inline]] const T* data() const { return data_; }
  [[gnu::always_inline]] const T* begin() const { return data_; }
  [[gnu::always_inline]] const T* end() const { return data_ + size_; }
  [[gnu::always_inline]] const T& front() const { return data_[0]; }
  [[gnu::always_inline]] const T& back() const { return data_[size_ - 1]; }
  [[gnu::always_inline]] const T& operator[](std::size_t index) const { return data_[index]; }

  /// By value, so that it may be one of the list's own.
  [[gnu::noinline]] T& push_back(T value) {
    if (size_ == capacity_) reserve(size_ + 1);
    return *new (static_cast<void*>(data_ + size_++)) T(static_cast<T&&>(value));
  }

  T& emplace_back() { return push_back(T{}); }

  /// The values must not be the list's own.
  [[gnu::noinline]] void append(const T* values, std::size_t count) {
    reserve(size_ + count);
    for (std::size_t i = 0; i < count; ++i, ++size_) new (static_cast<void*>(end())) T(values[i]);
  }

  [[gnu::noinline]] void assign(std::size_t count, T value) {
    clear();
    for (reserve(count); size_ < count; ++size_) new (static_cast<void*>(end())) T(value);
  }

  [[gnu::noinline]] void resize(std::size_t count) {
    while (size_ > count) pop_back();
    for (reserve(count); size_ < count; ++size_) new (static_cast<void*>(end())) T();
  }

  void pop_back() { data_[--size_].~T(); }

  void clear() {
    if constexpr (std::is_trivially_destructible_v<T>) size_ = 0;
    while (size_ > 0) pop_back();
  }

  /// Keeps the order of the rest.
  template <class Unwanted>
  void remove_if(Unwanted unwanted) {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < size_; ++i) {
      if (unwanted(data_[i])) continue;
      if (kept != i) data_[kept] = static_cast<T&&>(data_[i]);
      ++kept;
    }
    while (size_ > kept) pop_back();
  }

  void remove_first(std::size_t count) {
    remove_if([&](const T& item) { return &item < data_ + count; });
  }

  [[gnu::noinline]] void reserve(std::size_t count) {
    static_assert(std::is_nothrow_move_constructible_v<T> &&
                  alignof(T) <= alignof(std::max_align_t));
    if (count <= capacity_) return;
    list larger;
    larger.capacity_ = count > 2 * capacity_ ? count : 2 * capacity_;
    constexpr std::size_t each =
        sizeof(T);  // NOLINT(bugprone-sizeof-expression): T may be a pointer
    if (larger.capacity_ > ~std::size_t{0} / each) throw std::bad_array_new_length();
    larger.data_ = static_cast<T*>(::operator new(larger.capacity_ * each));
    for (; larger.size_ < size_; ++larger.size_) {
      new (static_cast<void*>(larger.end())) T(static_cast<T&&>(data_[larger.size_]));
    }
    swap(larger);
  }

  friend bool operator==(const list& a, const list& b) {
    std::size_t same = 0;
    while (same < a.size_ && same < b.size_ && a[same] == b[same]) ++same;
    return same == a.size_ && same == b.size_;
  }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace coppice::detail
