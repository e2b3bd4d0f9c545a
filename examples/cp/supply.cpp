#include "supply.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cores.hpp"

namespace cp {

supply::supply(const listing& told, std::shared_ptr<source> from, const edition& name,
               std::atomic<std::uint64_t>& bytes_sent)
    : cargo(name), from_(std::move(from)), bytes_sent_(bytes_sent) {
  listing_ = told.encode();
  head_.listing_size = listing_.size();
  head_.listing_hash = head_.hash()(std::as_bytes(std::span(listing_)));
  head_.chunks = chunk_plan::listing_chunks(listing_.size());
  for (chunk_id chunk = 0; chunk < head_.chunks; ++chunk) note(change::verb::held, chunk);
  standing_.introduced = standing_.complete = true;
  if (!from_) return;
  const manifest& tree = from_->tree();
  plan_ = std::make_unique<chunk_plan>(tree, listing_.size());
  head_.chunks = plan_->chunks();
  head_.entries = tree.size();
  hashes_.resize(tree.blocks());
  sent_.resize(tree.blocks());
  demanded_.resize(plan_->pages().size());
  files_.emplace(*from_);
}

void supply::demand(std::span<const std::uint32_t> pages) {
  const lock held(mutex_);
  for (const std::uint32_t page : pages) {
    if (page >= demanded_.size() || demanded_[page]) continue;
    demanded_[page] = true;
    due_.insert(page);
  }
  changed_.notify_all();
}

void supply::demand_all() {
  std::vector<std::uint32_t> all(demanded_.size());
  std::iota(all.begin(), all.end(), 0);
  demand(all);
}

void supply::stop() {
  const lock held(mutex_);
  stopped_ = true;
  changed_.notify_all();
}

void supply::add_problems(problem_list& problems) const {
  const lock held(mutex_);
  for (const auto& [index, cause] : withdrawn_) {
    if (std::ranges::binary_search(from_->closed_files(), index)) continue;
    problems.add(from_->tree().path_of(index), cause);
  }
}

template <class Step>
bool supply::unless_withdrawn(std::size_t index, Step step) {
  if (const lock held(mutex_); stopped_ || withdrawn_.contains(index)) return false;
  try {
    step();
    return true;
  } catch (const file_error& failure) {
    const lock held(mutex_);
    withdrawn_.emplace(index, failure.what());
    return false;
  }
}

std::optional<std::size_t> supply::next_page() {
  lock held(mutex_);
  changed_.wait(held, [&] { return stopped_ || !due_.empty(); });
  if (stopped_) return std::nullopt;
  return due_.extract(due_.begin()).value();
}

void supply::hash() {
  on_several_cores(demanded_.size(), [&] {
    try {
      std::vector<std::byte> room(block_size);
      while (const std::optional<std::size_t> page = next_page()) {
        source::reader files(*from_);
        hash_page(*page, files, room);
      }
    } catch (...) {
      stop();  // the other threads too
      throw;
    }
  });
}

void supply::hash_page(std::size_t page, source::reader& files, std::span<std::byte> room) {
  const manifest& tree = from_->tree();
  const chunk_plan::run& blocks = plan_->pages()[page];
  const std::size_t first = blocks.first.index;
  const bool is_part = tree[first].blocks() > blocks.blocks;
  plan_->for_blocks(blocks, [&](const block_address& at) {
    unless_withdrawn(at.index, [&] {
      const std::span data = room.first(plan_->bytes_in(at));
      files.read(at.index, at.block, data);
      hashes_[at.number] = head_.hash()(data);
    });
    if (!is_part && at.block + 1 == tree[at.index].blocks()) read_again(at.index, files, room);
  });
  if (!is_part) return offer(page);

  const std::size_t last = plan_->page_with(tree.first_block_of(first) + tree[first].blocks() - 1);
  if (page != last) offer(page);
  {
    const lock held(mutex_);
    hashed_[first] += blocks.blocks;
    if (hashed_[first] < tree[first].blocks()) return;
  }
  read_again(first, files, room);
  offer(last);
}

void supply::read_again(std::size_t index, source::reader& files, std::span<std::byte> room) {
  const manifest& tree = from_->tree();
  block_address at{index, 0, tree.first_block_of(index)};
  const bool is_one_version = unless_withdrawn(index, [&] {
    for (; at.block < tree[index].blocks() && !stopped_; ++at.block, ++at.number) {
      const std::span data = room.first(plan_->bytes_in(at));
      if (!data.empty()) read_same(at, files, data);
    }
    files.check_end(index);
  });
  if (is_one_version && !stopped_) return;
  hashes_[tree.first_block_of(index) + tree[index].blocks() - 1] = {};
}

void supply::read_same(const block_address& at, source::reader& files,
                       std::span<std::byte> into) const {
  files.read(at.index, at.block, into);
  if (head_.hash()(into) != hashes_[at.number]) changed_at_source();
}

void supply::offer(std::size_t page) {
  const chunk_plan::run& blocks = plan_->pages()[page];
  const std::size_t end = plan_->parcel_with(blocks.end());
  const lock held(mutex_);
  if (stopped_) return;
  note(change::verb::held, plan_->chunk_of_page(page));
  for (std::size_t parcel = plan_->parcel_with(blocks.first.number); parcel < end; ++parcel) {
    note(change::verb::held, plan_->chunk_of_parcel(parcel));
  }
  announce();
}

std::optional<std::uint64_t> supply::read_parcel(std::size_t parcel, std::uint64_t parts,
                                                 std::span<std::byte> into) {
  const lock serving(serving_);
  std::uint64_t withdrawn = 0;
  plan_->for_parts(parcel, parts, [&](const block_address& at, std::uint64_t bit, std::size_t to) {
    const std::span data = into.subspan(to, plan_->bytes_in(at));
    if (unless_withdrawn(at.index, [&] { read_same(at, *files_, data); })) {
      if (!sent_[at.number]) bytes_sent_ += data.size();
      sent_[at.number] = true;
    } else {
      std::ranges::fill(data, std::byte{0});
      withdrawn |= bit;
    }
  });
  return stopped_ ? std::nullopt : std::optional(withdrawn);
}

}  // namespace cp
