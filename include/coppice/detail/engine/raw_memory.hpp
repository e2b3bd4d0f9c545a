#pragma once

#include <cstddef>
#include <memory_resource>
#include <utility>

namespace coppice::detail {

/// Bytes that are not cleared, so that pages which are never used cost nothing.
class raw_memory {
 public:
  raw_memory() = default;

  /// Null stands for the heap.
  explicit raw_memory(std::pmr::memory_resource* source) {
    if (source) source_ = source;
  }

  raw_memory(const raw_memory&) = delete;
  raw_memory& operator=(const raw_memory&) = delete;
  ~raw_memory() { release(); }

  std::byte* data() const { return bytes_; }
  std::size_t size() const { return size_; }

  /// Growing loses the contents. If it fails, nothing has changed.
  void reserve(std::size_t size) {
    if (size <= size_) return;
    void* const larger = source_->allocate(size, alignment);
    release();
    bytes_ = static_cast<std::byte*>(larger);
    size_ = size;
  }

  void release() {
    if (bytes_)
      source_->deallocate(std::exchange(bytes_, nullptr), std::exchange(size_, 0), alignment);
  }

 private:
  static constexpr std::size_t alignment = 64;

  std::pmr::memory_resource* source_ = std::pmr::new_delete_resource();
  std::byte* bytes_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace coppice::detail
