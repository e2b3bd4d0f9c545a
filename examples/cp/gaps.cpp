#include "gaps.hpp"

#include <filesystem>

#include "files.hpp"

namespace cp {

gaps::gaps(const manifest& tree) : tree_(tree) {
  for (std::size_t index = 0; index < tree.size(); ++index) {
    if (tree[index].incomplete) keys_.insert(key_of(index) + "./");  // for what was not listed
  }
}

std::string gaps::key_of(std::size_t index) const {
  return index == 0 ? "" : tree_.path_of(index) + "/";
}

void gaps::add(std::size_t index) { keys_.insert(key_of(index)); }

void gaps::spread(std::span<const std::size_t> signs) {
  std::size_t known = 0;
  for (int round = 0; round < longest_link_chain && known < keys_.size(); ++round) {
    known = keys_.size();
    for (const std::size_t index : signs) {
      if (hold_back(index)) add(index);
    }
  }
}

bool gaps::any_within(const std::string& key) const {
  const auto next = keys_.lower_bound(key);
  return next != keys_.end() && next->starts_with(key);
}

bool gaps::any_on_way_to(const std::string& key) const {
  for (std::size_t end = key.find('/'); end != std::string::npos; end = key.find('/', end + 1)) {
    if (keys_.contains(key.substr(0, end + 1))) return true;
  }
  return false;
}

bool gaps::hold_back(std::size_t index) const {
  if (keys_.empty()) return false;
  const std::string directory = key_of(tree_.parent_of(index));
  if (tree_[index].kind != entry_kind::link) return any_within(directory);
  const std::string target =
      (std::filesystem::path(directory) / tree_[index].target / "").lexically_normal();
  // A way out of the tree may lead back into it.
  if (target.starts_with('/') || target == ".." || target.starts_with("../")) {
    return any_within(directory);
  }
  return any_within(target == "." ? "" : target) || any_on_way_to(target);
}

}  // namespace cp
