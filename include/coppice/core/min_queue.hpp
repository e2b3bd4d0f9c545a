// The one heap and the one sort of the planners. Ties go to the lowest id.
#pragma once

#include <coppice/core/list.hpp>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace coppice::detail {

class min_queue {
 public:
  struct entry {
    std::int64_t key = 0;
    int id = 0;
  };

  bool empty() const { return heap_.empty(); }

  void push(std::int64_t key, int id) {
    heap_.push_back({key, id});
    std::push_heap(heap_.begin(), heap_.end(), later{});
  }

  entry pop() {
    std::pop_heap(heap_.begin(), heap_.end(), later{});
    const entry least = heap_.back();
    heap_.pop_back();
    return least;
  }

 private:
  struct later {
    bool operator()(const entry& a, const entry& b) const {
      return a.key != b.key ? a.key > b.key : a.id > b.id;
    }
  };

  list<entry> heap_;
};

/// The indices of `keys`, by increasing key.
inline std::vector<int> ascending(std::span<const std::int64_t> keys) {
  std::vector<int> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  if (std::is_sorted(keys.begin(), keys.end())) return order;  // as the hosts of a place mostly are
  min_queue queue;
  for (const int index : order) queue.push(keys[index], index);
  for (int& index : order) index = queue.pop().id;
  return order;
}

}  // namespace coppice::detail
