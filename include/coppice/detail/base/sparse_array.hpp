#pragma once

#include <cstddef>
#include <vector>

namespace coppice::detail {

/// An array of which few items may be used. The rest cost four bytes each, and no time to visit.
template <class T>
class sparse_array {
 public:
  explicit sparse_array(std::size_t size) : slots_(size, -1) {}

  /// Using a new item may move the others.
  T& operator[](int key) {
    if (slots_[key] >= 0) return values_[slots_[key]];
    slots_[key] = static_cast<int>(values_.size());
    keys_.push_back(key);
    return values_.emplace_back();
  }

  T at(int key) const { return slots_[key] < 0 ? T{} : values_[slots_[key]]; }

  /// Of the items that were used, in that order.
  const std::vector<int>& keys() const { return keys_; }
  const std::vector<T>& values() const { return values_; }
  std::vector<T>& values() { return values_; }

 private:
  std::vector<int> slots_;
  std::vector<int> keys_;
  std::vector<T> values_;
};

}  // namespace coppice::detail
