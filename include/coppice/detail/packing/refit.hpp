// Fits a packing to other amounts than it was made for, in a small part of the time that it took.
#pragma once

#include <coppice/detail/packing/column_generation.hpp>
#include <coppice/detail/packing/polish.hpp>
#include <coppice/detail/packing/problem.hpp>
#include <coppice/detail/packing/rounding.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

namespace coppice::detail::packer {

inline plan plan_of(const problem& in, const packing& given) {
  plan parts;
  for (int d = 0; d < in.demand_count(); ++d) {
    for (const packing::slice& one : given.slices[d]) {
      slice& part = parts.emplace_back(slice{d, one.root, real(one.share) / packing::whole});
      if (in.is(d, demand::shape::path)) part.edges[outward] = one.out;
      for (const int side : {inward, outward}) {
        if (!in.has_tree(d, side)) continue;
        part.edges[side].assign(in.nodes, none);
        for (const int e : side == inward ? one.in : one.out)
          part.edges[side][in.child[side][e]] = e;
      }
    }
  }
  return parts;
}

/// Whether no amount has grown by more than a few percent beside the whole.
inline bool in_proportion(const reals& before, const reals& now) {
  real sum_before = 0;
  real sum_now = 0;
  for (std::size_t d = 0; d < now.size(); ++d) {
    sum_before += before[d];
    sum_now += now[d];
  }
  for (std::size_t d = 0; d < now.size(); ++d) {
    if (now[d] * sum_before > before[d] * sum_now * 1.04) return false;
  }
  return true;
}

/// Moves nodes off the busiest edges. The edges with room are mostly slow or long, and each hop
/// holds a segment for as long as it takes to send, so no move may come near the slowest tree.
inline void reshape(problem& in, plan& parts, real segment) {
  for (int e = 0; e < in.edges; ++e) in.delay[e] += segment * in.slowest_use(e);
  real longest = 0;
  for (const slice& part : parts) longest = greater(longest, in.delay_of(part));
  for (const int sharpness : {3, 5}) {
    polisher smith(in, parts, any_depth, sharpness, in.peak_of(parts));
    for (slice& part : parts) smith.relieve(part, longest * 0.7);
    std::vector<bool> settled(parts.size());
    for (int sweep = 0; sweep < 3; ++sweep) {
      for (std::size_t i = 1; i < parts.size(); ++i) {
        if (parts[i].demand != parts[i - 1].demand || settled[i]) continue;
        settled[i] = !smith.trade(parts[i - 1], parts[i], 0x1p-8);
      }
    }
  }
}

/// The demands are all paths, or all single trees. Nothing if `given` is as good as it is.
/// `segment` is in the units of the edges' times.
[[gnu::noinline]] inline std::optional<packing> refit(const problem& made_for, const packing& given,
                                                      reals amounts, real segment) {
  if (in_proportion(made_for.amount, amounts)) return std::nullopt;
  problem in = made_for;
  in.amount = std::move(amounts);
  const std::int64_t deadline = in.work + 2'000LL * in.edges;
  plan parts = plan_of(in, given);
  const real before = in.peak_of(parts);
  if (in.is(0, demand::shape::path)) {
    int depth = 0;
    for (const slice& part : parts) depth = std::max<int>(depth, std::ssize(part.edges[outward]));
    proof even{reals(in.resources, real(1) / std::max(1, in.resources))};
    column_generation generator(in, parts, depth, even);
    generator.run(0, deadline - in.work);
    parts = generator.solution();
  } else {
    reshape(in, parts, segment);
  }
  if (in.peak_of(parts) >= before) return std::nullopt;
  return to_packing(in, std::move(parts));
}

}  // namespace coppice::detail::packer
