// Orders that all ranks must find alike, whatever their standard library: ties go to the lowest id.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <queue>
#include <span>
#include <vector>

namespace coppice::detail {

class min_queue {
 public:
  struct entry {
    std::int64_t key = 0;
    int id = 0;  // not negative
  };

  bool empty() const { return heap_.empty(); }
  void push(std::int64_t key, int id) { heap_.push(packed{key} * (packed{1} << 64U) + id); }

  entry pop() {
    const packed least = heap_.top();
    heap_.pop();
    return {static_cast<std::int64_t>(least >> 64U), static_cast<int>(least)};
  }

 private:
  __extension__ using packed = __int128;  // which compares without a branch

  std::priority_queue<packed, std::vector<packed>, std::greater<>> heap_;
};

/// The indices of `keys`, by increasing key.
inline std::vector<int> ascending(std::span<const std::int64_t> keys) {
  std::vector<int> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  if (std::is_sorted(keys.begin(), keys.end())) return order;  // as the hosts of a place mostly are
  std::sort(order.begin(), order.end(),
            [&](int a, int b) { return keys[a] != keys[b] ? keys[a] < keys[b] : a < b; });
  return order;
}

}  // namespace coppice::detail
