#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <string>

#include "cursor.hpp"
#include "files.hpp"
#include "manifest.hpp"

namespace cp {

/// Where a rank's copy goes. This is the one place where a path is resolved.
class destination {
 public:
  /// Changes nothing. Throws file_error if the copy cannot go there. With `by_name`, a path such
  /// as `.` or `top/` is resolved further, so that `outside` is the top's parent.
  destination(const std::string& path, const manifest& tree, bool by_name = false);

  /// A top that is known by its name in a directory.
  destination(int directory, std::string name, const manifest& tree);

  const manifest& tree() const { return tree_; }

  /// The directory that holds the top.
  int outside() const { return outside_.get(); }
  const std::string& name_of(std::size_t index) const {
    return index == 0 ? top_name_ : tree_[index].name;
  }
  int parent_of(std::size_t index, cursor& way) const {
    return index == 0 ? outside() : way.enter(tree_.parent_of(index));
  }

  /// It makes and changes nothing.
  cursor existing_directories() const;
  descriptor open_directory(int parent, std::size_t index) const;

  bool is_source() const { return is_source_; }
  void mark_as_source() { is_source_ = true; }

  /// Nothing is to be written at or beneath this entry. The first cause counts.
  void refuse(std::size_t index, const file_error& cause) { refusals_.emplace(index, cause); }
  bool is_refused(std::size_t index) const { return refusals_.contains(index); }
  void check_not_refused(std::size_t index) const;
  const std::map<std::size_t, file_error>& refusals() const { return refusals_; }

  /// What is in this entry's way will be deleted.
  void mark_to_be_cleared(std::size_t index) { to_be_cleared_.insert(index); }
  bool is_to_be_cleared(std::size_t index) const { return to_be_cleared_.contains(index); }

 private:
  void split(std::string path);

  const manifest& tree_;
  bool is_source_ = false;
  descriptor outside_;
  std::string top_name_;
  std::map<std::size_t, file_error> refusals_;
  std::set<std::size_t> to_be_cleared_;
};

/// Files and links replace each other. Nothing else is ever replaced by another kind of thing.
bool may_replace(const entry& wanted, const file_status& found);
void check_may_replace(const entry& wanted, const file_status& found);

}  // namespace cp
