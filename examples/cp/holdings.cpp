#include "holdings.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "attributes.hpp"
#include "holes.hpp"
#include "own_files.hpp"

namespace cp {
namespace {

/// Writing to anything else could reach another file, or be undone by another user.
bool can_be_resumed(const file_status& partial) {
  return S_ISREG(partial.st_mode) && partial.st_nlink == 1 && partial.st_uid == ::geteuid() &&
         (partial.st_mode & S_IWUSR) != 0;
}

}  // namespace

holdings::holdings(const destination& place, const destination* lender, hasher hash)
    : place_(place),
      tree_(place.tree()),
      lender_(lender ? *lender : place),
      hash_(hash),
      cursor_(place.existing_directories()),
      in_lender_(lender_.existing_directories()),
      files_(tree_.size()),
      refused_(tree_.size()),
      blocks_(tree_.blocks()),
      doubtful_(tree_.blocks()) {}

/// Returns whether the entry is there.
bool holdings::examine(std::size_t index) {
  if (place_.is_to_be_cleared(index)) return false;
  try {
    const int directory = place_.parent_of(index, cursor_);
    const std::string& name = place_.name_of(index);
    const std::optional<file_status> found = status_at(directory, name);
    refused_[index] = place_.is_refused(index) || (found && !may_replace(tree_[index], *found));
    if (refused_[index]) return false;
    if (tree_.file_of(index).kind == entry_kind::file) {
      if (found && S_ISREG(found->st_mode)) files_[index].old_file = stamp::of(*found);
      const std::optional<file_status> partial = status_at(directory, partial_name(name));
      if (partial && can_be_resumed(*partial)) files_[index].partial_file = stamp::of(*partial);
    }
    return found.has_value();
  } catch (const file_error&) {
    return false;  // writing it will either work or say why not
  }
}

/// Returns whether the lender has the entry.
bool holdings::borrow(std::size_t index) {
  try {
    const auto found = status_at(lender_.parent_of(index, in_lender_), lender_.name_of(index));
    holding& held = files_[index];
    if (found && S_ISREG(found->st_mode) && tree_[index].kind == entry_kind::file &&
        held.old_file.inode == 0) {
      held.old_file = stamp::of(*found);
      held.is_lent = true;
    }
    return found.has_value();
  } catch (const file_error&) {
    return false;
  }
}

void holdings::survey(bool trust_times) {
  trusts_times_ = trust_times;
  reader files(*this);
  std::vector<bool> present(tree_.size());
  std::vector<bool> lent(tree_.size());
  for (std::size_t index = 0; index < tree_.size(); ++index) {
    refused_[index] = refused_[tree_.parent_of(index)];
    if (index == 0 || present[tree_.parent_of(index)]) present[index] = examine(index);
    if (refused_[index]) continue;
    if (index == 0 ? &lender_ != &place_ : lent[tree_.parent_of(index)])
      lent[index] = borrow(index);
    survey_blocks(index, files);
  }
}

void holdings::survey_blocks(std::size_t index, reader& files) {
  const entry& wanted = tree_[index];
  const stamp& old = files_[index].old_file;
  const stamp& partial = files_[index].partial_file;
  files_[index].seems_right =
      old.inode != 0 && old.size == wanted.size && old.modified == nanoseconds_of(time_of(wanted));
  for (std::uint64_t block = 0; block < wanted.blocks(); ++block) {
    const std::uint64_t number = tree_.first_block_of(index) + block;
    const std::uint64_t end = block * block_size + wanted.length_of(block);
    if (is_trusted(index)) {
      blocks_[number].from = origin::old_file;
    } else if (wanted.is_hole(block)) {
      const bool has_it = end <= old.size && files.has_zeros(index, block);
      blocks_[number].from = has_it ? origin::old_file : origin::hole;
    } else {
      doubtful_[number] = files_[index].has_any() && end <= std::max(old.size, partial.size);
    }
  }
}

holdings::reader::reader(const holdings& held)
    : held_(held),
      cursor_(held.place_.existing_directories()),
      in_lender_(held.lender_.existing_directories()),
      block_(block_size) {}

digest holdings::reader::hash_in(const descriptor& file, std::size_t index, std::uint64_t block) {
  const std::span data = std::span(block_).first(held_.tree_[index].length_of(block));
  if (!file || read_at(file.get(), block * block_size, data) != data.size()) return {};
  return held_.hash_(data);
}

void holdings::reader::open_files(std::size_t index) {
  if (open_index_ == index) return;
  const auto open = [&](const stamp& seen, const std::string& name, bool is_lent) {
    if (seen.inode == 0) return descriptor();
    const int directory = is_lent ? held_.lender_.parent_of(index, in_lender_)
                                  : held_.place_.parent_of(index, cursor_);
    descriptor file = try_open(directory, name, O_RDONLY);
    return file && stamp::of(status_of(file.get())) == seen ? std::move(file) : descriptor();
  };
  open_index_.reset();
  const holding& seen_then = held_.of(index);
  const std::string& own_name = held_.place_.name_of(index);
  old_file_ = open(seen_then.old_file, own_name, seen_then.is_lent);
  partial_file_ = open(seen_then.partial_file, partial_name(own_name), false);
  open_index_ = index;
}

bool holdings::reader::has_zeros(std::size_t index, std::uint64_t block) {
  try {
    open_files(index);
    return old_file_ &&
           reads_as_zeros(old_file_.get(), block * block_size, held_.tree_[index].length_of(block));
  } catch (const file_error&) {
    return false;
  }
}

holdings::hashes holdings::reader::hash(std::size_t index, std::uint64_t block) {
  try {
    open_files(index);
    return {hash_in(old_file_, index, block), hash_in(partial_file_, index, block)};
  } catch (const file_error&) {
    return {};
  }
}

void holdings::judge(std::uint64_t number, const hashes& here, const digest& right) {
  held_block& found = blocks_[number];
  if (matches(here.partial_file, right)) found = {origin::partial_file, right};
  if (matches(here.old_file, right)) found = {origin::old_file, right};
}

bool holdings::has_whole(std::size_t index) const {
  for (std::uint64_t block = 0; block < tree_[index].blocks(); ++block) {
    if (block_of(index, block).from != origin::old_file) return false;
  }
  return files_[index].old_file.size == tree_[index].size;
}

std::uint64_t holdings::bytes_lacking(std::size_t index) const {
  std::uint64_t bytes = 0;
  for (std::uint64_t block = 0; block < tree_[index].blocks(); ++block) {
    if (block_of(index, block).from == origin::nowhere) bytes += tree_[index].length_of(block);
  }
  return bytes;
}

}  // namespace cp
