#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "cursor.hpp"
#include "problems.hpp"
#include "surplus.hpp"

namespace cp {

/// Removes a surplus, one listed name at a time. It must have been examined for the source first.
/// A failure goes into `problems`.
class deleter {
 public:
  /// Only in a tree that `is_private` to this run do other runs' claims go too.
  deleter(const surplus& extra, problem_list& problems, bool is_private = false);

  /// The copy's entries that something removable is in the way of.
  std::vector<std::size_t> obstructed() const;
  void clear_way_for(std::size_t in_copy);

  /// `is_due` is asked, just before, about each directory of the copy that has something to lose.
  void remove(const std::function<bool(std::size_t in_copy)>& is_due);

  bool has_work() const;
  std::uint64_t removed() const { return removed_; }

  /// Adds what was refused to the problems.
  void report_refusals();

 private:
  void remove_tree(std::size_t top);
  void remove_entry(std::size_t index);

  const surplus& extra_;
  const manifest& tree_;
  problem_list& problems_;
  bool is_private_;
  cursor cursor_;
  std::vector<bool> goes_;
  std::map<std::size_t, std::size_t> obstacles_;  // by the copy's entries
  std::uint64_t removed_ = 0;
};

}  // namespace cp
