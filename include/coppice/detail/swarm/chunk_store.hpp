// A rank's replica, by chunks. Whatever the user's functions throw stops here.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/swarm/chunk_set.hpp>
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

class chunk_store {
 public:
  chunk_store(chunk_manifest object, replica mine, digest_function digest)
      : object_(std::move(object)),
        replica_(std::move(mine)),
        digest_(std::move(digest)),
        at_first_(count_chunks(object_.size, object_.chunk_size)) {
    if (object_.digests.size() != chunks()) {
      fail(errc::invalid_argument, {"replication: the manifest has ", object_.digests.size(),
                                    " digests for ", chunks(), " chunks"});
    }
    take_ranges(std::move(replica_.held));
    if (!digest_ || !replica_.read)
      fail(errc::invalid_argument, {"replication: a function to read or digest is empty"});
    if (!replica_.write && !at_first_.full())
      fail(errc::invalid_argument, {"replication: the replica lacks a part, and cannot write"});
    unchecked_ = replica_.checked ? chunk_set(chunks()) : at_first_;
  }

  chunk_id chunks() const { return at_first_.size(); }
  std::uint64_t chunk_size() const { return object_.chunk_size; }
  const chunk_set& held_at_first() const { return at_first_; }
  const chunk_set& unchecked() const { return unchecked_; }

  /// The first thing that went wrong.
  const std::exception_ptr& failure() const { return failure_; }

  object_range range_of(chunk_id first, chunk_id count = 1) const {
    const std::uint64_t offset = first * chunk_size();
    return {offset, std::min(count * chunk_size(), object_.size - offset)};
  }

  std::vector<object_range> ranges_of(const chunk_set& some) const {
    std::vector<object_range> ranges;
    some.for_each_run([&](chunk_id id, chunk_id count) { ranges.push_back(range_of(id, count)); });
    return ranges;
  }

  std::uint64_t bytes_in(const chunk_set& some) const {
    if (some.empty() || !some.contains(chunks() - 1)) return some.count() * chunk_size();
    return (some.count() - 1) * chunk_size() + range_of(chunks() - 1).size;
  }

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

  // These return whether all went well.

  bool read(chunk_id chunk, std::span<std::byte> into) {
    return attempt([&] { replica_.read(range_of(chunk).offset, into); });
  }

  bool write(chunk_id chunk, std::span<const std::byte> from) {
    return attempt([&] { replica_.write(range_of(chunk).offset, from); });
  }

  bool matches(chunk_id chunk, std::span<const std::byte> bytes) {
    bool same = false;
    attempt([&] { same = digest_(bytes) == object_.digests[chunk]; });
    return same;
  }

  /// A chunk may be wrong from the start, if it can be replaced. One that goes wrong later shows
  /// that the replica cannot be relied on.
  bool check(chunk_id chunk) {
    const bool replaceable = unchecked_.remove(chunk) && replica_.write;
    const object_range range = range_of(chunk);
    room_.resize(range.size);
    if (read(chunk, room_) && matches(chunk, room_)) return true;
    if (replaceable) return false;
    attempt([&] {
      fail(errc::mismatch, {"replication: bytes ", range.offset, " to ",
                            range.offset + range.size - 1, " here do not match their digest"});
    });
    return false;
  }

 private:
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
      for (; next < whole; ++next) at_first_.add(static_cast<chunk_id>(next));
    }
  }

  chunk_manifest object_;
  replica replica_;
  digest_function digest_;
  chunk_set at_first_;
  chunk_set unchecked_;
  std::vector<std::byte> room_;
  std::exception_ptr failure_;
};

}  // namespace coppice::detail::swarm
