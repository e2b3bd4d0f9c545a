#include "file_builder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "attributes.hpp"
#include "holes.hpp"
#include "link_maker.hpp"
#include "own_files.hpp"

namespace cp {

file_builder::file_builder(int directory, std::string name, const entry& wanted,
                           const holding& held, int old_directory, hasher hash)
    : directory_(directory),
      old_directory_(old_directory),
      name_(std::move(name)),
      partial_name_(partial_name(name_)),
      wanted_(wanted),
      held_(held),
      hash_(hash) {
  if (const std::optional<file_status> found = status_at(directory, name_)) {
    check_may_replace(wanted, *found);
  }
  if (held.old_file.inode == 0) return;
  const std::optional<file_status> old = status_at(old_directory, name_);
  if (old && stamp::of(*old) == held.old_file) old_ = try_open(old_directory, name_, O_RDONLY);
}

file_builder::~file_builder() {
  if (partial_ && !worth_keeping_) ::unlinkat(directory_, partial_name_.c_str(), 0);
}

bool file_builder::old_file_will_do() const {
  return !partial_ && old_ && held_.old_file.size == wanted_.size;
}

std::span<const std::byte> file_builder::read_block(const descriptor& file, std::uint64_t block) {
  buffer_.resize(wanted_.length_of(block));
  if (read_at(file.get(), block * block_size, buffer_) != buffer_.size()) changed_here();
  return buffer_;
}

void file_builder::write_block(std::uint64_t block, std::span<const std::byte> data) {
  (wanted_.sparse ? write_sparsely : write_at)(partial_.get(), block * block_size, data);
}

void file_builder::make_hole(std::uint64_t block) {
  if (resumed_) clear_range(partial_.get(), block * block_size, wanted_.length_of(block));
}

void file_builder::copy_old_block(std::uint64_t block) {
  if (wanted_.is_hole(block)) return make_hole(block);
  const std::span data = read_block(old_, block);
  if (hashes_[block] == digest{}) hashes_[block] = hash_(data);
  write_block(block, data);
}

void file_builder::add(std::span<const std::byte> block, const digest& hash) {
  const std::uint64_t next = hashes_.size();
  bool same = old_file_will_do();
  try {
    same = same && (block.empty() ||
                    std::memcmp(read_block(old_, next).data(), block.data(), block.size()) == 0);
  } catch (const file_error&) {
    same = false;  // a bad sector is mended like any other damage
  }
  if (!same) {
    diverge();
    write_block(next, block);
    worth_keeping_ = wanted_.blocks() > 1;
  }
  hashes_.push_back(hash);
}

void file_builder::add(const held_block& block) {
  const bool is_old = block.from == origin::old_file;
  if (block.from == origin::nowhere || (is_old && !old_)) changed_here();
  if (!is_old || !old_file_will_do()) diverge();
  if (block.from == origin::partial_file && !resumed_) changed_here();
  hashes_.push_back(block.hash);
  if (block.from == origin::hole) make_hole(hashes_.size() - 1);
  if (is_old && partial_) copy_old_block(hashes_.size() - 1);
}

void file_builder::add_all_of(const descriptor& file) {
  for (std::uint64_t block = 0; block < wanted_.blocks(); ++block) {
    read_block(file, block);
    add(std::exchange(buffer_, {}));
  }
}

void file_builder::diverge() {
  if (partial_) return;
  open_partial();
  for (std::uint64_t block = 0; block < hashes_.size(); ++block) copy_old_block(block);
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
  if (resumed_) ::fchmod(file.get(), S_IRUSR | S_IWUSR);  // its last run may have opened it up
  partial_ = std::move(file);
  worth_keeping_ = resumed_;
}

/// Keeps out another job, and a rank that was given up and then woke.
void file_builder::lock(const descriptor& file) const {
  if (!try_lock_as(file, directory_, partial_name_)) written_by_another();
}

/// Another name of the file may lie outside the destination, and must keep its attributes.
bool file_builder::keep_old_file() {
  const file_status old = status_of(old_.get());
  if (stamp::of(old) != held_.old_file) changed_here();
  const bool is_right = has_attributes(old_.get(), wanted_);
  const bool may_change =
      old.st_uid == ::geteuid() || (::geteuid() == 0 && old.st_uid == wanted_.owner);
  if (!is_right && (!may_change || has_other_name(old_.get()))) return false;
  if (held_.partial_file.inode != 0) open_partial();  // to remove it, unless it is in use
  discard();
  if (!is_right) set_attributes(old_.get(), wanted_);
  return true;
}

bool file_builder::link_lent_file(const std::function<void()>& before_change) {
  return has_attributes(old_.get(), wanted_) &&
         make_hard_link({old_directory_, name_, held_.old_file}, directory_, wanted_,
                        before_change);
}

/// The lock binds only this program, so another may have cut, changed or replaced the file.
void file_builder::check_partial() {
  for (std::uint64_t block = 0; block < hashes_.size(); ++block) {
    const bool is_right =
        wanted_.is_hole(block)
            ? reads_as_zeros(partial_.get(), block * block_size, wanted_.length_of(block))
            : hash_(read_block(partial_, block)) == hashes_[block];
    if (!is_right) changed_here();
  }
  const file_status own = status_of(partial_.get());
  const std::optional<file_status> named = status_at(directory_, partial_name_);
  if (stamp::of(own).size != wanted_.size || !named || named->st_ino != own.st_ino) changed_here();
}

bool file_builder::finish(const std::function<void()>& before_change) {
  if (old_file_will_do() && (held_.is_lent ? link_lent_file(before_change) : keep_old_file()))
    return false;
  diverge();
  if (old_ && stamp::of(status_of(old_.get())) != held_.old_file) changed_here();
  if (resumed_ || wanted_.sparse) {
    checked(::ftruncate(partial_.get(), static_cast<off_t>(wanted_.size)), "write");
  }
  // A network file system may report a full disk only on closing. The original keeps the lock.
  checked(::close(checked(::fcntl(partial_.get(), F_DUPFD_CLOEXEC, 0), "write")), "write");
  check_partial();
  worth_keeping_ = false;  // if it cannot be made private, it must not stay
  set_attributes(partial_.get(), wanted_);
  worth_keeping_ = wanted_.blocks() > 1;
  before_change();
  checked(::renameat(directory_, partial_name_.c_str(), directory_, name_.c_str()),
          "put it in place");
  partial_ = descriptor();
  return true;
}

}  // namespace cp
