#include "../../examples/cp/manifest.hpp"

#include <doctest/doctest.h>

#include <string>
#include <vector>

namespace manifest_test {

using cp::entry_kind;
using cp::manifest;

manifest with_top() {
  manifest tree;
  tree.add({.mode = 0755, .kind = entry_kind::directory}, 0);
  return tree;
}

TEST_CASE("a manifest survives the wire, and no part of an entry passes for one") {
  manifest tree = with_top();
  tree.add({.name = "d", .seconds = -5, .mode = 01777, .kind = entry_kind::directory}, 1);
  tree.mark_incomplete(1);
  tree.add({.name = "d\n\xff", .size = (1ULL << 40U) + 1, .nanoseconds = 999'999'999}, 2);
  tree.add({.name = "e", .target = "../../x", .kind = entry_kind::link}, 1);
  const std::size_t before_last = tree.encode().size();
  tree.add({.name = "f", .seconds = 1LL << 40U, .owner = 7, .group = 8, .mode = 06755}, 1);
  const std::string wire = tree.encode();
  CHECK(manifest::decode(wire) == tree);
  CHECK(tree.path_of(2) == "d/d\n\xff");
  CHECK(tree.blocks() == (1ULL << 40U) / cp::block_size + 2);
  for (std::size_t size = before_last + 1; size < wire.size(); ++size) {
    CHECK_THROWS_AS(manifest::decode(wire.substr(0, size)), cp::bad_manifest);
  }
}

TEST_CASE("a manifest cannot name anything outside its top") {
  manifest harmless = with_top();
  harmless.add({.name = "XY"}, 1);
  const std::string wire = harmless.encode();
  for (const std::string& name : {std::string(".."), std::string("/a"), std::string("a\0", 2)}) {
    CHECK_THROWS_AS(manifest::decode(std::string(wire).replace(wire.find("XY"), 2, name)),
                    cp::bad_manifest);
  }
  for (const char* name : {"", ".", "a/b", ".coppice-cp-v1-0.part"}) {
    CHECK_THROWS_AS(with_top().add({.name = name}, 1), cp::bad_manifest);
  }

  manifest tree = with_top();
  tree.add({.name = "link", .target = "/elsewhere", .kind = entry_kind::link}, 1);
  CHECK_THROWS_AS(tree.add({.name = "beneath"}, 2), cp::bad_manifest);
  CHECK_THROWS_AS(tree.add({.name = "link", .kind = entry_kind::directory}, 1), cp::bad_manifest);
  CHECK_THROWS_AS(tree.add({.name = "second top"}, 0), cp::bad_manifest);
  CHECK_THROWS_AS(tree.add({.name = "vast", .size = ~0ULL}, 1), cp::bad_manifest);
}

TEST_CASE("a manifest's hard links name earlier files, and its holes lie within theirs") {
  manifest tree = with_top();
  tree.add({.name = "a", .holes = {{0, 1}, {3, 5}}, .size = 5 * cp::block_size, .sparse = true}, 1);
  tree.add({.name = "b", .same_as = 1, .kind = entry_kind::hard_link}, 1);
  tree.add({.name = "c", .target = "/elsewhere", .kind = entry_kind::link}, 1);
  CHECK(manifest::decode(tree.encode()) == tree);
  CHECK(tree.blocks() == 5);
  for (const unsigned block : {0, 1, 2, 3, 4}) {
    CHECK(tree[1].is_hole(block) == (block == 0 || block >= 3));
  }
  for (const std::size_t other : {0, 2, 3, 4, 5}) {
    CHECK_THROWS_AS(tree.add({.name = "d", .same_as = other, .kind = entry_kind::hard_link}, 1),
                    cp::bad_manifest);
  }
  using holes = std::vector<cp::block_range>;
  for (const holes& wrong : {holes{{1, 1}}, holes{{1, 3}}, holes{{1, 2}, {0, 1}}}) {
    const cp::entry file{.name = "d", .holes = wrong, .size = 2 * cp::block_size, .sparse = true};
    CHECK_THROWS_AS(tree.add(file, 1), cp::bad_manifest);
  }
}

}  // namespace manifest_test
