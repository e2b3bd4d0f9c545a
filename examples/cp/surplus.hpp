#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cursor.hpp"
#include "destination.hpp"
#include "filter.hpp"
#include "manifest.hpp"
#include "name_index.hpp"

namespace cp {

/// What a destination has and its source lacks, as a tree of its own, which also has the
/// directories that they share. It only reads, follows no link, and passes over the program's own
/// files. A directory that it cannot list, or that is a mount point of no source, is refused.
class surplus {
 public:
  enum class role : std::uint8_t { shared, extra, excluded };

  struct item {
    role what = role::extra;
    bool is_marker = false;
    bool is_mount = false;
    std::size_t in_copy = 0;  // the entry of that name, if it is shared or in the way
    std::uint64_t device = 0;
    std::uint64_t inode = 0;
  };

  /// What any of the filters excludes is protected. Unless `lists_excluded`, such a directory is
  /// listed as if it were a file.
  explicit surplus(const destination& copy, std::span<const filter> filters = {},
                   bool lists_excluded = false);
  surplus(const surplus&) = delete;
  surplus& operator=(const surplus&) = delete;

  const manifest& tree() const { return tree_; }
  const item& operator[](std::size_t index) const { return items_[index]; }
  bool is_directory(std::size_t index) const { return tree_[index].kind == entry_kind::directory; }

  /// Its refusals say what must be left alone.
  destination& place() { return place_; }
  const destination& place() const { return place_; }

  /// Here, or in the copy.
  bool is_refused(std::size_t index) const;

  /// It enters a directory only if that is still the one that was listed.
  cursor listed_directories() const;

  /// The extra entries that may go, since nothing in or above them has to stay.
  std::vector<bool> removable() const;

 private:
  void list();
  std::vector<std::string> names_to_examine(int directory, std::size_t index) const;
  bool add(int directory, std::size_t parent, const std::string& name);

  const destination& copy_;
  name_index wanted_;
  std::span<const filter> filters_;
  bool lists_excluded_;
  manifest tree_;
  std::vector<item> items_;
  destination place_;
};

}  // namespace cp
