#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "manifest.hpp"

namespace cp {

/// Finds a manifest's entries by their directories and names.
class name_index {
 public:
  explicit name_index(const manifest& tree) : tree_(tree), order_(tree.size() - 1) {
    std::iota(order_.begin(), order_.end(), 1);
    std::ranges::sort(order_, {},
                      [&](std::size_t index) { return std::pair(tree.parent_of(index), index); });
  }

  /// In the order of their names.
  std::span<const std::size_t> entries_in(std::size_t directory) const {
    return std::ranges::equal_range(order_, directory, {},
                                    [&](std::size_t index) { return tree_.parent_of(index); });
  }

  std::optional<std::size_t> find(std::size_t directory, std::string_view name) const {
    const std::span entries = entries_in(directory);
    const auto found = std::ranges::lower_bound(
        entries, name, {}, [&](std::size_t index) { return std::string_view(tree_[index].name); });
    if (found == entries.end() || tree_[*found].name != name) return std::nullopt;
    return *found;
  }

 private:
  const manifest& tree_;
  std::vector<std::size_t> order_;
};

}  // namespace cp
