// A rank's replica, by chunks. Whatever the user's functions throw stops here.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/swarm/chunk_set.hpp>
#include <coppice/detail/swarm/keeper.hpp>
#include <coppice/detail/swarm/object.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail::swarm {

class chunk_store final : public chunk_keeper {
 public:
  chunk_store(chunk_manifest object, replica mine, digest_function digest)
      : object_(std::move(object)),
        replica_(std::move(mine)),
        digest_(std::move(digest)),
        cuts_{object_.size, object_.chunk_size},
        held_(count_chunks(object_.size, object_.chunk_size)) {
    if (object_.digests.size() != chunks()) {
      fail(errc::invalid_argument, {"replication: the manifest has ", object_.digests.size(),
                                    " digests for ", chunks(), " chunks"});
    }
    take_ranges(std::move(replica_.held));
    if (!digest_ || !replica_.read)
      fail(errc::invalid_argument, {"replication: a function to read or digest is empty"});
    if (!replica_.write && !held_.full())
      fail(errc::invalid_argument, {"replication: the replica lacks a part, and cannot write"});
    unchecked_ = replica_.checked ? chunk_set(chunks()) : held_;
    for (chunk_id chunk = held_.next(0); chunk < chunks(); chunk = held_.next(chunk + 1))
      changes_.push_back({change::verb::held, chunk});
  }

  outline describe() const override { return {object_.size, chunk_size(), fingerprint()}; }

  /// After the first time, it checks one more of the chunks that it began with.
  standing update(std::vector<change>& changes) override {
    next_check_ = unchecked_.next(next_check_);
    if (std::exchange(introduced_, true) && next_check_ < chunks()) check(next_check_);
    changes.insert(changes.end(), changes_.begin(), changes_.end());
    changes_.clear();
    return {.busy = !unchecked_.empty(),
            .settled = unchecked_.empty() || failure_,
            .complete = unchecked_.empty() && held_.full(),
            .failure = failure_};
  }

  std::size_t size_of(chunk_id chunk, std::uint64_t /*parts*/) override {
    return cuts_.range_of(chunk).size;
  }

  bool read(chunk_id chunk, std::uint64_t /*parts*/, std::span<std::byte> into) override {
    return attempt([&] { replica_.read(cuts_.range_of(chunk).offset, into); });
  }

  bool write(chunk_id chunk, std::uint64_t /*parts*/, std::span<const std::byte> from) override {
    if (!matches(chunk, from)) return false;
    if (attempt([&] { replica_.write(cuts_.range_of(chunk).offset, from); })) {
      held_.add(chunk);
      unchecked_.remove(chunk);
      changes_.push_back({change::verb::held, chunk});
    }
    return true;
  }

  /// A chunk may be wrong from the start, if it can be replaced. One that goes wrong later shows
  /// that the replica cannot be relied on.
  bool check(chunk_id chunk) override {
    const bool replaceable = unchecked_.remove(chunk) && replica_.write;
    const object_range range = cuts_.range_of(chunk);
    room_.resize(range.size);
    if (read(chunk, 0, room_) && matches(chunk, room_)) return true;
    held_.remove(chunk);
    changes_.push_back({change::verb::dropped, chunk});
    if (replaceable) return false;
    attempt([&] {
      fail(errc::mismatch, {"replication: bytes ", range.offset, " to ",
                            range.offset + range.size - 1, " here do not match their digest"});
    });
    return false;
  }

  bool is_checked(chunk_id chunk) const override { return !unchecked_.contains(chunk); }

 private:
  chunk_id chunks() const { return held_.size(); }
  std::uint64_t chunk_size() const { return object_.chunk_size; }

  /// Of the manifest and the digest function.
  std::uint64_t fingerprint() const {
    std::uint64_t hash = mix(object_.size, object_.chunk_size);
    const auto fold = [&](const chunk_digest& digest) {
      for (const auto word : std::bit_cast<std::array<std::uint64_t, 4>>(digest))
        hash = mix(hash, word);
    };
    for (const chunk_digest& digest : object_.digests) fold(digest);
    fold(digest_(std::array<std::byte, 1>{}));
    return hash;
  }

  bool matches(chunk_id chunk, std::span<const std::byte> bytes) {
    bool same = false;
    attempt([&] { same = digest_(bytes) == object_.digests[chunk]; });
    return same;
  }

  template <class Work>
  bool attempt(Work work) {
    try {
      work();
      return true;
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
      return false;
    }
  }

  /// Ranges may touch and overlap, and so make up a chunk together.
  void take_ranges(std::vector<object_range> ranges) {
    std::sort(ranges.begin(), ranges.end(), [](auto a, auto b) { return a.offset < b.offset; });
    std::uint64_t next = 0;  // the first chunk that may yet be whole
    std::uint64_t end = 0;
    for (const auto [offset, size] : ranges) {
      if (offset > object_.size || size > object_.size - offset) {
        fail(errc::invalid_argument, {"replication: ", size, " bytes at ", offset,
                                      " are not within an object of ", object_.size});
      }
      if (offset > end) next = ceil_div(offset, chunk_size());
      end = std::max(end, offset + size);
      const std::uint64_t whole = end == object_.size ? chunks() : end / chunk_size();
      for (; next < whole; ++next) held_.add(static_cast<chunk_id>(next));
    }
  }

  chunk_manifest object_;
  replica replica_;
  digest_function digest_;
  chunking cuts_;
  chunk_set held_;
  chunk_set unchecked_;
  chunk_id next_check_ = 0;
  bool introduced_ = false;
  std::vector<change> changes_;
  std::vector<std::byte> room_;
  std::exception_ptr failure_;  // the first thing that went wrong
};

}  // namespace coppice::detail::swarm
