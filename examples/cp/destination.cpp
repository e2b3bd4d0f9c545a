#include "destination.hpp"

#include <fcntl.h>

#include <array>
#include <cerrno>

namespace cp {

destination::destination(const std::string& path, const manifest& tree, const identity& source)
    : tree_(tree), source_(source) {
  const descriptor existing(::open(path.c_str(), O_PATH | O_CLOEXEC));
  is_source_ = existing && identity::of(existing.get()).is(source);
  if (is_source_) return;
  split(path);
  if (tree[0].kind == entry_kind::directory) check_not_in_source();
  const std::optional<file_status> found = status_at(outside(), top_name_);
  if (!found) return;
  if (S_ISLNK(found->st_mode)) {
    throw file_error(tree[0].kind == entry_kind::directory
                         ? "is a symbolic link: end the path with / to follow it"
                         : "is a symbolic link: name the file itself");
  }
  check_may_replace(tree[0], *found);
}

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

void destination::check_not_in_source() const {
  descriptor above = try_open(outside(), ".", O_PATH);
  for (identity below; above; above = try_open(above.get(), "..", O_PATH)) {
    const identity here = identity::of(above.get());
    if (here.is(source_)) throw file_error("lies inside the source");
    if (here.device == below.device && here.inode == below.inode) return;
    below = here;
  }
}

bool may_replace(const entry& wanted, const file_status& found) {
  if (wanted.kind == entry_kind::directory) return S_ISDIR(found.st_mode);
  return S_ISREG(found.st_mode) || S_ISLNK(found.st_mode);
}

void check_may_replace(const entry& wanted, const file_status& found) {
  if (may_replace(wanted, found)) return;
  constexpr std::array names{"a file", "a directory", "a symbolic link"};
  throw file_error(std::string("refused: ") + kind_of(found) + " is in the way of " +
                   names.at(static_cast<std::size_t>(wanted.kind)));
}

bool has_mode_and_time(const file_status& found, unsigned mode, const entry& wanted) {
  return (found.st_mode & ALLPERMS) == mode && has_time(found, wanted);
}

void set_mode_and_time(int file, const file_status& found, unsigned mode, const entry& wanted) {
  const std::array times{timespec{0, UTIME_OMIT}, time_of(wanted)};
  if (!has_time(found, wanted)) checked(::futimens(file, times.data()), "set its time");
  if ((found.st_mode & ALLPERMS) != mode) checked(::fchmod(file, mode), "set its mode");
}

}  // namespace cp
