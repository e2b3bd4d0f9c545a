#pragma once

#include <array>
#include <cstdint>

namespace cp {

/// Tells whether two ranks see the same file or directory, without writing to it.
struct identity {
  std::array<char, 40> kernel{};  // its boot id
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t changed = 0;
  std::uint64_t may_be_remote = 0;

  static identity of(int file);

  /// Exact on one host. Across hosts it relies on a shared file system to give all of them the
  /// same inode number and time of change. Clones of one local disk do too, and are not the same.
  bool is(const identity& other) const {
    return inode == other.inode &&
           ((kernel == other.kernel && device == other.device) ||
            (changed == other.changed && (may_be_remote != 0 || other.may_be_remote != 0)));
  }
};

}  // namespace cp
