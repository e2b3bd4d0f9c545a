#pragma once

#include <coppice/network/costs.hpp>
#include <coppice/tree.hpp>

#include <concepts>
#include <cstdint>

namespace coppice {

/// Maps the costs among some nodes, a root and a segment size in bytes to an ordered tree.
///
/// Its laws, which `check_tree_builder` tests:
/// - Spanning: the tree has the size of the costs and the given root, which reaches every node.
/// - Deterministic: equal arguments give equal trees, in every process.
/// - Honest refusal: it throws only `coppice::error`, with the code `invalid_network` if it needs
///   an edge that is missing, or `unsupported` for a case beyond it, which one or two linked nodes
///   never are.
///
/// A tree may use an edge that the costs lack. Such a transfer is relayed.
template <class Builder>
concept tree_builder =
    requires(const Builder& build, const costs& among, int root, std::uint64_t segment) {
      { build(among, root, segment) } -> std::same_as<tree>;
    };

namespace detail {

/// Refers to any tree builder, so that code which calls one need not be a template.
class builder_ref {
 public:
  template <tree_builder Builder>
  explicit builder_ref(const Builder* builder)
      : builder_(builder),
        call_([](const void* self, const costs& among, int root, std::uint64_t segment) {
          return (*static_cast<const Builder*>(self))(among, root, segment);
        }) {}

  tree operator()(const costs& among, int root, std::uint64_t segment) const {
    return call_(builder_, among, root, segment);
  }

 private:
  const void* builder_;
  tree (*call_)(const void*, const costs&, int, std::uint64_t);
};

}  // namespace detail
}  // namespace coppice
