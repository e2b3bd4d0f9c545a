// The list of what is copied, and its form on the wire.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace cp {

/// The unit that is hashed, compared and sent. An empty file has one empty block.
inline constexpr std::size_t block_size = std::size_t{256} << 10U;

/// Begins the names of the program's own files in a destination. No entry may have such a name.
inline constexpr std::string_view own_prefix = ".coppice-cp-v";

/// A user or group that this host does not have. It leaves the owner as it is in `chown`.
inline constexpr std::uint32_t no_id = ~std::uint32_t{0};

enum class entry_kind : std::uint8_t { file, directory, link, hard_link };

struct block_range {
  std::uint64_t first = 0;
  std::uint64_t end = 0;

  bool operator==(const block_range&) const = default;
};

struct entry {
  std::string name{};                // empty for the top, which each rank names for itself
  std::string target{};              // of a link
  std::vector<block_range> holes{};  // the blocks with no data, in order
  std::uint64_t size = 0;
  std::size_t same_as = 0;   // of a hard link: the earlier file that it is another name of
  std::int64_t seconds = 0;  // of the last modification
  std::uint32_t nanoseconds = 0;
  std::uint32_t owner = 0;
  std::uint32_t group = 0;
  std::uint16_t mode = 0;
  entry_kind kind = entry_kind::file;
  bool incomplete = false;  // of a directory: not all of its files could be listed
  bool sparse = false;      // of a file: it has a hole, which may be less than a block

  bool operator==(const entry&) const = default;

  std::uint64_t blocks() const {
    if (kind != entry_kind::file) return 0;
    return size == 0 ? 1 : (size - 1) / block_size + 1;
  }
  std::size_t length_of(std::uint64_t block) const {
    return std::min<std::uint64_t>(block_size, size - block * block_size);
  }
  bool is_hole(std::uint64_t block) const {
    const auto next = std::ranges::upper_bound(holes, block, {}, &block_range::end);
    return next != holes.end() && next->first <= block;
  }
};

class bad_manifest : public std::runtime_error {
 public:
  explicit bad_manifest(const std::string& cause)
      : std::runtime_error("the list of files is refused: " + cause) {}
};

/// A tree, in depth-first order with sorted names. Entry 0 is its top. A path is never stored, only
/// a name in a directory, so that no entry can lie outside the top or beneath a link.
class manifest {
 public:
  /// `depth` is 0 for the top. Throws bad_manifest unless the entry can come next.
  void add(entry next, std::size_t depth);

  void mark_incomplete(std::size_t index) { nodes_[index].what.incomplete = true; }
  void set_ids(std::size_t index, std::uint32_t owner, std::uint32_t group) {
    nodes_[index].what.owner = owner;
    nodes_[index].what.group = group;
  }

  std::size_t size() const { return nodes_.size(); }
  const entry& operator[](std::size_t index) const { return nodes_[index].what; }
  /// The entry itself, or the file that a hard link names.
  const entry& file_of(std::size_t index) const {
    return (*this)[(*this)[index].kind == entry_kind::hard_link ? (*this)[index].same_as : index];
  }
  std::size_t parent_of(std::size_t index) const { return nodes_[index].parent; }
  std::size_t depth_of(std::size_t index) const { return nodes_[index].depth; }

  /// Relative to the top, which is ".". It is for people and patterns, and is never opened.
  std::string path_of(std::size_t index) const;
  std::string path_in(std::size_t directory, const std::string& name) const {
    return directory == 0 ? name : path_of(directory) + "/" + name;
  }

  /// The blocks of all files are numbered in a row.
  std::uint64_t first_block_of(std::size_t index) const { return nodes_[index].first_block; }
  std::uint64_t blocks() const { return blocks_; }
  std::uint64_t bytes() const { return bytes_; }

  std::string encode() const;
  static manifest decode(std::string_view bytes);

  bool operator==(const manifest&) const = default;

 private:
  struct node {
    entry what;
    std::size_t parent;
    std::size_t depth;
    std::uint64_t first_block;

    bool operator==(const node&) const = default;
  };

  std::vector<node> nodes_;
  std::vector<std::size_t> lineage_;  // the last entry and its ancestors, by depth
  std::uint64_t blocks_ = 0;
  std::uint64_t bytes_ = 0;
};

/// Sparse files can have more blocks than any machine has room to keep track of. Throws
/// bad_manifest.
void check_fits_in_memory(const manifest& tree);

}  // namespace cp
