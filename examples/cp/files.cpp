#include "files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>
#include <system_error>
#include <thread>

namespace cp {
namespace {

/// Not all file systems tell which names are those of directories.
std::vector<std::string> read_names(int directory, bool only_directories) {
  const int own = checked(::openat(directory, ".", O_RDONLY | O_CLOEXEC), "list it");
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::fdopendir(own), ::closedir);
  if (!listing) {
    const descriptor unused(own);
    cannot("list it");
  }
  std::vector<std::string> names;
  for (errno = 0; const dirent* next = ::readdir(listing.get()); errno = 0) {
    const std::string_view name = next->d_name;
    if (only_directories && next->d_type != DT_DIR && next->d_type != DT_UNKNOWN) continue;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) cannot("list it");
  return names;
}

}  // namespace

void cannot(const char* action) {
  const int number = errno;
  throw file_error("cannot " + std::string(action) + ": " + std::generic_category().message(number),
                   number);
}

descriptor::~descriptor() {
  const int number = errno;
  if (number_ >= 0) ::close(number_);
  errno = number;
}

std::uint64_t nanoseconds_of(const timespec& time) {
  return static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

stamp stamp::of(const file_status& status) {
  return {status.st_ino, static_cast<std::uint64_t>(status.st_size),
          nanoseconds_of(status.st_mtim)};
}

descriptor try_open(int directory, const std::string& name, int flags) {
  return try_follow(directory, name, flags | O_NOFOLLOW);
}

descriptor try_follow(int directory, const std::string& name, int flags) {
  flags |= O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
  // A lease, as Samba and NFS servers hold, is asked back by each try. Linux breaks it after 45 s.
  const auto limit = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    const int file = ::openat(directory, name.c_str(), flags, S_IRUSR | S_IWUSR);
    if (file >= 0 || errno != EWOULDBLOCK || std::chrono::steady_clock::now() > limit)
      return descriptor(file);
  }
}

bool try_lock(const descriptor& file) {
  return ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

bool try_lock_as(const descriptor& file, int directory, const std::string& name) {
  if (!try_lock(file)) return false;
  const std::optional<file_status> named = status_at(directory, name);
  return named && named->st_ino == status_of(file.get()).st_ino;
}

bool is_locked(const descriptor& file) {
  if (::flock(file.get(), LOCK_SH | LOCK_NB) < 0) return errno == EWOULDBLOCK;
  ::flock(file.get(), LOCK_UN);
  return false;
}

file_status status_of(int file) {
  file_status status{};
  checked(::fstat(file, &status), "examine it");
  return status;
}

std::optional<file_status> status_at(int directory, const std::string& name) {
  file_status status{};
  if (::fstatat(directory, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) return status;
  if (errno != ENOENT) cannot("examine it");
  return std::nullopt;
}

bool has_other_name(int file) {
  struct statx status{};
  return ::statx(file, "", AT_EMPTY_PATH, STATX_NLINK, &status) != 0 || status.stx_nlink > 1 ||
         (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

bool is_mount_point(int directory, const std::string& name) {
  struct statx status{};
  checked(::statx(directory, name.c_str(), AT_SYMLINK_NOFOLLOW, 0, &status), "examine it");
  const std::optional<file_status> found = status_at(directory, name);
  return (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 ||
         (found && found->st_dev != status_of(directory).st_dev);
}

std::string link_target(int directory, const std::string& name) {
  std::array<char, PATH_MAX> text{};
  const ssize_t length = ::readlinkat(directory, name.c_str(), text.data(), text.size());
  if (length < 0) cannot("read the link");
  return {text.data(), static_cast<std::size_t>(length)};
}

std::vector<std::string> names_in(int directory) { return read_names(directory, false); }

void for_directories_beneath(int directory, const std::function<void(int)>& visit) {
  struct level {
    descriptor handle;
    std::vector<std::string> names;
  };
  std::vector<level> levels;
  const auto descend = [&](descriptor next) {
    try {
      std::vector<std::string> names = read_names(next.get(), true);
      levels.push_back({std::move(next), std::move(names)});
    } catch (const file_error&) {
      return;  // it is closed or gone
    }
  };
  descend(try_open(directory, ".", O_PATH));
  while (!levels.empty()) {
    level& last = levels.back();
    if (last.names.empty()) {
      levels.pop_back();
      continue;
    }
    descriptor next = try_open(last.handle.get(), last.names.back(), O_PATH | O_DIRECTORY);
    last.names.pop_back();
    if (!next) continue;
    visit(next.get());
    descend(std::move(next));
  }
}

std::vector<descriptor> directories_up_from(int directory) {
  std::vector<descriptor> all;
  file_status last{};
  for (descriptor at = try_open(directory, ".", O_PATH); at;
       at = try_open(all.back().get(), "..", O_PATH)) {
    const file_status here = status_of(at.get());
    if (here.st_dev == last.st_dev && here.st_ino == last.st_ino) break;
    last = here;
    all.push_back(std::move(at));
  }
  return all;
}

std::string path_of(int directory) {
  std::error_code unknown;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(directory), unknown);
}

std::vector<std::string> sorted_names_in(int directory) {
  std::vector<std::string> names = names_in(directory);
  // A directory that changes while it is listed may give a name twice.
  std::ranges::sort(names, std::greater{});
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

std::size_t read_at(int file, std::uint64_t offset, std::span<std::byte> room) {
  std::size_t done = 0;
  while (done < room.size()) {
    const ssize_t count =
        ::pread(file, &room[done], room.size() - done, static_cast<off_t>(offset + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) cannot("read");
    if (count > 0) done += count;
  }
  return done;
}

void write_at(int file, std::uint64_t offset, std::span<const std::byte> data) {
  for (std::size_t done = 0; done < data.size();) {
    const ssize_t count =
        ::pwrite(file, &data[done], data.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) cannot("write");
    if (count > 0) done += count;
  }
}

const char* kind_of(const file_status& status) {
  switch (status.st_mode & S_IFMT) {
    case S_IFREG:
      return "a file";
    case S_IFDIR:
      return "a directory";
    case S_IFLNK:
      return "a symbolic link";
    case S_IFIFO:
      return "a named pipe";
    case S_IFSOCK:
      return "a socket";
    default:
      return "a device";
  }
}

}  // namespace cp
