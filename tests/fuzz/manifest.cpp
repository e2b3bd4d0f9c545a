// Any bytes are either refused as coppice-cp's list of files, or give a tree in which every entry
// has a place of its own beneath the top, reached through directories alone.
#include "../../examples/cp/manifest.cpp"  // NOLINT(bugprone-suspicious-include): a target is one file

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>

#include "require.hpp"

namespace {

void check(const cp::manifest& tree) {
  fuzz::require(cp::manifest::decode(tree.encode()) == tree, "it is written as it was read");
  std::set<std::string> paths;
  std::uint64_t blocks = 0;
  for (std::size_t index = 0; index < tree.size(); ++index) {
    const cp::entry& next = tree[index];
    fuzz::require(tree.first_block_of(index) == blocks, "blocks are numbered in a row");
    blocks += next.blocks();
    if (next.blocks() > 0) {
      const std::uint64_t last = next.blocks() - 1;
      fuzz::require(last * cp::block_size + next.length_of(last) == next.size,
                    "a file's blocks make up its size");
    }
    std::uint64_t reached = 0;
    for (const cp::block_range& hole : next.holes) {
      fuzz::require(reached <= hole.first && hole.first < hole.end && hole.end <= next.blocks(),
                    "holes lie in order within their file");
      fuzz::require(next.is_hole(hole.first) && next.is_hole(hole.end - 1), "a hole is found");
      reached = hole.end;
    }
    if (next.kind == cp::entry_kind::hard_link) {
      fuzz::require(next.same_as < index && tree.file_of(index).kind == cp::entry_kind::file,
                    "a hard link names a file that came before it");
    }
    if (index == 0) continue;
    const std::size_t parent = tree.parent_of(index);
    fuzz::require(parent < index && tree[parent].kind == cp::entry_kind::directory,
                  "an entry lies in a directory that came before it");
    const std::string path = "/" + tree.path_of(index) + "/";
    for (const std::string_view step : {"/../", "/./", "//"}) {
      fuzz::require(path.find(step) == std::string::npos, "a path leads only down");
    }
    fuzz::require(path.find('\0') == std::string::npos, "the system sees the whole name");
    fuzz::require(paths.insert(path).second, "no path comes twice");
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  cp::manifest tree;
  try {
    tree = cp::manifest::decode({reinterpret_cast<const char*>(data), size});
  } catch (const cp::bad_manifest&) {
    return 0;
  }
  check(tree);
  return 0;
}
