// Inputs for every collective, and the outputs that a plain loop makes of them.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/detail/base/hash.hpp>

#include <cstdint>
#include <vector>

namespace support {

/// The map x -> scale * x + shift. Composing them is associative, and not commutative.
struct affine {
  std::uint32_t scale = 0;
  std::uint32_t shift = 0;
  std::uint32_t count = 0;  // makes the size no power of two

  friend bool operator==(const affine&, const affine&) = default;
};

struct compose {
  affine operator()(const affine& a, const affine& b) const {
    return {a.scale * b.scale, a.shift * b.scale + b.shift, a.count + b.count};
  }
};

struct add_members {
  affine operator()(const affine& a, const affine& b) const {
    return {a.scale + b.scale, a.shift + b.shift, a.count + b.count};
  }
};

inline affine input_at(int rank, std::uint64_t index, std::uint64_t salt) {
  const std::uint64_t bits = coppice::detail::mix(coppice::detail::mix(salt, rank), index);
  return {static_cast<std::uint32_t>(bits >> 32U) | 1U, static_cast<std::uint32_t>(bits >> 8U), 1};
}

inline std::vector<affine> inputs(int rank, std::uint64_t count, std::uint64_t salt) {
  std::vector<affine> all(count);
  for (std::uint64_t i = 0; i < count; ++i) all[i] = input_at(rank, i, salt);
  return all;
}

/// Reductions are by `add_members` if any order will do, and otherwise by `compose`.
inline std::vector<affine> expected_output(const coppice::call& what, int rank, int ranks,
                                           std::uint64_t salt) {
  using enum coppice::collective;
  const bool own_block =
      what.kind == scatter || what.kind == alltoall || what.kind == reduce_scatter;
  std::vector<affine> all(coppice::detail::shape_of(what, rank, ranks).output * what.count);
  for (std::uint64_t i = 0; i < all.size(); ++i) {
    const std::uint64_t index = (own_block ? rank * what.count : 0) + i % what.count;
    const bool from_root = what.kind == broadcast || what.kind == scatter;
    all[i] = input_at(from_root ? what.root : static_cast<int>(i / what.count), index, salt);
    for (int other = 1; coppice::detail::reduces(what.kind) && other < ranks; ++other) {
      const affine next = input_at(other, index, salt);
      all[i] = what.order == coppice::operand_order::any ? add_members{}(all[i], next)
                                                         : compose{}(all[i], next);
    }
  }
  return all;
}

}  // namespace support
