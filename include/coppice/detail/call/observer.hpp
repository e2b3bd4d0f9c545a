#pragma once

#include <cstdint>

namespace coppice::detail {

/// Calls meet only those of the same key, so the library's own never meet the user's.
inline constexpr std::uint32_t own_key = 0xffff'ffff;

/// Hears of payload as it arrives, except that of a collective which runs beside the user's. It
/// must not call back into the communicator.
class traffic_observer {
 public:
  virtual ~traffic_observer() = default;

  virtual void received(int peer, std::uint64_t bytes) = 0;
  /// So many more have arrived, for any call, and wait for bytes that were sent before them.
  virtual void holding(int /*peer*/, std::uint64_t /*bytes*/) {}
};

}  // namespace coppice::detail
