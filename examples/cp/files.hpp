// The system's file calls, with failures as exceptions.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace cp {

/// What is wrong with one file. It is reported, and the copy goes on.
class file_error : public std::runtime_error {
 public:
  explicit file_error(const std::string& cause, int number = 0)
      : std::runtime_error(cause), number_(number) {}

  /// The value of errno, or 0 if no system call failed.
  int number() const { return number_; }

 private:
  int number_;
};

/// Throws "cannot `action`: " and what errno says.
[[noreturn]] void cannot(const char* action);

[[noreturn]] inline void changed_here() { throw file_error("changed here during the copy"); }

[[noreturn]] inline void written_by_another() {
  throw file_error("another coppice-cp is writing it");
}

/// How many links Linux follows in one path.
inline constexpr int longest_link_chain = 40;

inline int checked(int result, const char* action) {
  if (result < 0) cannot(action);
  return result;
}

class descriptor {
 public:
  explicit descriptor(int number = -1) : number_(number) {}
  descriptor(descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  descriptor& operator=(descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~descriptor();

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

using file_status = struct stat;

/// Tells whether a file is still the one that was seen.
struct stamp {
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::uint64_t modified = 0;

  static stamp of(const file_status& status);
  bool operator==(const stamp&) const = default;
};

/// It wraps round, so it serves only to compare for equality.
std::uint64_t nanoseconds_of(const timespec& time);

/// Never follows a link and never waits for a pipe. A failure is empty, and leaves errno.
descriptor try_open(int directory, const std::string& name, int flags);

/// The same, but it follows links.
descriptor try_follow(int directory, const std::string& name, int flags);

/// Returns false only if another holds the lock. Not all file systems have locks.
bool try_lock(const descriptor& file);

/// It also returns false if the file has lost that name meanwhile.
bool try_lock_as(const descriptor& file, int directory, const std::string& name);

/// Whether another holds its lock. The file need be open only for reading.
bool is_locked(const descriptor& file);

file_status status_of(int file);

/// Of a link itself. Empty if there is no such name.
std::optional<file_status> status_at(int directory, const std::string& name);

/// Whether the file may also be reached by another path: a hard link, or a bind mount.
bool has_other_name(int file);

/// Of a directory.
bool is_mount_point(int directory, const std::string& name);

std::string link_target(int directory, const std::string& name);

std::vector<std::string> names_in(int directory);

/// Visits each directory beneath this one that can be reached. It follows no link.
void for_directories_beneath(int directory, const std::function<void(int)>& visit);

/// That directory and those above it, as far as they can be reached.
std::vector<descriptor> directories_up_from(int directory);

/// Where it is now, with no link on the way. Empty if the system does not tell.
std::string path_of(int directory);

/// The last in order comes first.
std::vector<std::string> sorted_names_in(int directory);

/// Returns how many bytes there were, which is less than asked for only at the file's end.
std::size_t read_at(int file, std::uint64_t offset, std::span<std::byte> room);
void write_at(int file, std::uint64_t offset, std::span<const std::byte> data);

/// Such as "a directory" or "a socket".
const char* kind_of(const file_status& status);

}  // namespace cp
