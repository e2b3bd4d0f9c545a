#include "source.hpp"

#include <fcntl.h>

#include <algorithm>
#include <functional>

namespace cp {
namespace {

/// The last in order comes first.
std::vector<std::string> sorted_names_in(int directory) {
  std::vector<std::string> names = names_in(directory);
  // A directory that changes while it is listed may give a name twice.
  std::ranges::sort(names, std::greater{});
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

entry entry_of(const file_status& status) {
  entry result{.seconds = status.st_mtim.tv_sec,
               .nanoseconds = static_cast<std::uint32_t>(status.st_mtim.tv_nsec),
               .owner = status.st_uid,
               .group = status.st_gid,
               .mode = static_cast<std::uint16_t>(status.st_mode & ALLPERMS)};
  if (S_ISREG(status.st_mode)) {
    result.size = status.st_size;
  } else if (S_ISDIR(status.st_mode)) {
    result.kind = entry_kind::directory;
  } else if (S_ISLNK(status.st_mode)) {
    result.kind = entry_kind::link;
  } else {
    throw file_error(std::string("is ") + kind_of(status) + ", which is not copied");
  }
  return result;
}

}  // namespace

source::version source::version::of(const file_status& status) {
  return {stamp::of(status), nanoseconds_of(status.st_ctim)};
}

source::source(const std::string& path)
    : cursor_(tree_, [this](int parent, std::size_t index) { return open(parent, index); }),
      block_(block_size) {
  file_status status{};
  checked(::stat(path.c_str(), &status), "read it");
  entry_of(status);  // merely opening a device may do something
  top_ = descriptor(checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "read it"));
  status = status_of(top_.get());
  tree_.add(entry_of(status), 0);
  versions_.push_back(version::of(status));
  if (S_ISDIR(status.st_mode)) list_beneath_top();
}

void source::list_beneath_top() {
  struct level {
    std::size_t index;
    std::vector<std::string> names;
  };
  std::vector<level> levels{{0, sorted_names_in(top_.get())}};
  while (!levels.empty()) {
    auto& [parent, names] = levels.back();
    if (names.empty()) {
      levels.pop_back();
      continue;
    }
    const std::string name = std::move(names.back());
    names.pop_back();
    try {
      list(cursor_.enter(parent), name, levels.size());
      if (const std::size_t index = tree_.size() - 1; tree_[index].kind == entry_kind::directory) {
        levels.push_back({index, sorted_names_in(cursor_.enter(index))});
      }
    } catch (const file_error& failure) {
      left_out_.add(parent == 0 ? name : tree_.path_of(parent) + "/" + name, failure.what());
    }
  }
}

void source::list(int directory, const std::string& name, std::size_t depth) {
  if (name.starts_with(own_prefix)) throw file_error("belongs to an unfinished coppice-cp");
  const std::optional<file_status> status = status_at(directory, name);
  if (!status) throw file_error("was removed during the copy");
  entry next = entry_of(*status);
  next.name = name;
  if (next.kind == entry_kind::link) next.target = link_target(directory, name);
  try {
    tree_.add(std::move(next), depth);
  } catch (const bad_manifest& refusal) {
    throw file_error(refusal.what());
  }
  versions_.push_back(version::of(*status));
}

descriptor source::open(int directory, std::size_t index) const {
  if (index == 0) return descriptor(checked(::fcntl(top_.get(), F_DUPFD_CLOEXEC, 0), "read it"));
  const int only = tree_[index].kind == entry_kind::directory ? O_DIRECTORY : 0;
  descriptor result = try_open(directory, tree_[index].name, O_RDONLY | only);
  if (!result) cannot("read it");
  return result;
}

std::span<const std::byte> source::read(std::size_t index, std::uint64_t block) {
  if (!file_ || file_index_ != index) {
    file_ = open(index == 0 ? -1 : cursor_.enter(tree_.parent_of(index)), index);
    file_index_ = index;
  }
  const std::span data = std::span(block_).first(tree_[index].length_of(block));
  const std::size_t count = read_at(file_.get(), block * block_size, data);
  if (count != data.size() || version::of(status_of(file_.get())) != versions_[index]) {
    throw file_error("changed during the copy");
  }
  return data;
}

}  // namespace cp
