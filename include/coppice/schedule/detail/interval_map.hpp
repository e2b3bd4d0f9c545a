#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <utility>

namespace coppice::detail {

/// A value for every offset, stored as runs.
template <class Value>
class interval_map {
 public:
  interval_map() { runs_.emplace(0, Value{}); }

  /// Calls `visit(begin, end, value)` for runs that exactly cover the interval.
  template <class Visit>
  void for_each(std::uint64_t begin, std::uint64_t end, Visit visit) {
    const auto last = split(end);
    for (auto run = split(begin); run != last; ++run) {
      visit(run->first, std::next(run)->first, run->second);
    }
  }

  /// The value at an offset, and where its run ends.
  std::pair<Value, std::uint64_t> run_at(std::uint64_t at) const {
    const auto next = runs_.upper_bound(at);
    return {std::prev(next)->second, next == runs_.end() ? ~std::uint64_t{0} : next->first};
  }

  void assign(std::uint64_t begin, std::uint64_t end, Value value) {
    if (begin == end) return;
    const auto last = split(end);
    const auto first = split(begin);
    first->second = std::move(value);
    runs_.erase(std::next(first), last);
  }

 private:
  auto split(std::uint64_t at) {
    const auto next = runs_.upper_bound(at);
    const auto run = std::prev(next);
    return run->first == at ? run : runs_.emplace_hint(next, at, run->second);
  }

  std::map<std::uint64_t, Value> runs_;
};

}  // namespace coppice::detail
