#include "deleter.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "attributes.hpp"
#include "own_files.hpp"

namespace cp {

deleter::deleter(const surplus& extra, problem_list& problems, bool is_private)
    : extra_(extra),
      tree_(extra.tree()),
      problems_(problems),
      is_private_(is_private),
      cursor_(extra.listed_directories()),
      goes_(extra.removable()) {
  for (std::size_t index = 0; index < tree_.size(); ++index) {
    if (goes_[index] && extra[index].in_copy != 0) obstacles_.emplace(extra[index].in_copy, index);
  }
}

std::vector<std::size_t> deleter::obstructed() const {
  std::vector<std::size_t> entries;
  entries.reserve(obstacles_.size());
  for (const auto& [in_copy, index] : obstacles_) entries.push_back(in_copy);
  return entries;
}

void deleter::clear_way_for(std::size_t in_copy) { remove_tree(obstacles_.at(in_copy)); }

void deleter::remove(const std::function<bool(std::size_t)>& is_due) {
  // A marker must not outlast the data that it speaks for.
  for (const bool markers : {true, false}) {
    std::vector<std::size_t> owners(tree_.size());  // the nearest directory of the copy
    for (std::size_t index = 1; index < tree_.size(); ++index) {
      const bool is_shared = extra_[index].what == surplus::role::shared;
      owners[index] = is_shared ? extra_[index].in_copy : owners[tree_.parent_of(index)];
      if (!goes_[index] || (markers && !extra_[index].is_marker)) continue;
      if (is_due(owners[index])) remove_tree(index);
    }
  }
}

bool deleter::has_work() const {
  return std::find(goes_.begin(), goes_.end(), true) != goes_.end();
}

void deleter::report_refusals() {
  for (const auto& [index, cause] : extra_.place().refusals()) {
    problems_.add(tree_.path_of(index), std::string("not deleted: ") + cause.what());
  }
}

void deleter::remove_tree(std::size_t top) {
  std::size_t end = top + 1;
  while (end < tree_.size() && tree_.depth_of(end) > tree_.depth_of(top)) ++end;
  while (end-- > top) {
    if (!goes_[end]) continue;
    goes_[end] = false;
    try {
      remove_entry(end);
    } catch (const file_error& failure) {
      if (failure.number() != ENOENT) problems_.add(tree_.path_of(end), failure.what());
    }
  }
}

void deleter::remove_entry(std::size_t index) {
  const bool is_directory = extra_.is_directory(index);
  if (is_directory) {
    const int inside = cursor_.enter(index);
    const quiet_change unlocked(inside);
    is_private_ ? remove_leftovers(inside) : remove_abandoned(inside);
  }
  const int directory = cursor_.enter(tree_.parent_of(index));
  const quiet_change unlocked(directory);
  checked(::unlinkat(directory, tree_[index].name.c_str(), is_directory ? AT_REMOVEDIR : 0),
          "delete it");
  ++removed_;
}

}  // namespace cp
