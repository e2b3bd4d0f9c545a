#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "cursor.hpp"
#include "files.hpp"
#include "identity.hpp"
#include "manifest.hpp"
#include "problems.hpp"
#include "settings.hpp"

namespace cp {

[[noreturn]] inline void changed_at_source() { throw file_error("changed during the copy"); }

/// What rank 0 reads.
class source {
 public:
  /// A directory that is not copied, and must not be harmed either: one that is excluded, or one
  /// that holds the file to which a followed link leads.
  struct outlier {
    std::size_t directory;  // in which it or the link lies
    std::string name;
    bool holds_target;
    bool is_subtree = false;  // it lies in the source itself, as do the directories beneath it
  };

  /// Reads its files. Each thread needs its own.
  class reader {
   public:
    explicit reader(const source& from);

    /// Throws file_error unless the file is still as it was listed.
    void read(std::size_t index, std::uint64_t block, std::span<std::byte> into);

    /// Throws unless the file ends where its size says.
    void check_end(std::size_t index);

   private:
    int open(std::size_t index);

    const source& from_;
    cursor cursor_;
    descriptor file_;
    std::size_t file_index_ = 0;
  };

  /// Lists the tree, and reads no file. Throws file_error or bad_manifest if it cannot be copied.
  explicit source(const settings& asked);
  source(const source&) = delete;
  source& operator=(const source&) = delete;

  const manifest& tree() const { return tree_; }

  /// Of the top, and then of each directory beneath it and each outlier, with its subtree.
  const std::vector<identity>& identities() const { return identities_; }

  const std::vector<outlier>& outliers() const { return outliers_; }
  descriptor open_outlier(const outlier& which);

  /// A directory and ".", or the directory of a single file and its name there.
  std::pair<int, std::string> location_of(std::size_t index);

  /// What could not be listed, or is of a kind that is not copied.
  const problem_list& left_out() const { return left_out_; }

  /// The listed files that this user may not read.
  const std::vector<std::size_t>& closed_files() const { return closed_files_; }

 private:
  struct version {
    stamp contents;
    std::uint64_t changed = 0;  // which, unlike the time of modification, nobody can set back

    static version of(const file_status& status);
    bool operator==(const version&) const = default;
  };

  using inode_key = std::pair<std::uint64_t, std::uint64_t>;  // with its device first

  void list_beneath_top();
  std::optional<file_status> examine(std::size_t parent, const std::string& name);
  void add_outlier(outlier next);
  void check_no_loop(std::size_t parent, const file_status& directory);
  void list(std::size_t parent, const std::string& name, const file_status& status);
  descriptor open_name(int directory, const std::string& name, int flags) const;
  descriptor open(int directory, std::size_t index) const;

  const settings& asked_;
  descriptor top_;
  descriptor beside_top_;
  manifest tree_;
  std::vector<version> versions_;
  std::vector<identity> identities_;
  std::vector<outlier> outliers_;
  std::set<inode_key> holders_;
  std::map<inode_key, std::size_t> first_names_;  // of files that have several
  problem_list left_out_;
  std::vector<std::size_t> closed_files_;
  cursor cursor_;
};

}  // namespace cp
