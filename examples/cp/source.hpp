#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cursor.hpp"
#include "files.hpp"
#include "identity.hpp"
#include "manifest.hpp"
#include "problems.hpp"

namespace cp {

/// What rank 0 reads.
class source {
 public:
  /// Lists the tree, and reads no file. Throws file_error if there is nothing to copy at `path`.
  explicit source(const std::string& path);
  source(const source&) = delete;
  source& operator=(const source&) = delete;

  const manifest& tree() const { return tree_; }
  identity top_identity() const { return identity::of(top_.get()); }

  /// What could not be listed, or is of a kind that is not copied.
  const problem_list& left_out() const { return left_out_; }

  /// A block of a file, until the next call. Throws file_error unless the file is still as it was
  /// listed, so blocks of two versions are never mixed.
  std::span<const std::byte> read(std::size_t index, std::uint64_t block);

 private:
  struct version {
    stamp contents;
    std::uint64_t changed = 0;  // which, unlike the time of modification, nobody can set back

    static version of(const file_status& status);
    bool operator==(const version&) const = default;
  };

  void list_beneath_top();
  void list(int directory, const std::string& name, std::size_t depth);
  descriptor open(int directory, std::size_t index) const;

  descriptor top_;
  manifest tree_;
  std::vector<version> versions_;
  problem_list left_out_;
  cursor cursor_;
  descriptor file_;
  std::size_t file_index_ = 0;
  std::vector<std::byte> block_;
};

}  // namespace cp
