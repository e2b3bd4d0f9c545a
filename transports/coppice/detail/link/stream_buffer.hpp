// Memory for the parts of a stream that wait: for an acknowledgement, or for the bytes before them.
#pragma once

#include <coppice/detail/base/payload_copy.hpp>
#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace coppice::detail::tcp {

/// Of offsets in a stream.
struct byte_range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  std::size_t size() const { return end - begin; }
  bool empty() const { return begin == end; }
};

/// Shared by all of a rank's links. The block that was freed last is used next, so only as much
/// memory is ever touched as was needed at once.
class block_pool {
 public:
  static constexpr std::size_t block_size = 16384;

  std::size_t bytes_in_use() const {
    return (slabs_.size() * per_slab - free_.size()) * block_size;
  }

  std::byte* take() {
    if (free_.empty()) {
      std::byte* const start = slabs_.emplace_back(std::make_unique_for_overwrite<slab>())->data();
      free_.reserve(slabs_.size() * per_slab);
      for (std::size_t i = per_slab; i-- > 0;) free_.push_back(start + i * block_size);
    }
    std::byte* const taken = free_.back();
    free_.pop_back();
    return taken;
  }

  void give(std::byte* block) noexcept { free_.push_back(block); }

 private:
  static constexpr std::size_t per_slab = 1024;
  using slab = std::array<std::byte, per_slab * block_size>;

  std::vector<std::unique_ptr<slab>> slabs_;
  std::vector<std::byte*> free_;
};

/// Bytes by their offset, with or without gaps.
class stream_buffer {
 public:
  static constexpr std::size_t block_size = block_pool::block_size;

  explicit stream_buffer(block_pool& pool, std::size_t usual_size = 0) : pool_(pool) {
    blocks_.reserve(usual_size / block_size + 2);
  }

  stream_buffer(const stream_buffer&) = delete;
  stream_buffer& operator=(const stream_buffer&) = delete;
  ~stream_buffer() { drop(blocks_.size()); }

  /// The place of as much of the range as lies together. It is not before what was forgotten.
  std::span<std::byte> at(byte_range bytes) {
    const std::size_t index = bytes.begin / block_size - first_;
    const std::size_t skip = bytes.begin % block_size;
    if (index >= blocks_.size()) blocks_.resize(index + 1);
    if (!blocks_[index]) blocks_[index] = pool_.take();
    return {blocks_[index] + skip, std::min(bytes.size(), block_size - skip)};
  }

  void store(std::uint64_t offset, const_bytes bytes) {
    while (!bytes.empty()) {
      const std::span<std::byte> place = at({offset, offset + bytes.size()});
      copy_payload(place.data(), bytes.data(), place.size());
      offset += place.size();
      bytes = bytes.subspan(place.size());
    }
  }

  void forget_before(std::uint64_t offset) {
    drop(std::min<std::uint64_t>(offset / block_size - first_, blocks_.size()));
    first_ = offset / block_size;
  }

 private:
  void drop(std::size_t count) noexcept {
    for (std::byte* const block : std::span(blocks_).first(count)) {
      if (block) pool_.give(block);
    }
    blocks_.erase(blocks_.begin(), blocks_.begin() + static_cast<std::ptrdiff_t>(count));
  }

  block_pool& pool_;
  std::vector<std::byte*> blocks_;
  std::uint64_t first_ = 0;  // the number of the first of them
};

}  // namespace coppice::detail::tcp
