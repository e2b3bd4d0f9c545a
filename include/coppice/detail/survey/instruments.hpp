// The seam between a survey's reasoning and its traffic.
//
// Every rank runs the same reasoning, in integers, on readings that rank 0 has summed and handed
// out. So all ask for the same experiments and reach the same network, and tests can make up the
// readings.
#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/network/network.hpp>
#include <coppice/units.hpp>

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace coppice::detail {

using numbers = std::vector<std::int64_t>;

/// The lower of the two middle values, or 0 of none.
inline std::int64_t median(const numbers& values) {
  return values.empty() ? 0 : values[ascending(values)[(values.size() - 1) / 2]];
}

/// Three significant digits are all that a measurement has.
constexpr std::int64_t rounded(std::int64_t value) {
  std::int64_t unit = 1;
  while (value / unit >= 1000) unit *= 10;
  return (value + unit / 2) / unit * unit;
}

constexpr rate rate_of(std::int64_t bytes, duration time) {
  return {mul_div(bytes, 8'000'000'000, time.count() > 0 ? time.count() : 1)};
}

constexpr rate percent_of(rate speed, std::uint64_t percent) {
  return speed.limited() ? rate{mul_div(speed.bits_per_second, percent, 100)} : speed;
}

/// What one rank sends another in an experiment. Pings use only the two ranks.
struct flow {
  int from = 0;
  int to = 0;
  std::int64_t bytes = 0;
  duration interval{0};  // of a load: a bin's width; of overheads: the wait for a message
  int meter = 0;         // a load's flows of one meter are summed
  bool by_departure = false;
};

class instruments {
 public:
  static constexpr int bins = 96;
  static constexpr std::array<std::int64_t, 4> overhead_sizes{1, 1024, 8192, 65536};
  static constexpr int overhead_readings = 2 * overhead_sizes.size() + 1;

  virtual ~instruments() = default;

  /// For each pair, in nanoseconds: the least round trip, then by how much noise may have raised
  /// it.
  virtual numbers ping(std::span<const flow> pairs, int samples) = 0;

  /// Runs the flows at once. For each meter, the bytes that passed in each of its `bins`.
  virtual numbers load(std::span<const flow> flows, int meters) = 0;

  /// For each flow, in nanoseconds: the send and the receive overhead at each of `overhead_sizes`
  /// up to its bytes, then the gap in a train of short messages. The flows must form rings.
  virtual numbers overheads(std::span<const flow> rings) = 0;

  /// Later experiments run on this network.
  virtual void assume(const network& net) = 0;

  /// Rank 0's clock at the last reading.
  virtual duration elapsed() const = 0;

  /// Progress, for people.
  virtual void report(std::string_view line) = 0;
};

}  // namespace coppice::detail
