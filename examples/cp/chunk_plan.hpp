// What is replicated, in this order: the listing, the pages of hashes, and the files' blocks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "manifest.hpp"

namespace cp {

using chunk_id = std::uint32_t;

struct block_address {
  std::size_t index = 0;     // of its file
  std::uint64_t block = 0;   // in that
  std::uint64_t number = 0;  // among all
};

/// A page has the hashes of some whole files, or of a part of one, and can be sent as soon as those
/// have been read. A parcel has some blocks of one page, so that small files travel together. A
/// request names those that it wants by their bits, and so no more is sent than is lacking.
class chunk_plan {
 public:
  struct run {
    block_address first;
    std::uint32_t blocks = 0;
    std::uint32_t page = 0;

    std::uint64_t end() const { return first.number + blocks; }
  };

  chunk_plan(const manifest& tree, std::uint64_t listing_size);

  static chunk_id listing_chunks(std::uint64_t size) {
    return static_cast<chunk_id>((size + block_size - 1) / block_size);
  }

  const manifest& tree() const { return tree_; }
  const std::vector<run>& pages() const { return pages_; }
  const std::vector<run>& parcels() const { return parcels_; }

  chunk_id chunk_of_page(std::size_t page) const { return first_ + static_cast<chunk_id>(page); }
  chunk_id chunk_of_parcel(std::size_t parcel) const {
    return chunk_of_page(pages_.size() + parcel);
  }
  chunk_id chunks() const { return chunk_of_parcel(parcels_.size()); }

  /// Those that have this block. No block is after the last, whose place is their count.
  std::size_t page_with(std::uint64_t number) const;
  std::size_t parcel_with(std::uint64_t number) const;

  /// A hole has none.
  std::size_t bytes_in(const block_address& at) const {
    return tree_[at.index].is_hole(at.block) ? 0 : tree_[at.index].length_of(at.block);
  }

  template <class Visit>
  void for_blocks(const run& some, Visit visit) const {
    for (block_address at = some.first; at.number < some.end(); ++at.block, ++at.number) {
      for (; at.block == tree_[at.index].blocks(); at.block = 0) ++at.index;
      visit(at);
    }
  }

  /// Visits each block that `parts` names and that has bytes, with its bit and their offset.
  /// Returns how many bytes they have.
  template <class Visit>
  std::size_t for_parts(std::size_t parcel, std::uint64_t parts, Visit visit) const {
    std::size_t offset = 0;
    for_blocks(parcels_[parcel], [&](const block_address& at) {
      const std::uint64_t bit = std::uint64_t{1} << (at.number - parcels_[parcel].first.number);
      if ((parts & bit) == 0 || bytes_in(at) == 0) return;
      visit(at, bit, offset);
      offset += bytes_in(at);
    });
    return offset;
  }

  std::size_t bytes_in(std::size_t parcel, std::uint64_t parts) const {
    return for_parts(parcel, parts, [](auto&&...) {});
  }

 private:
  const manifest& tree_;
  chunk_id first_;
  std::vector<run> pages_;
  std::vector<run> parcels_;
};

inline constexpr std::uint64_t all_parts = ~std::uint64_t{0};

}  // namespace cp
