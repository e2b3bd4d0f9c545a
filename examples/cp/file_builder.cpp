#include "file_builder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "own_files.hpp"

namespace cp {
namespace {

[[noreturn]] void changed_here() { throw file_error("changed here during the copy"); }

[[noreturn]] void written_by_another() { throw file_error("another coppice-cp is writing it"); }

}  // namespace

file_builder::file_builder(int directory, std::string name, const entry& wanted,
                           const holding& held)
    : directory_(directory),
      name_(std::move(name)),
      partial_name_(partial_name(name_)),
      wanted_(wanted),
      held_(held) {
  if (const std::optional<file_status> found = status_at(directory, name_)) {
    check_may_replace(wanted, *found);
    if (stamp::of(*found) == held.old_file) old_ = try_open(directory, name_, O_RDONLY);
  }
}

file_builder::~file_builder() {
  if (partial_ && !worth_keeping_) ::unlinkat(directory_, partial_name_.c_str(), 0);
}

bool file_builder::old_file_will_do() const {
  return !partial_ && old_ && held_.old_file.size == wanted_.size;
}

std::span<const std::byte> file_builder::old_block(std::uint64_t block) {
  buffer_.resize(wanted_.length_of(block));
  if (read_at(old_.get(), block * block_size, buffer_) != buffer_.size()) changed_here();
  return buffer_;
}

void file_builder::add(std::span<const std::byte> block) {
  bool same = old_file_will_do();
  try {
    same = same &&
           (block.empty() || std::memcmp(old_block(next_).data(), block.data(), block.size()) == 0);
  } catch (const file_error&) {
    same = false;  // a bad sector is mended like any other damage
  }
  if (!same) {
    diverge();
    write_at(partial_.get(), next_ * block_size, block);
    worth_keeping_ = wanted_.blocks() > 1;
  }
  ++next_;
}

void file_builder::add(origin from) {
  if (from == origin::partial_file) {
    diverge();
    if (!resumed_) changed_here();
  } else if (from == origin::nowhere || !old_) {
    changed_here();
  } else if (!old_file_will_do()) {
    diverge();
    write_at(partial_.get(), next_ * block_size, old_block(next_));
  }
  ++next_;
}

void file_builder::diverge() {
  if (partial_) return;
  open_partial();
  for (std::uint64_t block = 0; block < next_; ++block) {
    write_at(partial_.get(), block * block_size, old_block(block));
  }
}

void file_builder::open_partial() {
  constexpr int anew = O_RDWR | O_CREAT | O_EXCL;
  descriptor file = try_open(directory_, partial_name_, anew);
  if (!file && errno == EEXIST) {
    file = try_open(directory_, partial_name_, O_RDWR);
    if (file) lock(file);
    resumed_ = file && stamp::of(status_of(file.get())) == held_.partial_file;
    if (!resumed_) {
      checked(::unlinkat(directory_, partial_name_.c_str(), 0), "remove an old partial file");
      file = try_open(directory_, partial_name_, anew);
    }
  }
  if (!file) cannot("create it");
  lock(file);
  partial_ = std::move(file);
  worth_keeping_ = resumed_;
}

/// Keeps out another job, and a rank that was given up and then woke. Not all file systems lock.
void file_builder::lock(const descriptor& file) const {
  if (::flock(file.get(), LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) written_by_another();
  const std::optional<file_status> named = status_at(directory_, partial_name_);
  if (!named || named->st_ino != status_of(file.get()).st_ino) written_by_another();
}

/// Owners are not copied, and a program must not come to run as someone else.
unsigned file_builder::mode_for(const file_status& file) const {
  unsigned mode = wanted_.mode;
  if (file.st_uid != wanted_.owner) mode &= ~unsigned{S_ISUID};
  if (file.st_gid != wanted_.group) mode &= ~unsigned{S_ISGID};
  return mode;
}

bool file_builder::finish() {
  const auto old_status = [&] {
    const file_status status = status_of(old_.get());
    if (stamp::of(status) != held_.old_file) changed_here();
    return status;
  };
  if (old_file_will_do()) {
    const file_status old = old_status();
    // Another name of the file may lie outside the destination, and must keep its mode and time.
    if (old.st_nlink == 1 || has_mode_and_time(old, mode_for(old), wanted_)) {
      if (held_.partial_file.inode != 0) open_partial();  // to remove it, unless it is in use
      discard();
      set_mode_and_time(old_.get(), old, mode_for(old), wanted_);
      return false;
    }
  }
  diverge();
  if (old_) old_status();
  if (resumed_) {
    checked(::ftruncate(partial_.get(), static_cast<off_t>(wanted_.size)), "write");
  }
  // A network file system may report a full disk only on closing. The original keeps the lock.
  checked(::close(checked(::fcntl(partial_.get(), F_DUPFD_CLOEXEC, 0), "write")), "write");
  const file_status fresh = status_of(partial_.get());
  set_mode_and_time(partial_.get(), fresh, mode_for(fresh), wanted_);
  checked(::renameat(directory_, partial_name_.c_str(), directory_, name_.c_str()),
          "put it in place");
  partial_ = descriptor();
  return true;
}

}  // namespace cp
