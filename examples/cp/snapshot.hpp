#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "block_set.hpp"
#include "source.hpp"

namespace cp {

/// Reads the lacking blocks of a file, and makes sure that the file is of one version. Writes
/// through a mapping need move none of its times, so each block must read the same before and after
/// one moment. That is halfway, so that the extra reads are spread out and the network never waits
/// for a pass over the file: first the second half is read ahead, and then the rest is read again.
class snapshot {
 public:
  snapshot(source& from, std::size_t index, const block_set& lacking) : from_(from), index_(index) {
    const manifest& tree = from.tree();
    for (std::uint64_t block = 0; block < tree[index].blocks(); ++block) {
      if (lacking.contains(tree.first_block_of(index) + block)) {
        blocks_.push_back(block);
      } else if (from.was_read(index, block)) {
        again_.push_back(block);
      }
    }
    half_ = ahead_ = blocks_.size() / 2;
    const std::span first_half = std::span(blocks_).first(half_);
    again_.insert(again_.end(), first_half.begin(), first_half.end());
  }

  /// Throws file_error if the file has changed. It gives the last block only once that is ruled
  /// out.
  std::span<const std::byte> next() {
    const std::size_t left = blocks_.size() - given_;
    if (given_ <= half_ && ahead_ < blocks_.size()) {
      const std::uint64_t block = blocks_[ahead_++];
      if (!from_.was_read(index_, block)) from_.check_block(index_, block);
    }
    if (given_ >= half_) {
      for (std::size_t share = (again_.size() - checked_) / left; share > 0; --share) {
        from_.check_block(index_, again_[checked_++]);
      }
    }
    const std::span<const std::byte> data = from_.read(index_, blocks_[given_++]);
    if (left == 1) from_.check_end(index_);
    return data;
  }

 private:
  source& from_;
  std::size_t index_;
  std::vector<std::uint64_t> blocks_;  // to give
  std::vector<std::uint64_t> again_;
  std::size_t half_ = 0;
  // How far each has come.
  std::size_t given_ = 0;
  std::size_t ahead_ = 0;
  std::size_t checked_ = 0;
};

}  // namespace cp
