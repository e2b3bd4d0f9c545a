#pragma once

#include <coppice/error.hpp>

#include <algorithm>
#include <span>
#include <vector>

namespace coppice {

/// An ordered tree over some of the nodes 0 to size - 1. A node serves its children in the order
/// in which they were attached.
class tree {
 public:
  static constexpr int none = -1;

  tree(int size, int root) : root_(root) {
    if (root < 0 || root >= size) {
      detail::fail(errc::invalid_argument, {"root ", root, " is not among ", size, " nodes"});
    }
    parents_.assign(size, none);
    children_.resize(size);
  }

  /// Makes `child` the last child of `parent`. Edges may be added in any order.
  void attach(int parent, int child) {
    if (std::min(parent, child) < 0 || std::max(parent, child) >= size() || parent == child ||
        child == root_ || parents_[child] != none) {
      detail::fail(errc::invalid_argument, {"a tree of ", size(), " nodes with root ", root_,
                                            " cannot take the edge from ", parent, " to ", child});
    }
    parents_[child] = parent;
    children_[parent].push_back(child);
  }

  int size() const { return static_cast<int>(parents_.size()); }
  int root() const { return root_; }
  int parent(int node) const { return parents_[node]; }
  std::span<const int> children(int node) const { return children_[node]; }

  /// The nodes that the root reaches, level by level.
  std::vector<int> breadth_first() const {
    std::vector<int> order;
    order.reserve(parents_.size());
    order.push_back(root_);
    for (std::size_t next = 0; next < order.size(); ++next) {
      for (const int child : children_[order[next]]) order.push_back(child);
    }
    return order;
  }

  /// The number of edges on the longest path from the root.
  int height() const {
    int edges = 0;
    for (int node = breadth_first().back(); node != root_; node = parents_[node]) ++edges;
    return edges;
  }

  friend bool operator==(const tree&, const tree&) = default;

 private:
  int root_;
  std::vector<int> parents_;
  std::vector<std::vector<int>> children_;
};

}  // namespace coppice
