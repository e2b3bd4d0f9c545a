#include "destination.hpp"

#include <fcntl.h>

#include <array>
#include <cerrno>
#include <filesystem>

namespace cp {

destination::destination(const std::string& path, const manifest& tree, bool by_name)
    : tree_(tree) {
  split(path);
  if (by_name && top_name_ == ".") {
    std::error_code failure;
    const std::filesystem::path real = std::filesystem::canonical(path, failure);
    if (failure) throw file_error("cannot find its parent directory: " + failure.message());
    split(real);
  }
  const std::optional<file_status> found = status_at(outside(), top_name_);
  if (!found) return;
  if (!S_ISLNK(found->st_mode)) {
    check_may_replace(tree[0], *found);
    return;
  }
  refuse(0, file_error(tree[0].kind == entry_kind::directory
                           ? "is a symbolic link: end the path with / to follow it"
                           : "is a symbolic link: name the file itself"));
  // It is followed only to see whether it leads to the source.
  std::error_code dangling;
  const std::filesystem::path real = std::filesystem::canonical(path, dangling);
  if (dangling) check_not_refused(0);
  split(real);
}

destination::destination(int directory, std::string name, const manifest& tree)
    : tree_(tree),
      // A duplicate would share a lock on the directory, and keep it.
      outside_(checked(::openat(directory, ".", O_PATH | O_CLOEXEC), "open its parent directory")),
      top_name_(std::move(name)) {}

void destination::split(std::string path) {
  constexpr int as_directory = O_PATH | O_DIRECTORY | O_CLOEXEC;
  if (path.ends_with('/')) {
    outside_ = descriptor(::open(path.c_str(), as_directory));
    top_name_ = ".";
    if (outside_) return;
    if (errno != ENOENT || tree_[0].kind != entry_kind::directory) cannot("open it as a directory");
    path.erase(path.find_last_not_of('/') + 1);
  }
  const std::size_t start = path.rfind('/') + 1;
  top_name_ = path.substr(start);
  if (top_name_ == "..") return split(path + "/");
  const std::string parent = start == 0 ? "." : path.substr(0, start);
  outside_ = descriptor(checked(::open(parent.c_str(), as_directory), "open its parent directory"));
}

cursor destination::existing_directories() const {
  return {tree_, [this](int parent, std::size_t index) { return open_directory(parent, index); }};
}

descriptor destination::open_directory(int parent, std::size_t index) const {
  descriptor result =
      try_open(index == 0 ? outside() : parent, name_of(index), O_PATH | O_DIRECTORY);
  if (!result) cannot("open it");
  return result;
}

void destination::check_not_refused(std::size_t index) const {
  if (const auto found = refusals_.find(index); found != refusals_.end()) {
    throw file_error(found->second);
  }
}

bool may_replace(const entry& wanted, const file_status& found) {
  if (wanted.kind == entry_kind::directory) return S_ISDIR(found.st_mode);
  return S_ISREG(found.st_mode) || S_ISLNK(found.st_mode);
}

void check_may_replace(const entry& wanted, const file_status& found) {
  if (may_replace(wanted, found)) return;
  constexpr std::array names{"a file", "a directory", "a symbolic link", "a file"};
  throw file_error(std::string("refused: ") + kind_of(found) + " is in the way of " +
                   names.at(static_cast<std::size_t>(wanted.kind)));
}

}  // namespace cp
