#include "surplus.hpp"

#include <fcntl.h>

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "attributes.hpp"
#include "signs.hpp"

namespace cp {

surplus::surplus(const destination& copy, std::span<const filter> filters, bool lists_excluded)
    : copy_(copy),
      wanted_(copy.tree()),
      filters_(filters),
      lists_excluded_(lists_excluded),
      place_(copy.outside(), copy.name_of(0), tree_) {
  const std::optional<file_status> top = status_at(copy.outside(), copy.name_of(0));
  if (!top || !S_ISDIR(top->st_mode)) {
    tree_.add({}, 0);
    items_.push_back({.what = role::shared});
    return;
  }
  tree_.add(entry_of(*top), 0);
  items_.push_back({.what = role::shared,
                    .is_mount = is_mount_point(copy.outside(), copy.name_of(0)),
                    .device = top->st_dev,
                    .inode = top->st_ino});
  list();
}

void surplus::list() {
  struct level {
    std::size_t index;
    std::vector<std::string> names{};
    bool listed = false;
  };
  cursor way = listed_directories();
  std::vector<level> levels{{0}};
  while (!levels.empty()) {
    level& last = levels.back();
    try {
      if (!std::exchange(last.listed, true)) {
        last.names = names_to_examine(way.enter(last.index), last.index);
      }
      if (last.names.empty()) {
        levels.pop_back();
        continue;
      }
      const std::string name = std::move(last.names.back());
      last.names.pop_back();
      if (add(way.enter(last.index), last.index, name)) levels.push_back({tree_.size() - 1});
    } catch (const file_error& failure) {
      place_.refuse(levels.back().index, failure);
      levels.pop_back();
    }
  }
}

/// The last in order comes first.
std::vector<std::string> surplus::names_to_examine(int directory, std::size_t index) const {
  std::vector<std::string> names = sorted_names_in(directory);
  std::erase_if(names, [](const std::string& name) { return name.starts_with(own_prefix); });
  if (items_[index].what != role::shared) return names;

  // A file system that ignores case may list a wanted entry under another spelling.
  std::set<std::uint64_t> respelt;
  for (const std::size_t each : wanted_.entries_in(items_[index].in_copy)) {
    const std::string& name = copy_.tree()[each].name;
    if (std::ranges::binary_search(names, name, std::greater{})) continue;
    if (const std::optional<file_status> found = status_at(directory, name)) {
      respelt.insert(found->st_ino);
    }
  }
  std::erase_if(names, [&](const std::string& name) {
    if (respelt.empty()) return false;
    const std::optional<file_status> found = status_at(directory, name);
    return found && respelt.contains(found->st_ino);
  });
  return names;
}

/// Returns whether it added a directory that is to be listed.
bool surplus::add(int directory, std::size_t parent, const std::string& name) {
  const std::optional<file_status> found = status_at(directory, name);
  if (!found) return false;
  const bool is_folder = S_ISDIR(found->st_mode);
  const item above = items_[parent];
  item next{.device = found->st_dev, .inode = found->st_ino};
  if (above.what == role::shared) next.in_copy = wanted_.find(above.in_copy, name).value_or(0);
  const auto excludes = [&](const filter& rules) {
    return !rules.empty() && rules.excludes(tree_.path_in(parent, name), is_folder);
  };
  if (next.in_copy != 0 && may_replace(copy_.tree()[next.in_copy], *found)) {
    if (!is_folder) return false;
    next.what = role::shared;
  } else if (above.what == role::excluded || std::ranges::any_of(filters_, excludes)) {
    next.what = role::excluded;
  }

  entry listed = entry_of(*found);
  listed.name = name;
  next.is_marker = S_ISREG(found->st_mode) && sign_of(listed) == sign::marker;
  const bool enters = is_folder && (next.what != role::excluded || lists_excluded_);
  next.is_mount = enters && is_mount_point(directory, name);
  tree_.add(enters ? std::move(listed) : entry{.name = name}, tree_.depth_of(parent) + 1);
  items_.push_back(next);
  if (!next.is_mount || next.what == role::shared) return enters;
  place_.refuse(tree_.size() - 1, file_error("refused: it is a mount point"));
  return false;
}

bool surplus::is_refused(std::size_t index) const {
  return place_.is_refused(index) ||
         (items_[index].what == role::shared && copy_.is_refused(items_[index].in_copy));
}

cursor surplus::listed_directories() const {
  return {tree_, [this](int parent, std::size_t index) {
            descriptor result = place_.open_directory(parent, index);
            const file_status found = status_of(result.get());
            if (found.st_dev != items_[index].device || found.st_ino != items_[index].inode) {
              changed_here();
            }
            return result;
          }};
}

std::vector<bool> surplus::removable() const {
  std::vector<bool> barred(tree_.size());
  std::vector<bool> goes(tree_.size());
  for (std::size_t index = 0; index < tree_.size(); ++index) {
    barred[index] = is_refused(index) || barred[tree_.parent_of(index)];
    goes[index] = items_[index].what == role::extra && !barred[index];
  }
  for (std::size_t index = tree_.size() - 1; index > 0; --index) {
    if (!goes[index]) goes[tree_.parent_of(index)] = false;
  }
  return goes;
}

}  // namespace cp
