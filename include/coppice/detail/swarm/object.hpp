// What is replicated, and where a rank keeps it. <coppice/runtime/replication.hpp> includes this.
#pragma once

#include <coppice/buffers.hpp>
#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/swarm/chunk_set.hpp>
#include <coppice/error.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace coppice {

struct object_range {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  friend bool operator==(const object_range&, const object_range&) = default;
};

using chunk_digest = std::array<unsigned char, 32>;
using digest_function = std::function<chunk_digest(std::span<const std::byte>)>;

/// The default digest. It detects accidents, not attacks, and is the same under every compiler.
inline chunk_digest quick_digest(std::span<const std::byte> data) {
  // Four lanes keep the multipliers busy.
  std::array<std::uint64_t, 4> lanes{data.size(), 1, 2, 3};
  const auto fold = [&](const std::byte* block) {
    std::array<std::uint64_t, 4> words{};
    std::memcpy(words.data(), block, sizeof words);
    lanes = {detail::mix(lanes[0], words[0]), detail::mix(lanes[1], words[1]),
             detail::mix(lanes[2], words[2]), detail::mix(lanes[3], words[3])};
  };
  for (; data.size() >= sizeof lanes; data = data.subspan(sizeof lanes)) fold(data.data());
  std::array<std::byte, sizeof lanes> rest{};
  std::copy(data.begin(), data.end(), rest.begin());
  fold(rest.data());
  return std::bit_cast<chunk_digest>(lanes);
}

/// Says what an object is, so that each of its chunks can be checked alone.
struct chunk_manifest {
  std::uint64_t size = 0;
  std::uint64_t chunk_size = 0;  ///< The last chunk may be shorter.
  std::vector<chunk_digest> digests{};
};

/// A rank's copy of an object. Each call of `read` or `write` is for one whole chunk.
struct replica {
  std::function<void(std::uint64_t offset, std::span<std::byte> into)> read{};
  std::function<void(std::uint64_t offset, std::span<const std::byte> from)> write{};

  /// What it has to begin with. Only whole chunks count.
  std::vector<object_range> held{};

  /// Whether those are known to match their digests, so that they need not be read for a check.
  bool checked = false;
};

/// The buffer must outlast the replica, and is not written to if it is const.
template <input_buffer Data>
replica replica_in(Data& data, std::vector<object_range> held = {}) {
  const auto elements = detail::elements_of(data);
  const auto part = [](auto bytes, std::uint64_t offset, std::size_t size) {
    if (offset > bytes.size() || size > bytes.size() - offset) {
      detail::fail(errc::invalid_argument,
                   {"a replica's buffer of ", bytes.size(), " bytes is shorter than its object"});
    }
    return bytes.subspan(offset, size);
  };
  // From const bytes, the std::ranges::copy of GCC 12 goes one at a time.
  replica made{.held = std::move(held)};
  made.read = [=](std::uint64_t offset, std::span<std::byte> into) {
    std::copy_n(part(std::as_bytes(elements), offset, into.size()).data(), into.size(),
                into.data());
  };
  if constexpr (output_buffer<Data&>) {
    made.write = [=](std::uint64_t offset, std::span<const std::byte> from) {
      std::copy_n(from.data(), from.size(),
                  part(std::as_writable_bytes(elements), offset, from.size()).data());
    };
  }
  return made;
}

namespace detail::swarm {

/// Throws if the object is cut into more chunks, or longer ones, than can be handled.
inline std::uint32_t count_chunks(std::uint64_t size, std::uint64_t chunk_size) {
  constexpr std::uint64_t most = std::uint64_t{1} << 30U;
  if (chunk_size == 0 || chunk_size > most || ceil_div(size, chunk_size) > most) {
    fail(errc::invalid_argument,
         {"replication: an object may have up to ", most, " chunks of 1 to ", most, " bytes, not ",
          size, " bytes in chunks of ", chunk_size});
  }
  return static_cast<std::uint32_t>(ceil_div(size, chunk_size));
}

/// Where an object's chunks lie.
struct chunking {
  std::uint64_t size = 0;
  std::uint64_t chunk_size = 0;

  object_range range_of(chunk_id first, chunk_id count = 1) const {
    const std::uint64_t offset = first * chunk_size;
    return {offset, std::min(count * chunk_size, size - offset)};
  }

  std::vector<object_range> ranges_of(const chunk_set& some) const {
    std::vector<object_range> ranges;
    some.for_each_run([&](chunk_id id, chunk_id count) { ranges.push_back(range_of(id, count)); });
    return ranges;
  }

  std::uint64_t bytes_in(const chunk_set& some) const {
    if (some.empty() || !some.contains(some.size() - 1)) return some.count() * chunk_size;
    return (some.count() - 1) * chunk_size + range_of(some.size() - 1).size;
  }
};

/// Enough chunks to keep all links busy, but none so short that it costs more than it carries.
inline std::uint64_t usual_chunk_size(std::uint64_t size) {
  constexpr std::uint64_t mebi = 1U << 20U;
  return std::bit_ceil(std::max(std::clamp(size / 512, mebi / 16, mebi), size / mebi));
}

}  // namespace detail::swarm

/// Reads the first `size` bytes of `whole`. A `chunk_size` of 0 picks one to suit them.
inline chunk_manifest manifest_of(const replica& whole, std::uint64_t size,
                                  std::uint64_t chunk_size = 0,
                                  const digest_function& digest = quick_digest) {
  if (!whole.read || !digest)
    detail::fail(errc::invalid_argument, {"manifest_of: a function to read or digest is empty"});
  chunk_manifest made{size, chunk_size > 0 ? chunk_size : detail::swarm::usual_chunk_size(size)};
  made.digests.reserve(detail::swarm::count_chunks(size, made.chunk_size));
  std::vector<std::byte> room(std::min(size, made.chunk_size));
  for (std::uint64_t offset = 0; offset < size; offset += made.chunk_size) {
    const auto chunk = std::span(room).first(std::min(made.chunk_size, size - offset));
    whole.read(offset, chunk);
    made.digests.push_back(digest(chunk));
  }
  return made;
}

}  // namespace coppice
