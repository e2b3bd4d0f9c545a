#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace coppice::detail {

/// Bytes that are not cleared, so that pages which are never used cost nothing.
class raw_memory {
 public:
  std::byte* data() const { return bytes_.get(); }
  [[gnu::always_inline]] std::size_t size() const { return size_; }

  /// Growing loses the contents.
  void reserve(std::size_t size) {
    if (size <= size_) return;
    bytes_.reset();
    size_ = 0;
    bytes_.reset(static_cast<std::byte*>(::operator new(size, alignment)));
    size_ = size;
  }

 private:
  static constexpr std::align_val_t alignment{64};

  struct release {
    void operator()(std::byte* bytes) const { ::operator delete(bytes, alignment); }
  };

  std::unique_ptr<std::byte, release> bytes_;
  std::size_t size_ = 0;
};

}  // namespace coppice::detail
