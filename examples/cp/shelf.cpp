#include "shelf.hpp"

#include <fcntl.h>

#include <algorithm>

#include "own_files.hpp"

namespace cp {

shelf::shelf(std::initializer_list<const destination*> places, std::shared_ptr<const stash> signs)
    : signs_(std::move(signs)) {
  for (const destination* each : places) {
    if (each) trees_.emplace_back(*each);
  }
}

descriptor shelf::open(std::size_t index, bool in_old_file) {
  const auto open_plain = [](int directory, const std::string& name) {
    const std::optional<file_status> found = status_at(directory, name);
    // Merely opening a device may do something.
    return found && S_ISREG(found->st_mode) ? try_open(directory, name, O_RDONLY) : descriptor();
  };
  for (auto& [place, way] : trees_) {
    try {
      const int directory = place.parent_of(index, way);
      descriptor file;
      if (!in_old_file) file = open_plain(directory, partial_name(place.name_of(index)));
      if (!file) file = open_plain(directory, place.name_of(index));
      if (file) return file;
    } catch (const file_error&) {
      continue;  // the next tree may have its directory
    }
  }
  return descriptor();
}

bool shelf::read(const block_address& at, bool in_old_file, std::span<std::byte> into) try {
  if (const auto text = signs_->get(at.index); text && text->size() == into.size()) {
    std::copy(text->begin(), text->end(), into.begin());
    return true;
  }
  const std::scoped_lock lock(mutex_);
  const std::pair wanted{at.index, in_old_file};
  if (std::exchange(opened_, wanted) != wanted || !file_) file_ = open(at.index, in_old_file);
  if (!file_) return false;
  // A sparse file's last zeros are not there until it is whole.
  const std::size_t count = read_at(file_.get(), at.block * block_size, into);
  std::ranges::fill(into.subspan(count), std::byte{0});
  return true;
} catch (const file_error&) {
  return false;
}

}  // namespace cp
