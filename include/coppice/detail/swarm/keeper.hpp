// The program's side of a replication. <coppice/runtime/replication.hpp> includes this.
#pragma once

#include <coppice/units.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <vector>

namespace coppice {

/// Keeps a rank's chunks, checks them, and says which it has and wants. It is for an object that a
/// `replica` cannot describe: one that is still being made, say, or that is written in order.
class chunk_keeper {
 public:
  /// All ranks give the same.
  struct outline {
    std::uint64_t size = 0;  ///< As if all chunks but the last had the greatest length.
    std::uint64_t chunk_size = 0;
    std::uint64_t fingerprint = 0;

    /// Only what is asked for is fetched, the first chunks first, and ranks need not all have
    /// routes to each other. Otherwise a rank wants all that it lacks.
    bool on_demand = false;

    /// How long a site waits to hear what one of its ranks has, before it fetches from others.
    /// What a rank wants on demand before it is itself `introduced` does not wait for that.
    duration introduction = forever;
  };

  struct change {
    enum class verb : std::uint8_t { held, dropped, wanted };

    verb what = verb::held;
    std::uint32_t chunk = 0;
  };

  struct standing {
    bool introduced = true;  ///< It has named all that it began with.
    bool busy = false;       ///< It has more to do in the next `update`.
    bool resting = false;    ///< It will want nothing for a while, so it takes no duties.
    bool settled = true;     ///< It will gain no more chunks but those that it fetches.
    bool starved = true;     ///< It fails if no rank has anything that it wants.
    bool complete = false;   ///< It will never want more.
    std::exception_ptr failure{};
  };

  virtual ~chunk_keeper() = default;

  virtual outline describe() const = 0;

  /// Adds what has changed since the last time. A chunk is wanted until it is held or dropped.
  virtual standing update(std::vector<change>& changes) = 0;

  /// What to ask for of a chunk. The number means something only to the keepers, and 0 is usual.
  virtual std::uint64_t parts_wanted(std::uint32_t /*chunk*/) { return 0; }
  virtual std::size_t size_of(std::uint32_t chunk, std::uint64_t parts) = 0;

  /// If it returns false, the chunk is dropped.
  virtual bool read(std::uint32_t chunk, std::uint64_t parts, std::span<std::byte> into) = 0;

  /// Returns false if the bytes are wrong. The next `update` says whether the chunk is now held.
  virtual bool write(std::uint32_t chunk, std::uint64_t parts, std::span<const std::byte> from) = 0;

  /// It is called instead of `write`. A keeper that would copy the bytes may hold on to their
  /// `owner`.
  virtual bool keep(std::uint32_t chunk, std::uint64_t parts, std::span<const std::byte> from,
                    const std::shared_ptr<const void>& /*owner*/) {
    return write(chunk, parts, from);
  }

  /// Another rank found it wrong. If it returns false, the chunk is dropped.
  virtual bool check(std::uint32_t chunk) = 0;

  /// Whether a chunk that is held is known to be right.
  virtual bool is_checked(std::uint32_t /*chunk*/) const { return true; }
};

}  // namespace coppice
