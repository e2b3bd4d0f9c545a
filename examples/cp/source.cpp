#include "source.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <functional>

#include "attributes.hpp"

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

[[noreturn]] void changed_at_source() { throw file_error("changed during the copy"); }

bool is_copied(const file_status& status) {
  return S_ISREG(status.st_mode) || S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode);
}

std::string why_not_copied(const file_status& status) {
  return std::string("is ") + kind_of(status) + ", which is not copied";
}

/// What cannot be opened has no known ACL, and stays its owner's alone.
void narrow_to_acl(entry& next, const descriptor& file) {
  next.mode = file ? mode_within_acl(file.get(), next.mode) : next.mode & S_IRWXU;
}

entry entry_of(const file_status& status) {
  entry result{.seconds = status.st_mtim.tv_sec,
               .nanoseconds = static_cast<std::uint32_t>(status.st_mtim.tv_nsec),
               .owner = status.st_uid,
               .group = status.st_gid,
               .mode = static_cast<std::uint16_t>(status.st_mode & ALLPERMS)};
  if (S_ISREG(status.st_mode)) result.size = status.st_size;
  if (S_ISDIR(status.st_mode)) result.kind = entry_kind::directory;
  if (S_ISLNK(status.st_mode)) result.kind = entry_kind::link;
  return result;
}

}  // namespace

source::version source::version::of(const file_status& status) {
  // An empty file cannot be torn, and a destination that has a hard link to it may remove that.
  return {stamp::of(status), status.st_size == 0 ? 0 : nanoseconds_of(status.st_ctim)};
}

source::source(const std::string& path)
    : path_(path),
      cursor_(tree_, [this](int parent, std::size_t index) { return open(parent, index); }),
      block_(block_size),
      again_(block_size) {
  file_status status{};
  checked(::stat(path.c_str(), &status), "read it");
  // Merely opening a device may do something.
  if (!is_copied(status)) throw file_error(why_not_copied(status));
  top_ = descriptor(checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "read it"));
  status = status_of(top_.get());
  entry top = entry_of(status);
  narrow_to_acl(top, top_);
  tree_.add(std::move(top), 0);
  identities_.push_back(identity::of(top_.get()));
  versions_.push_back(version::of(status));
  if (S_ISDIR(status.st_mode)) list_beneath_top();
  checksums_.resize(tree_.blocks());
}

std::pair<int, std::string> source::location_of(std::size_t index) {
  if (tree_[index].kind == entry_kind::directory) {
    const int directory = cursor_.enter(index);
    checked(::faccessat(directory, ".", X_OK, AT_EACCESS), "read it");
    return {directory, "."};
  }
  std::error_code failure;
  const std::filesystem::path real = std::filesystem::canonical(path_, failure);
  if (failure) throw file_error("cannot find it: " + failure.message(), failure.value());
  beside_top_ = try_open(AT_FDCWD, real.parent_path(), O_PATH);
  if (!beside_top_) cannot("find it");
  return {beside_top_.get(), real.filename()};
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
    const auto leave_out = [&](const std::string& cause) {
      left_out_.add(above == 0 ? name : tree_.path_of(above) + "/" + name, cause);
    };
    try {
      if (name.starts_with(own_prefix)) throw file_error("belongs to an unfinished coppice-cp");
      const std::optional<file_status> status = status_at(cursor_.enter(above), name);
      if (!status) throw file_error("was removed during the copy");
      if (!is_copied(*status)) {
        leave_out(why_not_copied(*status));
        continue;
      }
      list(cursor_.enter(above), name, *status, levels.size());
      if (tree_[index].kind != entry_kind::directory) continue;
      levels.push_back({index, sorted_names_in(cursor_.enter(index))});
    } catch (const file_error& failure) {
      leave_out(failure.what());
      tree_.mark_incomplete(index < tree_.size() ? index : above);
    }
  }
}

void source::list(int directory, const std::string& name, const file_status& status,
                  std::size_t depth) {
  entry next = entry_of(status);
  next.name = name;
  if (next.kind == entry_kind::link) {
    next.target = link_target(directory, name);
  } else if ((next.mode & (S_IRWXG | S_IRWXO)) != 0) {
    narrow_to_acl(next, try_open(directory, name, O_RDONLY));
  }
  if (next.kind == entry_kind::directory) {
    const descriptor found = try_open(directory, name, O_PATH);
    if (!found) cannot("read it");
    identities_.push_back(identity::of(found.get()));
  }
  try {
    tree_.add(std::move(next), depth);
  } catch (const bad_manifest& refusal) {
    throw file_error(refusal.what());
  }
  versions_.push_back(version::of(status));
}

descriptor source::open(int directory, std::size_t index) const {
  if (index == 0) return descriptor(checked(::fcntl(top_.get(), F_DUPFD_CLOEXEC, 0), "read it"));
  const int only = tree_[index].kind == entry_kind::directory ? O_DIRECTORY : 0;
  descriptor result = try_open(directory, tree_[index].name, O_RDONLY | only);
  if (!result) cannot("read it");
  return result;
}

void source::read_into(std::span<std::byte> data, std::size_t index, std::uint64_t block) {
  if (!file_ || file_index_ != index) {
    file_ = open(index == 0 ? -1 : cursor_.enter(tree_.parent_of(index)), index);
    file_index_ = index;
  }
  if (read_at(file_.get(), block * block_size, data) != data.size()) changed_at_source();
  const checksum now = checksum_of(data);
  checksum& first = checksums_[tree_.first_block_of(index) + block];
  if (first == 0) first = now;
  if (first != now) changed_at_source();
}

void source::check_version(std::size_t index) const {
  if (version::of(status_of(file_.get())) != versions_[index]) changed_at_source();
}

std::span<const std::byte> source::read(std::size_t index, std::uint64_t block) {
  const std::span data = std::span(block_).first(tree_[index].length_of(block));
  read_into(data, index, block);
  check_version(index);
  return data;
}

void source::check_block(std::size_t index, std::uint64_t block) {
  read_into(std::span(again_).first(tree_[index].length_of(block)), index, block);
}

void source::check_end(std::size_t index) {
  if (read_at(file_.get(), tree_[index].size, std::span(again_).first(1)) != 0) {
    throw file_error("holds more than its size says");  // as files of /proc do
  }
}

}  // namespace cp
