// From real shares to whole ones.
#pragma once

#include <coppice/detail/packing/problem.hpp>

namespace coppice::detail::packer {

/// Adds up the shares of slices that have become the same.
inline void merge_equal(plan& parts) {
  for (std::size_t i = 0; i < parts.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      if (parts[j].demand != parts[i].demand || parts[j].edges != parts[i].edges) continue;
      parts[j].share += parts[i].share;
      parts[i].share = 0;
      break;
    }
  }
}

/// How hard `part` would press on the fullest resources with `share` more.
inline real pressure_with(const problem& in, const slice& part, real share, real peak,
                          reals& load) {
  in.add_load(part, share, load);
  real pressure = 0;
  for (const ints& side : part.edges) {
    for (const int e : side) {
      if (e == none) continue;
      for (int u = in.first_use[e]; u < in.first_use[e + 1]; ++u) {
        pressure += lesser(greater(load[in.used[u]] / peak, 0.5), 2).squared(9) * in.time[u];
      }
    }
  }
  in.add_load(part, 0 - share, load);
  return pressure;
}

/// Rounds shares down to multiples of 1 / `whole`, and puts what is left where it hurts least.
inline void round_shares(const problem& in, plan& parts) {
  const real step = 1.0 / packing::whole;
  const real peak = greater(in.peak_of(parts), 1e-90);
  ints left(in.demand_count(), packing::whole);
  for (slice& part : parts) {
    const auto steps = static_cast<int>((part.share * packing::whole + 1e-5).truncated());
    left[part.demand] -= steps;
    part.share = step * steps;
  }
  reals load = in.load_of(parts);
  for (int d = 0; d < in.demand_count(); ++d) {
    for (; left[d] > 0; --left[d]) {
      int best = none;
      real least = unreachable;
      for (int i = 0; i < std::ssize(parts); ++i) {
        if (parts[i].demand != d || parts[i].share == 0) continue;
        const real pressure = pressure_with(in, parts[i], step, peak, load);
        if (pressure >= least) continue;
        least = pressure;
        best = i;
      }
      parts[best].share += step;
      in.add_load(parts[best], step, load);
    }
  }
}

/// All but the bound.
[[gnu::noinline]] inline packing to_packing(const problem& in, plan parts) {
  merge_equal(parts);
  round_shares(in, parts);
  packing result{std::vector<std::vector<packing::slice>>(in.demand_count())};
  for (const slice& part : parts) {
    if (part.share == 0) continue;
    packing::slice& added = result.slices[part.demand].emplace_back();
    added.share = static_cast<int>((part.share * packing::whole).truncated());
    added.root = part.root;
    for (const int side : {inward, outward}) {
      ints& edges = side == inward ? added.in : added.out;
      edges = part.edges[side];
      std::erase(edges, none);
    }
    if (in.amount[part.demand] > 0) result.delay = greater(result.delay, in.delay_of(part)).value();
  }
  result.rate = rate_at(in.peak_of(parts));
  return result;
}

}  // namespace coppice::detail::packer
