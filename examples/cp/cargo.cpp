#include "cargo.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

namespace cp {

class cargo::view final : public coppice::chunk_keeper {
 public:
  explicit view(std::shared_ptr<cargo> whole) : whole_(std::move(whole)) {}

  outline describe() const override {
    const edition& head = whole_->head_;
    // Long enough for a healthy neighbour to look at each of its files.
    const auto survey = std::chrono::seconds(2) + std::chrono::microseconds(50 * head.entries);
    return {head.chunks * block_size, block_size, head.id, true, survey};
  }

  standing update(std::vector<change>& changes) override {
    const lock held(whole_->mutex_);
    const std::span news = std::span(whole_->log_).subspan(told_);
    changes.insert(changes.end(), news.begin(), news.end());
    told_ += news.size();
    return whole_->standing_;
  }

  std::uint64_t parts_wanted(chunk_id chunk) override { return whole_->parts_wanted(chunk); }

  std::size_t size_of(chunk_id chunk, std::uint64_t parts) override {
    if (!whole_->is_parcel(chunk)) return whole_->bytes_of(chunk).size();
    return word_size + whole_->plan_->bytes_in(parcel_of(chunk), parts);
  }

  bool read(chunk_id chunk, std::uint64_t parts, std::span<std::byte> into) override {
    if (!whole_->is_parcel(chunk)) {
      std::ranges::copy(whole_->bytes_of(chunk), into.begin());
      return true;
    }
    const auto withdrawn = whole_->read_parcel(parcel_of(chunk), parts, into.subspan(word_size));
    if (withdrawn) std::memcpy(into.data(), &*withdrawn, word_size);
    return withdrawn.has_value();
  }

  bool write(chunk_id chunk, std::uint64_t /*parts*/, std::span<const std::byte> from) override {
    whole_->write(chunk, from);
    return true;
  }

  bool keep(chunk_id chunk, std::uint64_t parts, std::span<const std::byte> from,
            const std::shared_ptr<const void>& owner) override {
    return whole_->is_parcel(chunk) ? whole_->keep_parcel(parcel_of(chunk), parts, from, owner)
                                    : write(chunk, parts, from);
  }

  bool check(chunk_id chunk) override { return !whole_->is_parcel(chunk) || whole_->vouches(); }

 private:
  std::size_t parcel_of(chunk_id chunk) const { return chunk - whole_->plan_->chunk_of_parcel(0); }

  std::shared_ptr<cargo> whole_;
  std::size_t told_ = 0;
};

std::shared_ptr<coppice::chunk_keeper> cargo::keeper() {
  return std::make_shared<view>(shared_from_this());
}

void cargo::add_listener(const coppice::replication& running) {
  const lock held(mutex_);
  listeners_.insert(&running);
}

void cargo::remove_listener(const coppice::replication& running) {
  const lock held(mutex_);
  listeners_.erase(&running);
}

void cargo::announce() {
  for (const coppice::replication* each : listeners_) each->wake();
  changed_.notify_all();
}

std::span<std::byte> cargo::bytes_of(chunk_id chunk) {
  if (is_listing(chunk)) {
    const std::span rest = std::as_writable_bytes(std::span(listing_)).subspan(chunk * block_size);
    return rest.first(std::min(rest.size(), block_size));
  }
  const chunk_plan::run& page = plan_->pages()[chunk - plan_->chunk_of_page(0)];
  return std::as_writable_bytes(std::span(hashes_).subspan(page.first.number, page.blocks));
}

}  // namespace cp
