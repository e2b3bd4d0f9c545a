#include "holes.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "files.hpp"

namespace cp {
namespace {

bool is_all_zeros(std::span<const std::byte> data) {
  return data.empty() || (data.front() == std::byte{} &&
                          std::memcmp(data.data(), data.data() + 1, data.size() - 1) == 0);
}

/// The first offset from this one on that may hold data, or `end` if none before it does.
std::uint64_t next_data(int file, std::uint64_t offset, std::uint64_t end) {
  const off_t found = ::lseek(file, static_cast<off_t>(offset), SEEK_DATA);
  if (found < 0) return errno == ENXIO ? end : offset;
  return std::clamp<std::uint64_t>(found, offset, end);
}

}  // namespace

void find_holes(int file, entry& listed) {
  for (std::uint64_t offset = 0; offset < listed.size;) {
    const off_t found = ::lseek(file, static_cast<off_t>(offset), SEEK_HOLE);
    const auto start = static_cast<std::uint64_t>(found);
    if (found < 0 || start < offset || start >= listed.size) return;
    offset = next_data(file, start, listed.size);
    if (offset == start) return;
    listed.sparse = true;
    const block_range whole{(start + block_size - 1) / block_size,
                            offset == listed.size ? listed.blocks() : offset / block_size};
    if (whole.first < whole.end) listed.holes.push_back(whole);
  }
}

bool reads_as_zeros(int file, std::uint64_t offset, std::size_t length) {
  if (next_data(file, offset, offset + length) == offset + length) return true;
  std::vector<std::byte> data(length);
  read_at(file, offset, data);
  return is_all_zeros(data);
}

void clear_range(int file, std::uint64_t offset, std::size_t length) {
  if (reads_as_zeros(file, offset, length)) return;
  if (::fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                  static_cast<off_t>(length)) < 0) {
    write_at(file, offset, std::vector<std::byte>(length));
  }
}

void write_sparsely(int file, std::uint64_t offset, std::span<const std::byte> data) {
  constexpr std::size_t page = 4096;
  const auto is_blank = [&](std::size_t at) {
    return is_all_zeros(data.subspan(at, std::min(page, data.size() - at)));
  };
  while (!data.empty()) {
    const bool blank = is_blank(0);
    std::size_t length = page;
    while (length < data.size() && is_blank(length) == blank) length += page;
    length = std::min(length, data.size());
    if (blank) {
      clear_range(file, offset, length);
    } else {
      write_at(file, offset, data.first(length));
    }
    offset += length;
    data = data.subspan(length);
  }
}

}  // namespace cp
