#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "block_set.hpp"
#include "cursor.hpp"
#include "destination.hpp"
#include "digest.hpp"
#include "files.hpp"

namespace cp {

/// Where a destination has a block already. A hole has to be made, but not sent.
enum class origin : std::uint8_t { nowhere, old_file, partial_file, hole };

struct held_block {
  origin from = origin::nowhere;
  checksum sum = 0;  // 0 if it was not read
};

/// What a destination had of one file. A stamp's inode is 0 if there was no such file.
struct holding {
  stamp old_file;
  stamp partial_file;
  bool is_lent = false;  // the old file is not the destination's, but an earlier copy's
};

/// What a destination has already. It only reads, and what it cannot read counts as lacking.
class holdings {
 public:
  struct reading {
    digest hash{};
    checksum sum = 0;
  };

  struct hashes {
    reading old_file{};
    reading partial_file{};
  };

  /// A `lender` is an earlier copy, whose files stand in for those that the place lacks.
  holdings(const destination& place, const destination* lender);
  holdings(const holdings&) = delete;
  holdings& operator=(const holdings&) = delete;

  /// Adds the blocks that are certainly lacking, and those that only their hashes can tell of.
  /// With `trust_times`, a file of the right size and time is taken to be right.
  void survey(bool trust_times, block_set& lacking, block_set& doubtful);

  hashes hash(std::size_t index, std::uint64_t block);

  /// Notes where the block is, if anywhere. Returns whether it has to be sent.
  bool lacks(std::size_t index, std::uint64_t block, const hashes& here, const digest& right);

  const destination& lender() const { return lender_; }
  const holding& of(std::size_t index) const { return files_[index]; }
  const held_block& block_of(std::size_t index, std::uint64_t block) const {
    return blocks_[tree_.first_block_of(index) + block];
  }

  /// These two count a block that was not compared as lacking.
  bool has_whole(std::size_t index) const;
  std::uint64_t bytes_lacking(std::size_t index) const;

 private:
  bool examine(std::size_t index);
  bool borrow(std::size_t index);
  void survey_blocks(std::size_t index, bool trust_times, block_set& lacking, block_set& doubtful);
  void open_files(std::size_t index);
  bool has_zeros(std::size_t index, std::uint64_t block);
  reading hash_in(const descriptor& file, std::size_t index, std::uint64_t block);

  const destination& place_;
  const manifest& tree_;
  const destination& lender_;  // the place itself, if there is no other
  cursor cursor_;
  cursor in_lender_;
  std::vector<holding> files_;
  std::vector<bool> refused_;  // something is in the way, so sending the entry would be in vain
  std::vector<held_block> blocks_;
  std::optional<std::size_t> open_index_;
  descriptor old_file_;
  descriptor partial_file_;
  std::vector<std::byte> block_;
};

}  // namespace cp
