#include "chunk_plan.hpp"

#include <algorithm>

namespace cp {
namespace {

constexpr std::size_t most_in_page = 4096;
constexpr std::size_t most_in_parcel = 64;
constexpr std::uint64_t bytes_of_page = 64 * block_size;

std::size_t run_with(const std::vector<chunk_plan::run>& runs, std::uint64_t number) {
  return std::ranges::upper_bound(runs, number, {}, &chunk_plan::run::end) - runs.begin();
}

}  // namespace

chunk_plan::chunk_plan(const manifest& tree, std::uint64_t listing_size)
    : tree_(tree), first_(listing_chunks(listing_size)) {
  std::uint64_t in_page = bytes_of_page + 1;  // so that the next file begins another
  std::uint64_t in_parcel = 0;
  for (std::size_t index = 0; index < tree.size(); ++index) {
    const entry& file = tree[index];
    for (std::uint64_t block = 0; block < file.blocks(); ++block) {
      const block_address at{index, block, tree.first_block_of(index) + block};
      const std::uint64_t ahead = block == 0 ? file.size : bytes_in(at);
      const std::uint64_t blocks_ahead = block == 0 ? file.blocks() : 1;
      const bool turns =
          in_page + ahead > bytes_of_page || pages_.back().blocks + blocks_ahead > most_in_page;
      if (turns) {
        pages_.push_back({at, 0, static_cast<std::uint32_t>(pages_.size())});
        in_page = 0;
      }
      if (turns || in_parcel + bytes_in(at) > block_size ||
          parcels_.back().blocks == most_in_parcel) {
        parcels_.push_back({at, 0, pages_.back().page});
        in_parcel = 0;
      }
      ++pages_.back().blocks;
      ++parcels_.back().blocks;
      in_page += bytes_in(at);
      in_parcel += bytes_in(at);
    }
    if (file.blocks() > 0 && pages_.back().first.block > 0) in_page = bytes_of_page + 1;
  }
}

std::size_t chunk_plan::page_with(std::uint64_t number) const { return run_with(pages_, number); }

std::size_t chunk_plan::parcel_with(std::uint64_t number) const {
  return run_with(parcels_, number);
}

}  // namespace cp
