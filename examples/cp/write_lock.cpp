#include "write_lock.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <optional>
#include <span>
#include <thread>

#include "attributes.hpp"
#include "own_files.hpp"

namespace cp {
namespace {

/// Anyone can put a file into a directory such as /tmp, and must not stop all copies beneath it.
bool is_binding(const file_status& lock, const file_status& directory) {
  return (directory.st_mode & S_ISVTX) == 0 || lock.st_uid == 0 || lock.st_uid == ::geteuid() ||
         lock.st_uid == directory.st_uid;
}

bool lists(const descriptor& file, const std::string& path) {
  std::string text(status_of(file.get()).st_size + 1, '\0');
  read_at(file.get(), 0, std::as_writable_bytes(std::span(text)).subspan(1));
  return text.find('\0' + path + '\0') != std::string::npos;
}

/// With a `path`, only a lock that lists it counts.
void check_lock(int directory, const std::string& top_name, const std::string& path = "") {
  descriptor file = try_open(directory, claim_name(top_name, lock_token), O_RDONLY);
  if (file && is_binding(status_of(file.get()), status_of(directory)) && is_locked(file) &&
      (path.empty() || lists(file, path))) {
    throw locked_out(std::move(file));
  }
}

}  // namespace

write_lock::write_lock(int directory, const std::string& top_name, std::string_view paths)
    : directory_(try_open(directory, ".", O_PATH)),
      name_(claim_name(top_name, lock_token)),
      is_inside_(top_name == ".") {
  // A file that another rank is just making or removing is not locked either, but not for long.
  constexpr int most_tries = 40;
  for (int tries = 1; !try_take(); ++tries) {
    if (is_locked(try_open(directory, name_, O_RDONLY))) return;
    if (tries == most_tries) throw file_error("cannot remove the stale lock " + name_);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  try {
    write_at(file_.get(), 0, std::as_bytes(std::span(paths)));
    // On a network file system, other hosts see it only once it has been closed.
    checked(::close(checked(::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0), "write")), "write");
  } catch (const file_error&) {
    release();
    throw;
  }
}

write_lock::~write_lock() { release(); }

bool write_lock::try_take() {
  remove_unless_locked(directory_.get(), name_);
  descriptor file = try_open(directory_.get(), name_, O_RDWR | O_CREAT | O_EXCL);
  if (!file && errno != EEXIST) cannot("write there");
  if (!file) return false;
  ::fchmod(file.get(), S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);  // ranks may be different users
  if (!try_lock_as(file, directory_.get(), name_)) return false;
  file_ = std::move(file);
  return true;
}

void write_lock::release() noexcept try {
  if (!file_) return;
  std::optional<quiet_change> unlocked;
  if (is_inside_) unlocked.emplace(directory_.get());
  ::unlinkat(directory_.get(), name_.c_str(), 0);
  file_ = descriptor();
} catch (const file_error&) {
  return;  // the directory is gone
}

void write_lock::check(const destination& place, const write_lock* own) {
  if (own && !own->file_) throw locked_out(try_open(own->directory_.get(), own->name_, O_RDONLY));
  const std::string& name = place.name_of(0);
  const descriptor top = try_open(place.outside(), name, O_PATH | O_DIRECTORY);
  if (top && !(own && own->is_inside_)) check_lock(top.get(), ".");

  const descriptor parent = try_open(place.outside(), name == "." ? ".." : ".", O_PATH);
  std::filesystem::path rest = path_of(place.outside());
  if (name != ".") rest /= name;
  std::string beneath;
  for (const descriptor& above : directories_up_from(parent.get())) {
    const std::string step = rest.filename();
    if (step.empty()) return;
    if (!beneath.empty() || !own || own->is_inside_) check_lock(above.get(), step);
    beneath.insert(0, beneath.empty() ? step : step + "/");
    check_lock(above.get(), ".", beneath);
    rest = rest.parent_path();
  }
}

}  // namespace cp
