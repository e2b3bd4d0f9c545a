// Orders that all ranks must find alike, whatever their standard library: ties go to the lowest id.
#pragma once

#include <algorithm>
#include <compare>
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
    int id = 0;

    friend auto operator<=>(const entry&, const entry&) = default;
  };

  bool empty() const { return heap_.empty(); }
  void push(std::int64_t key, int id) { heap_.push({key, id}); }

  entry pop() {
    const entry least = heap_.top();
    heap_.pop();
    return least;
  }

 private:
  std::priority_queue<entry, std::vector<entry>, std::greater<>> heap_;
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
