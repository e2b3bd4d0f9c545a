#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace coppice {

enum class collective : std::uint8_t {
  barrier,
  broadcast,
  scatter,
  gather,
  allgather,
  alltoall,
  reduce,
  allreduce,
  reduce_scatter,
  send_receive,
  scatterv,
  gatherv,
  allgatherv,
  alltoallv,
  reduce_scatterv,
  inclusive_scan,
  exclusive_scan,
};

/// The name of the function that performs it.
constexpr std::string_view name_of(collective kind) {
  constexpr std::array names{
      "barrier",    "broadcast", "scatter",         "gather",         "allgather",     "alltoall",
      "reduce",     "allreduce", "reduce_scatter",  "send_receive",   "scatterv",      "gatherv",
      "allgatherv", "alltoallv", "reduce_scatterv", "inclusive_scan", "exclusive_scan"};
  const auto index = static_cast<std::size_t>(kind);
  return index < names.size() ? names[index] : "unknown";
}

/// How freely a reduction may arrange its operands.
enum class operand_order : std::uint8_t {
  any,     ///< The operator is commutative.
  ranks,   ///< In rank order, grouped in any way.
  serial,  ///< ((r0 + r1) + r2) + ..., which gives the bits of a plain loop over the ranks.
};

/// All that a plan depends on besides the network.
struct call {
  collective kind = collective::broadcast;
  /// Elements in the vector; or in one rank's block, where the collective has blocks.
  std::uint64_t count = 0;
  std::uint64_t element_size = 1;
  int root = 0;
  operand_order order = operand_order::any;
  /// It is one of many that overlap, so its plan is chosen for throughput, not for its own time.
  bool sustained = false;
  /// Of an uneven collective, in place of `count`: the elements in each rank's block. An alltoallv
  /// has one row for each sender, with a count for each receiver.
  std::span<const std::uint64_t> counts{};

  constexpr std::uint64_t bytes() const { return count * element_size; }

  friend constexpr bool operator==(const call& a, const call& b) {
    if (a.counts.size() != b.counts.size()) return false;
    for (std::size_t i = 0; i < a.counts.size(); ++i) {
      if (a.counts[i] != b.counts[i]) return false;
    }
    return a.kind == b.kind && a.count == b.count && a.element_size == b.element_size &&
           a.root == b.root && a.order == b.order && a.sustained == b.sustained;
  }
};

namespace detail {

/// The collective that an uneven one is when its counts are equal. Any other is its own.
constexpr collective even_twin(collective kind) {
  using enum collective;
  if (kind == scatterv) return scatter;
  if (kind == gatherv) return gather;
  if (kind == allgatherv) return allgather;
  if (kind == alltoallv) return alltoall;
  return kind == reduce_scatterv ? reduce_scatter : kind;
}

constexpr bool is_uneven(collective kind) { return even_twin(kind) != kind; }

constexpr bool is_scan(collective kind) {
  return kind == collective::inclusive_scan || kind == collective::exclusive_scan;
}

constexpr bool reduces(collective kind) {
  using enum collective;
  return kind == reduce || kind == allreduce || even_twin(kind) == reduce_scatter ||
         kind == barrier || is_scan(kind);
}

constexpr bool has_root(collective kind) {
  using enum collective;
  kind = even_twin(kind);
  return kind == broadcast || kind == scatter || kind == gather || kind == reduce;
}

/// Of one size, the call's `count`.
constexpr bool has_blocks(collective kind) {
  using enum collective;
  return kind == scatter || kind == gather || kind == allgather || kind == alltoall ||
         kind == reduce_scatter;
}

/// A barrier is planned and run as an allreduce of one byte.
inline constexpr call barrier_call{collective::barrier, 1};

/// The lengths of a rank's two buffers, in multiples of the call's count.
struct buffer_shape {
  std::uint64_t input = 0;
  std::uint64_t output = 0;
};

constexpr buffer_shape shape_of(const call& what, int rank, int ranks) {
  const auto n = static_cast<std::uint64_t>(ranks);
  const std::uint64_t at_root = rank == what.root ? 1 : 0;
  switch (what.kind) {
    case collective::broadcast:
    case collective::send_receive:
      return {0, 1};
    case collective::scatter:
      return {at_root * n, 1};
    case collective::gather:
      return {1, at_root * n};
    case collective::allgather:
      return {1, n};
    case collective::alltoall:
      return {n, n};
    case collective::reduce:
      return {1, at_root};
    case collective::reduce_scatter:
      return {n, 1};
    default:
      break;
  }
  return {1, 1};
}

}  // namespace detail
}  // namespace coppice
