#include "source.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>

#include "attributes.hpp"
#include "holes.hpp"
#include "links.hpp"

namespace cp {
namespace {

bool is_copied(const file_status& status) {
  return S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode);
}

std::string why_not_copied(const file_status& status) {
  return std::string("is ") + kind_of(status) + ", which is not copied";
}

bool may_have_holes(const file_status& status) {
  constexpr off_t unit = 512;
  return S_ISREG(status.st_mode) && status.st_blocks * unit < status.st_size;
}

/// What cannot be opened has no known ACL, and stays its owner's alone.
void narrow_to_acl(entry& next, const descriptor& file) {
  next.mode = file ? mode_within_acl(file.get(), next.mode) : next.mode & S_IRWXU;
}

}  // namespace

source::version source::version::of(const file_status& status) {
  // An empty file cannot be torn, and a destination that has a hard link to it may remove that.
  return {stamp::of(status), status.st_size == 0 ? 0 : nanoseconds_of(status.st_ctim)};
}

source::source(const settings& asked)
    : asked_(asked),
      cursor_(tree_, [this](int parent, std::size_t index) { return open(parent, index); }) {
  file_status status{};
  checked(::stat(asked.source.c_str(), &status), "read it");
  // Merely opening a device may do something.
  if (!is_copied(status)) throw file_error(why_not_copied(status));
  top_ = descriptor(
      checked(::open(asked.source.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "read it"));
  status = status_of(top_.get());
  entry top = entry_of(status);
  narrow_to_acl(top, top_);
  if (may_have_holes(status)) find_holes(top_.get(), top);
  tree_.add(std::move(top), 0);
  identities_.push_back(identity::of(top_.get()));
  versions_.push_back(version::of(status));
  if (S_ISDIR(status.st_mode)) list_beneath_top();
  first_names_.clear();
  check_fits_in_memory(tree_);
}

std::pair<int, std::string> source::location_of(std::size_t index) {
  if (tree_[index].kind == entry_kind::directory) {
    const int directory = cursor_.enter(index);
    checked(::faccessat(directory, ".", X_OK, AT_EACCESS), "read it");
    return {directory, "."};
  }
  std::error_code failure;
  const std::filesystem::path real = std::filesystem::canonical(asked_.source, failure);
  if (failure) throw file_error("cannot find it: " + failure.message(), failure.value());
  beside_top_ = try_open(AT_FDCWD, real.parent_path(), O_PATH);
  if (!beside_top_) cannot("find it");
  return {beside_top_.get(), real.filename()};
}

descriptor source::open_outlier(const outlier& which) {
  const int directory = cursor_.enter(which.directory);
  if (which.holds_target) return holder_of(directory, which.name);
  descriptor found = open_name(directory, which.name, O_PATH | O_DIRECTORY);
  if (!found) cannot("read it");
  return found;
}

void source::add_outlier(outlier next) {
  const descriptor top = open_outlier(next);
  identity found = identity::of(top.get());
  found.holds_target = next.holds_target ? 1 : 0;
  if (next.holds_target && !holders_.emplace(found.device, found.inode).second) return;
  identities_.push_back(found);
  if (next.is_subtree) {
    for_directories_beneath(top.get(), [&](int directory) {
      try {
        identities_.push_back(identity::of(directory));
      } catch (const file_error&) {
        return;  // a broken mount that is excluded must not spoil the copy
      }
    });
  }
  outliers_.push_back(std::move(next));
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
    const std::size_t above = parent;
    const std::size_t index = tree_.size();
    try {
      const std::optional<file_status> status = examine(above, name);
      if (!status) continue;
      if (!is_copied(*status)) {
        left_out_.add(tree_.path_in(above, name), why_not_copied(*status));
        continue;
      }
      list(above, name, *status);
      if (tree_[index].kind != entry_kind::directory) continue;
      levels.push_back({index, sorted_names_in(cursor_.enter(index))});
    } catch (const file_error& failure) {
      left_out_.add(tree_.path_in(above, name), failure.what());
      tree_.mark_incomplete(index < tree_.size() ? index : above);
    }
  }
}

