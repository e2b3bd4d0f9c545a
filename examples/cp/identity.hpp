#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace cp {

/// What can be told of whether two ranks see the same file or directory, without writing to it.
struct identity {
  std::array<char, 40> kernel{};  // its boot id
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t born = 0;  // if that is known; it tells apart two that had one inode number in turn
  std::uint64_t changed = 0;
  std::uint64_t indirect = 0;  // seen through a network or an overlay, which may renumber inodes
  std::uint64_t holds_target = 0;  // of a followed link, and is otherwise no part of the source

  static identity of(int file);

  /// Across hosts it relies on a shared file system to give both the same inode number and time of
  /// change. So a no proves nothing, and clones may get a yes.
  bool seems_to_be(const identity& other) const {
    if (inode != other.inode) return false;
    const bool same_disk = kernel == other.kernel && device == other.device;
    // An overlay gives a directory a new birth when it is first written.
    if (indirect != 0 || other.indirect != 0) return same_disk || changed == other.changed;
    return same_disk && born == other.born;
  }

  /// The same for a directory that is being written, whose time of change tells nothing.
  bool may_still_be(const identity& other) const {
    if (inode == 0 || inode != other.inode) return false;
    if (indirect == 0 && other.indirect == 0) return seems_to_be(other);
    return seems_to_be(other) || born == other.born || born == 0 || other.born == 0;
  }
};

/// Of a directory and those above it, as far as they can be reached.
std::vector<identity> lineage_of(int directory);

}  // namespace cp
