// One direction of a pipe's bulk data, which goes from buffer to buffer. The memory is registered
// once, and travels in parts that are all in flight together, dealt over the rails in turn.
#pragma once

#include <coppice/detail/fabric/fabric.hpp>

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

class bulk_transfer {
 public:
  static constexpr std::size_t most_parts = 64;

  /// Each part has a tag of its own, so that one whose receive is posted again still finds it.
  bulk_transfer(std::span<fabric* const> rails, fabric_transfer::role purpose, int peer,
                std::uint64_t receivers_tag, int source)
      : rails_(rails),
        purpose_(purpose),
        peer_(peer),
        receivers_tag_(receivers_tag),
        first_tag_(1 + most_parts * static_cast<unsigned>(source)) {}

  /// Registers as much of the memory as the system allows. Returns how much, or 0 if that would be
  /// too little. A cache finds only what lies within one of its entries, and frames do not
  /// fall alike in each call, so it is given the whole `buffer`.
  std::size_t pin_some(std::byte* data, std::size_t size, std::span<const std::byte> buffer) {
    data_ = data;
    withdrawn_ = spilt_ = false;
    const fabric::traits& limits = rails_.front()->limits();
    if (limits.caches && pin(const_cast<std::byte*>(buffer.data()), buffer.size())) return size;
    while (!pin(data, size)) {
      size /= 4;
      if (size < limits.bulk_from) return 0;
    }
    return size;
  }

  /// Parts are short enough to fill every rail and to be passed on early, and no shorter.
  std::size_t part_size_for(std::size_t size, std::size_t longest) const {
    const auto share = [&](std::size_t ways) { return (size + ways - 1) / ways; };
    constexpr std::size_t shortest = 128U << 10U;
    // Where software moves the bytes, each part has a handshake that nothing overlaps.
    const bool in_software = rails_.front()->limits().longest_piece == fabric::short_piece;
    const std::size_t usual = in_software ? 1U << 20U : 512U << 10U;
    const std::size_t length = std::min(
        longest, std::max(share(most_parts), std::clamp(share(rails_.size()), shortest, usual)));
    // A short last part would go as eager fragments, whose receive UCX cannot cancel.
    return size > length && (size - 1) % length < shortest / 2 ? share(share(length)) : length;
  }

  /// Nothing is posted yet.
  void cut(std::size_t size, std::size_t part_size) {
    size_ = size;
    part_size_ = part_size;
    count_ = unposted_ = (size + part_size - 1) / part_size;
    while (parts_.size() < count_)
      parts_.push_back({&rail_of(parts_.size()).make(purpose_, peer_)});
    for (part& each : parts_) each.now = state::unposted;
  }

  /// Posts all that the fabric will take.
  void post() {
    if (withdrawn_ && !spilt_) {
      if (flying_ > 0) return;
      spill_.reserve(part_size_);
      data_ = spill_.data();
      spilt_ = true;
    }
    if (!pinned_ && !pin(data_, spilt_ ? part_size_ : size_)) return;
    for (std::size_t index = 0; index < count_; ++index) {
      if (parts_[index].now == state::unposted && !post(index)) return;
    }
  }

  /// Leaves out the parts that could not be posted, if any could. Waiting for room in the fabric's
  /// queue while holding some of it might never end.
  void trim() {
    if (unposted_ == count_ || withdrawn_) return;
    count_ -= std::exchange(unposted_, 0);
    size_ = std::min(size_, count_ * part_size_);
  }

  /// Returns what went wrong, or null.
  const char* finished(const fabric_transfer& done) {
    const auto found = std::ranges::find(parts_, &done, &part::message);
    const bool cancelled = found->now == state::cancelling && done.error != nullptr;
    found->now = cancelled ? state::unposted : state::finished;
    unposted_ += cancelled ? 1 : 0;
    if (--flying_ == 0 && (unposted_ == 0 || withdrawn_)) unpin();
    if (is_over()) spill_.release();
    if (done.error) return cancelled ? nullptr : done.error;
    return done.size == size_of(found - parts_.begin()) ? nullptr
                                                        : "it sent a message of the wrong length";
  }

