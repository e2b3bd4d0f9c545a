#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "cursor.hpp"
#include "destination.hpp"
#include "digest.hpp"
#include "files.hpp"

namespace cp {

/// Where a destination has a block already. A hole has to be made, but not sent.
enum class origin : std::uint8_t { nowhere, old_file, partial_file, hole };

struct held_block {
  origin from = origin::nowhere;
  digest hash{};  // zeros if it was not read
};

/// What a destination had of one file. A stamp's inode is 0 if there was no such file.
struct holding {
  stamp old_file;
  stamp partial_file;
  bool is_lent = false;      // the old file is not the destination's, but an earlier copy's
  bool seems_right = false;  // by its size and time

  bool has_any() const { return old_file.inode != 0 || partial_file.inode != 0; }
};

/// What a destination has already. It only reads, and what it cannot read counts as lacking.
class holdings {
 public:
  struct hashes {
    digest old_file{};
    digest partial_file{};
  };

  /// Each thread needs its own.
  class reader {
   public:
    explicit reader(const holdings& held);

    hashes hash(std::size_t index, std::uint64_t block);
    bool has_zeros(std::size_t index, std::uint64_t block);

   private:
    void open_files(std::size_t index);
    digest hash_in(const descriptor& file, std::size_t index, std::uint64_t block);

    const holdings& held_;
    cursor cursor_;
    cursor in_lender_;
    std::optional<std::size_t> open_index_;
    descriptor old_file_;
    descriptor partial_file_;
    std::vector<std::byte> block_;
  };

  /// A `lender` is an earlier copy, whose files stand in for those that the place lacks.
  holdings(const destination& place, const destination* lender, hasher hash);
  holdings(const holdings&) = delete;
  holdings& operator=(const holdings&) = delete;

  /// Finds the blocks that are doubtful, since only their hashes can tell whether they are here.
  /// With `trust_times`, a file of the right size and time is taken to be right.
  void survey(bool trust_times);

  /// Notes where a doubtful block is, if anywhere. Threads may judge different blocks at once.
  void judge(std::uint64_t number, const hashes& here, const digest& right);

  bool is_doubtful(std::uint64_t number) const { return doubtful_[number]; }
  bool seems_right(std::size_t index) const { return files_[index].seems_right; }
  bool is_trusted(std::size_t index) const { return trusts_times_ && seems_right(index); }

  /// Something is in the way, so fetching the entry would be in vain.
  bool is_refused(std::size_t index) const { return refused_[index]; }

  const destination& lender() const { return lender_; }
  hasher hash() const { return hash_; }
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
  void survey_blocks(std::size_t index, reader& files);

  const destination& place_;
  const manifest& tree_;
  const destination& lender_;  // the place itself, if there is no other
  hasher hash_;
  cursor cursor_;
  cursor in_lender_;
  std::vector<holding> files_;
  std::vector<bool> refused_;
  std::vector<held_block> blocks_;
  std::vector<bool> doubtful_;
  bool trusts_times_ = false;
};

}  // namespace cp
