// Trees for operators that are not commutative.
#pragma once

#include <coppice/detail/model/topology.hpp>
#include <coppice/planners/detail/rank_tree.hpp>

#include <algorithm>
#include <vector>

namespace coppice::detail {

/// A multilevel tree whose subtrees are runs of consecutive ranks. A rank has up to `degree`
/// children on either side at each level. It spans the ranks from `first` to before `last`.
inline rank_tree ordered_tree(const topology& net, int root, int degree, int first, int last) {
  struct run {
    int begin, end, holder;
    std::size_t level;
  };
  std::vector<std::vector<int>> paths;
  paths.reserve(last - first);
  for (int rank = first; rank < last; ++rank) paths.push_back(net.path_of(rank));

  rank_tree shape{root};
  for (std::vector<run> pending{{first, last, root, 0}}; !pending.empty();) {
    const auto [begin, end, holder, level] = pending.back();
    pending.pop_back();
    if (end - begin == 1) continue;
    std::vector<int> starts{begin};
    for (int rank = begin + 1; rank < end; ++rank) {
      const std::vector<int>& a = paths[rank - first - 1];
      const std::vector<int>& b = paths[rank - first];
      if (level >= std::min(a.size(), b.size()) || a[level] != b[level]) starts.push_back(rank);
    }
    const int own =
        static_cast<int>(std::upper_bound(starts.begin(), starts.end(), holder) - starts.begin()) -
        1;
    const int after = static_cast<int>(starts.size()) - own - 1;
    starts.push_back(end);
    const auto adopt = [&](int first_part, int end_part, bool on_the_left) {
      if (first_part == end_part) return;
      const int master = on_the_left ? starts[end_part] - 1 : starts[first_part];
      shape.edges.push_back({holder, master});
      pending.push_back({starts[first_part], starts[end_part], master, level});
    };
    for (int i = 0; i < degree; ++i) {  // farthest first, since a fan-in runs backwards
      adopt(own * i / degree, own * (i + 1) / degree, true);
      adopt(own + 1 + after * (degree - i - 1) / degree, own + 1 + after * (degree - i) / degree,
            false);
    }
    pending.push_back({starts[own], starts[own + 1], holder, level + 1});
  }
  return shape;
}

inline rank_tree ordered_tree(const topology& net, int root, int degree) {
  return ordered_tree(net, root, degree, 0, net.size());
}

/// The only tree, other than a star, that reduces as a serial loop does.
inline rank_tree serial_chain(int ranks) {
  rank_tree chain{ranks - 1};
  for (int rank = ranks - 1; rank > 0; --rank) chain.edges.push_back({rank, rank - 1});
  return chain;
}

}  // namespace coppice::detail
