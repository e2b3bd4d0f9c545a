// Karonis, de Supinski, Foster, Gropp, Lusk and Bresnahan, Exploiting Hierarchy in Parallel
// Computer Networks to Optimize Collective Operation Performance.
#pragma once

#include <coppice/trees/concept.hpp>
#include <coppice/trees/detail/levels.hpp>

#include <array>
#include <cstdint>
#include <tuple>
#include <utility>

namespace coppice::trees {

/// Broadcasts among the masters of the outermost clusters, then likewise inside each, so that one
/// message enters each cluster. The root is the master of every cluster that holds it, and the
/// lowest node that of any other. Each node serves its outermost level first.
///
/// There is one builder per level, outermost first, and the last serves all deeper levels:
/// `multilevel<flat, binomial>{}`, or `multilevel{grow{}, k_ary{4}}`.
template <tree_builder... Builders>
  requires(sizeof...(Builders) > 0)
class multilevel {
 public:
  multilevel() = default;
  explicit multilevel(Builders... builders) : builders_(std::move(builders)...) {}

  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    const auto levels = std::apply(
        [](const Builders&... each) { return std::array{detail::builder_ref(&each)...}; },
        builders_);
    return detail::level_by_level::build(among, root, segment, levels);
  }

 private:
  std::tuple<Builders...> builders_;
};

}  // namespace coppice::trees