/// The status of what is to be copied under this name. Empty if it is excluded.
std::optional<file_status> source::examine(std::size_t parent, const std::string& name) {
  const int directory = cursor_.enter(parent);
  std::string cause = "was removed during the copy";
  std::optional<file_status> status = status_at(directory, name);
  const bool follows = asked_.copy_links && status && S_ISLNK(status->st_mode);
  if (follows) status = status_through(directory, name, cause);
  const bool is_directory = status && S_ISDIR(status->st_mode);
  if (!asked_.rules.empty() && asked_.rules.excludes(tree_.path_in(parent, name), is_directory)) {
    if (is_directory) add_outlier({parent, name, false, !follows});
    return std::nullopt;
  }
  if (name.starts_with(own_prefix)) throw file_error("belongs to an unfinished coppice-cp");
  if (!status) throw file_error(cause);
  if (follows && S_ISREG(status->st_mode)) add_outlier({parent, name, true});
  if (asked_.copy_links && is_directory) check_no_loop(parent, *status);
  return status;
}

void source::check_no_loop(std::size_t parent, const file_status& directory) {
  for (std::size_t above = parent;; above = tree_.parent_of(above)) {
    if (versions_[above].contents.inode == directory.st_ino &&
        status_of(cursor_.enter(above)).st_dev == directory.st_dev) {
      throw file_error("leads round in a loop, to a directory above it");
    }
    if (above == 0) return;
  }
}

void source::list(std::size_t parent, const std::string& name, const file_status& status) {
  const int directory = cursor_.enter(parent);
  entry next = entry_of(status);
  next.name = name;
  if (next.kind == entry_kind::link) {
    next.target = link_target(directory, name);
  } else if ((next.mode & (S_IRWXG | S_IRWXO)) != 0 || may_have_holes(status)) {
    const descriptor file = open_name(directory, name, O_RDONLY);
    narrow_to_acl(next, file);
    if (file && may_have_holes(status)) find_holes(file.get(), next);
    // Nothing of a file that is all hole is read later.
    if (next.sparse && version::of(status_of(file.get())) != version::of(status)) {
      changed_at_source();
    }
  }
  if (next.kind == entry_kind::directory) {
    const descriptor found = open_name(directory, name, O_PATH);
    if (!found) cannot("read it");
    identities_.push_back(identity::of(found.get()));
  }
  const bool has_names = next.kind == entry_kind::file && status.st_nlink > 1;
  const auto first = first_names_.find({status.st_dev, status.st_ino});
  if (has_names && first != first_names_.end() && versions_[first->second] == version::of(status)) {
    next.kind = entry_kind::hard_link;
    next.same_as = first->second;
    next.holes.clear();
    next.size = 0;
    next.sparse = false;
  }
  try {
    tree_.add(std::move(next), tree_.depth_of(parent) + 1);
  } catch (const bad_manifest& refusal) {
    throw file_error(refusal.what());
  }
  if (has_names) first_names_.try_emplace({status.st_dev, status.st_ino}, tree_.size() - 1);
  versions_.push_back(version::of(status));
  if (S_ISREG(status.st_mode) && ::faccessat(directory, name.c_str(), R_OK, AT_EACCESS) < 0 &&
      errno == EACCES && !open_name(directory, name, O_RDONLY)) {
    closed_files_.push_back(tree_.size() - 1);
  }
}

descriptor source::open_name(int directory, const std::string& name, int flags) const {
  return asked_.copy_links ? try_follow(directory, name, flags) : try_open(directory, name, flags);
}

descriptor source::open(int directory, std::size_t index) const {
  if (index == 0) return descriptor(checked(::fcntl(top_.get(), F_DUPFD_CLOEXEC, 0), "read it"));
  const int only = tree_[index].kind == entry_kind::directory ? O_DIRECTORY : 0;
  descriptor result = open_name(directory, tree_[index].name, O_RDONLY | only);
  if (!result) cannot("read it");
  return result;
}

source::reader::reader(const source& from)
    : from_(from), cursor_(from.tree_, [&from](int parent, std::size_t index) {
        return from.open(parent, index);
      }) {}

int source::reader::open(std::size_t index) {
  if (!file_ || file_index_ != index) {
    file_ = from_.open(index == 0 ? -1 : cursor_.enter(from_.tree_.parent_of(index)), index);
    file_index_ = index;
  }
  return file_.get();
}

void source::reader::read(std::size_t index, std::uint64_t block, std::span<std::byte> into) {
  const int file = open(index);
  if (read_at(file, block * block_size, into) != into.size() ||
      version::of(status_of(file)) != from_.versions_[index]) {
    changed_at_source();
  }
}

void source::reader::check_end(std::size_t index) {
  std::array<std::byte, 1> more{};
  if (read_at(open(index), from_.tree_[index].size, more) != 0) {
    throw file_error("holds more than its size says");  // as files of /proc do
  }
}

}  // namespace cp
