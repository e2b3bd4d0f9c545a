// Numbers and texts as bytes. Numbers are little-endian, since one gateway may serve jobs of any
// byte order.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace coppice::detail::io {

class encoder {
 public:
  encoder& number(std::uint64_t value, int width = 8) {
    for (int i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
    return *this;
  }

  encoder& text(std::string_view value) {
    number(value.size(), 4).bytes += value;
    return *this;
  }

  std::string bytes;
};

/// After a malformed field, `good` is false and all fields are empty.
class decoder {
 public:
  explicit decoder(std::string_view bytes) : rest_(bytes) {}

  bool good() const { return good_; }
  bool more() const { return good_ && !rest_.empty(); }
  void require(bool condition) { good_ = good_ && condition; }

  std::uint64_t number(int width = 8) {
    std::uint64_t value = 0;
    int shift = -8;
    for (const char byte : take(width))
      value |= std::uint64_t{static_cast<unsigned char>(byte)} << (shift += 8);
    return value;
  }

  std::string text(std::size_t longest = std::numeric_limits<std::size_t>::max()) {
    const std::uint64_t size = number(4);
    require(size <= longest);
    return std::string(take(size));
  }

  std::string_view take(std::uint64_t size) {
    require(size <= rest_.size());
    const std::string_view taken = rest_.substr(0, good_ ? size : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }

 private:
  std::string_view rest_;
  bool good_ = true;
};

}  // namespace coppice::detail::io
