#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace cp {

/// Some of a manifest's blocks. A bitwise OR of the words gives the union.
class block_set {
 public:
  explicit block_set(std::uint64_t blocks) : words_((blocks + 63) / 64) {}

  bool contains(std::uint64_t block) const { return (words_[block / 64] >> block % 64 & 1U) != 0; }
  void add(std::uint64_t block) { words_[block / 64] |= std::uint64_t{1} << block % 64; }
  std::span<std::uint64_t> words() { return words_; }

 private:
  std::vector<std::uint64_t> words_;
};

}  // namespace cp
