#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cursor.hpp"
#include "destination.hpp"
#include "digest.hpp"
#include "file_builder.hpp"
#include "holdings.hpp"
#include "report.hpp"

namespace cp {

/// Makes a destination into the copy, entry by entry in the manifest's order. A failure goes into
/// the report and is never thrown, since the rank must go on relaying for the others.
class tree_writer {
 public:
  tree_writer(const destination& place, const holdings& held, rank_report& report);
  tree_writer(const tree_writer&) = delete;
  tree_writer& operator=(const tree_writer&) = delete;

  /// Makes a directory or a link, or begins a file. Each of a file's blocks follows, then `end`.
  void begin(std::size_t index);
  void add_sent_block(std::span<const std::byte> data, const digest& hash);
  void add_held_block(std::uint64_t block);
  void end();

  /// Instead of the rest of a file that the source could not give.
  void withdraw();

  /// Gives the directories their modes and times, now that nothing more is written in them.
  void finish(bool sync);

 private:
  template <class Step>
  bool attempt(Step step);

  const destination& place_;
  const manifest& tree_;
  const holdings& held_;
  rank_report& report_;
  cursor cursor_;
  std::vector<bool> made_;  // of directories
  std::size_t index_ = 0;
  std::optional<file_builder> file_;
};

/// Opens a directory of the copy, and first makes it, or makes it writable, if need be.
descriptor make_directory(const destination& place, int parent, std::size_t index);

}  // namespace cp
