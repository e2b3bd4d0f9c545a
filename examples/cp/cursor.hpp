#pragma once

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "files.hpp"
#include "manifest.hpp"

namespace cp {

/// Keeps one of a manifest's directories open, with its ancestors. Every file is reached by one
/// name from such a descriptor, so no link is followed and no path is too long.
class cursor {
 public:
  /// Opens the entry of that index in its parent, or throws. The top's parent is -1.
  using opener = std::function<descriptor(int parent, std::size_t index)>;

  cursor(const manifest& tree, opener open) : tree_(tree), open_(std::move(open)) {}

  /// The descriptor lasts until the cursor moves to a directory that is not beneath it.
  int enter(std::size_t directory) {
    std::vector<std::size_t> missing;
    std::size_t depth = tree_.depth_of(directory) + 1;
    for (; depth > 0 && (depth > levels_.size() || levels_[depth - 1].index != directory);
         --depth) {
      missing.push_back(directory);
      directory = tree_.parent_of(directory);
    }
    levels_.resize(depth);
    for (; !missing.empty(); missing.pop_back()) {
      const int parent = levels_.empty() ? -1 : levels_.back().handle.get();
      levels_.push_back({missing.back(), open_(parent, missing.back())});
    }
    return levels_.back().handle.get();
  }

 private:
  struct level {
    std::size_t index = 0;
    descriptor handle;
  };

  const manifest& tree_;
  opener open_;
  std::vector<level> levels_;
};

}  // namespace cp
