#pragma once

#include <coppice/detail/engine/transport_set.hpp>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace coppice::detail::gateways {

/// The part of a stream that its reader has not acknowledged. It grows with what is in flight.
class replay_buffer {
 public:
  /// Any stream may have this much, and the most is what one socket has in flight.
  static constexpr std::size_t assured = std::size_t{1} << 19U;
  static constexpr std::size_t most = std::size_t{1} << 22U;

  /// Room beyond the assured comes out of `spare`.
  explicit replay_buffer(std::size_t& spare) : spare_(spare) {}

  std::uint64_t begin() const { return begin_; }
  std::uint64_t end() const { return end_; }

  /// Returns how many it has room for.
  std::size_t append(const_bytes bytes) {
    while (room() < bytes.size() && grow()) {
    }
    bytes = bytes.first(std::min(bytes.size(), room()));
    store(end_, bytes);
    end_ += bytes.size();
    return bytes.size();
  }

  /// As many as lie together, from a position between `begin` and `end`.
  const_bytes from(std::uint64_t position) const {
    if (position == end_) return {};
    const std::size_t at = position % ring_.size();
    return {ring_.data() + at, std::min<std::size_t>(end_ - position, ring_.size() - at)};
  }

  void forget_before(std::uint64_t position) { begin_ = position; }

 private:
  std::size_t room() const { return ring_.size() - (end_ - begin_); }

  void store(std::uint64_t position, const_bytes bytes) {
    while (!bytes.empty()) {
      const std::size_t at = position % ring_.size();
      const std::size_t size = std::min(bytes.size(), ring_.size() - at);
      std::memcpy(ring_.data() + at, bytes.data(), size);
      position += size;
      bytes = bytes.subspan(size);
    }
  }

  bool grow() {
    const std::size_t size = ring_.size();
    const std::size_t cost = size < assured ? 0 : size;
    if (size == most || cost > spare_) return false;
    spare_ -= cost;
    const replay_buffer old(std::move(*this));
    ring_ = std::vector<std::byte>(std::max<std::size_t>(2 * size, 4096));
    for (std::uint64_t at = begin_; at < end_; at += old.from(at).size()) store(at, old.from(at));
    return true;
  }

  std::size_t& spare_;
  std::vector<std::byte> ring_;
  std::uint64_t begin_ = 0;
  std::uint64_t end_ = 0;
};

}  // namespace coppice::detail::gateways
