#include "stash.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "own_files.hpp"

namespace cp {

void stash::put(std::size_t index, std::span<const std::byte> text,
                const std::function<int()>& directory) {
  constexpr std::size_t most_in_memory = std::size_t{4} << 20U;
  const std::scoped_lock lock(mutex_);
  if (memory_.size() + text.size() <= most_in_memory) {
    extents_[index] = {false, memory_.size(), text.size()};
    memory_.insert(memory_.end(), text.begin(), text.end());
    return;
  }
  if (!file_) {
    // Not all file systems have O_TMPFILE. If this rank dies just here, it leaves only a claim.
    const std::string name = claim_name(".", new_token());
    const int place = directory();
    file_ = try_open(place, name, O_RDWR | O_CREAT | O_EXCL);
    if (!file_) cannot("set it aside");
    ::unlinkat(place, name.c_str(), 0);
  }
  write_at(file_.get(), file_size_, text);
  extents_[index] = {true, file_size_, text.size()};
  file_size_ += text.size();
}

bool stash::has(std::size_t index) const {
  const std::scoped_lock lock(mutex_);
  return extents_.contains(index);
}

std::optional<std::vector<std::byte>> stash::get(std::size_t index) const {
  const std::scoped_lock lock(mutex_);
  const auto found = extents_.find(index);
  if (found == extents_.end()) return std::nullopt;
  const auto [is_on_disk, offset, size] = found->second;
  std::vector<std::byte> text(size);
  if (!is_on_disk) {
    std::copy_n(std::span(memory_).subspan(offset).begin(), size, text.begin());
  } else if (read_at(file_.get(), offset, text) != size) {
    changed_here();
  }
  return text;
}

void stash::clear() {
  const std::scoped_lock lock(mutex_);
  extents_.clear();
  memory_ = std::vector<std::byte>();
  file_ = descriptor();
  file_size_ = 0;
}

}  // namespace cp
