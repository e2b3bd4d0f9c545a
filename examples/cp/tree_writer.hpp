#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cursor.hpp"
#include "deleter.hpp"
#include "destination.hpp"
#include "digest.hpp"
#include "file_builder.hpp"
#include "gaps.hpp"
#include "holdings.hpp"
#include "report.hpp"
#include "signs.hpp"
#include "stash.hpp"

namespace cp {

/// Makes a destination into the copy, entry by entry in the manifest's order. A failure goes into
/// the report and is never thrown, since the other entries may yet be written.
class tree_writer {
 public:
  /// With no `remover`, it deletes nothing. Signs wait in `texts`, unless the destination has them.
  tree_writer(const destination& place, const holdings& held, stash& texts, bool sync,
              deleter* remover, rank_report& report);
  tree_writer(const tree_writer&) = delete;
  tree_writer& operator=(const tree_writer&) = delete;

  /// Makes a directory, or begins a file. Each of a file's blocks follows, then `end`.
  void begin(std::size_t index);
  void add_sent_block(std::span<const std::byte> data, const digest& hash);
  void add_held_block(std::uint64_t block);
  void end();

  /// Instead of the rest of a file that the source could not give.
  void withdraw();

  /// Puts the signs in place, deletes, and gives the directories their attributes.
  void finish();

  /// So far, nothing was withdrawn and nothing failed.
  bool is_whole() const;

  /// Nothing more can be written.
  bool has_given_up() const { return !report_.error.empty(); }

 private:
  template <class Step>
  bool attempt(Step step);

  bool is_wanted(std::size_t index) const;
  file_builder& begin_file();
  void set_aside(std::size_t index, std::span<const std::byte> text);
  void announce_change();
  void finish_file();
  void put_hard_link();
  void check_files_stayed();
  void remove_markers_from(std::size_t directory);
  void remove_marker(std::size_t index);
  bool is_there(int directory, std::size_t index) const;
  void put_sign();
  void put_if_waiting(std::size_t index);
  void delete_beneath_markers();
  void note_disk(int directory);
  void flush();

  const destination& place_;
  const manifest& tree_;
  const holdings& held_;
  stash& texts_;
  bool sync_;
  deleter* remover_;
  bool withdrawn_ = false;
  rank_report& report_;
  cursor cursor_;
  std::vector<bool> made_;     // of directories
  std::vector<stamp> placed_;  // of files
  std::vector<sign> signs_;
  pointer_finder pointers_;
  std::vector<std::size_t> last_;
  std::vector<bool> waiting_;                            // of signs
  std::multimap<std::size_t, std::size_t> old_markers_;  // by their directories
  cursor aside_;                                         // which leaves the other's files open
  cursor in_lender_;
  gaps gaps_;
  std::map<dev_t, descriptor> disks_;
  std::size_t index_ = 0;
  std::optional<file_builder> file_;
};

/// Opens a directory of the copy. First it makes it, or makes it writable and as closed as its
/// source, if need be.
descriptor make_directory(const destination& place, int parent, std::size_t index);

}  // namespace cp