  /// Of a receive: what is still to come goes elsewhere, and is dropped.
  void withdraw() {
    if (std::exchange(withdrawn_, true)) return;
    for (std::size_t index = 0; index < count_; ++index) {
      if (parts_[index].now != state::posted) continue;
      parts_[index].now = state::cancelling;
      rail_of(index).cancel(*parts_[index].message);
    }
    unpin_if_idle();
  }

  /// Of a send whose bytes may have been copied elsewhere since they were last registered.
  void follow(std::byte* data) {
    if (!pinned_) data_ = data;
  }

  void unpin_if_idle() {
    if (flying_ == 0) unpin();
  }

  void unpin() {
    if (!std::exchange(pinned_, false)) return;
    for (std::size_t rail = 0; rail < regions_.size(); ++rail) rails_[rail]->unpin(*regions_[rail]);
  }

  /// How many of the first bytes have finished.
  std::size_t finished_bytes() const {
    std::size_t index = 0;
    while (index < count_ && parts_[index].now == state::finished) ++index;
    return std::min(size_, index * part_size_);
  }

  /// Whether the caller's memory is registered, or in use.
  bool holds_memory() const { return pinned_ && !spilt_; }
  bool has_unposted() const { return unposted_ > 0; }
  bool is_over() const { return unposted_ == 0 && flying_ == 0; }
  bool is_withdrawn() const { return withdrawn_; }
  const std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }
  std::size_t part_size() const { return part_size_; }

 private:
  enum class state : std::uint8_t { unposted, posted, cancelling, finished };

  struct part {
    fabric_transfer* message = nullptr;
    state now = state::unposted;
  };

  fabric& rail_of(std::size_t index) const { return *rails_[index % rails_.size()]; }

  std::size_t size_of(std::size_t index) const {
    return std::min(part_size_, size_ - index * part_size_);
  }

  bool pin(std::byte* data, std::size_t size) {
    pinned_ = true;
    for (std::size_t rail = 0; rail < rails_.size() && pinned_; ++rail) {
      if (rail == regions_.size()) regions_.push_back(&rails_[rail]->make(purpose_, peer_));
      regions_[rail]->data = data;
      regions_[rail]->size = size;
      if (!rails_[rail]->pin(*regions_[rail])) unpin();
    }
    return pinned_;
  }

  bool post(std::size_t index) {
    fabric_transfer& message = *parts_[index].message;
    message.data = data_ + (spilt_ ? 0 : index * part_size_);
    message.size = size_of(index);
    message.within = regions_[index % rails_.size()];
    const std::uint64_t tag = receivers_tag_ ^ (first_tag_ + index);
    fabric& rail = rail_of(index);
    const fabric::outcome result = purpose_ == fabric_transfer::role::bulk_out
                                       ? rail.send(tag, message)
                                       : rail.receive(tag, message);
    if (result == fabric::outcome::try_again) return false;
    if (result == fabric::outcome::done) rail.finish(message, nullptr);
    parts_[index].now = state::posted;
    --unposted_;
    ++flying_;
    return true;
  }

  const std::span<fabric* const> rails_;
  const fabric_transfer::role purpose_;
  const int peer_;
  const std::uint64_t receivers_tag_;
  const std::uint64_t first_tag_;
  std::vector<fabric_transfer*> regions_;  // by rail
  std::vector<part> parts_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t part_size_ = 0;
  std::size_t count_ = 0;  // of parts
  std::size_t unposted_ = 0;
  std::size_t flying_ = 0;
  raw_memory spill_;  // takes every part whose room was withdrawn
  bool pinned_ = false;
  bool withdrawn_ = false;
  bool spilt_ = false;
};

}  // namespace coppice::detail
