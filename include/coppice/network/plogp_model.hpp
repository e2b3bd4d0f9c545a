// Kielmann, Bal, Gorlatch, Verstoep and Hofman, Network Performance-aware Collective Communication
// for Clustered Wide Area Systems.
#pragma once

#include <coppice/error.hpp>
#include <coppice/network/plogp.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace coppice {
namespace detail {

/// A time whose sums and multiples stop at `forever`, so that formulas read as they are printed.
struct capped {
  duration time{0};

  friend capped operator+(capped a, capped b) { return {add(a.time, b.time)}; }
  friend capped operator*(std::uint64_t count, capped each) { return {times(count, each.time)}; }
  friend capped max(capped a, capped b) { return {std::max(a.time, b.time)}; }
};

/// The least height at which a tree of `degree` has room for `nodes`.
inline int tree_height(int nodes, int degree) {
  if (degree == 1) return nodes - 1;
  int height = 0;
  for (std::int64_t room = 1, row = 1; room < nodes; room += row, ++height) row *= degree;
  return height;
}

}  // namespace detail

/// The P-LogP times of collectives on clusters that have an independent link per pair. A message
/// of k segments takes (k - 1) * gamma + lambda: the time between segments, and that of the last.
///
/// With one cluster, only the local costs count. With one rank per cluster, or one cluster, the
/// broadcast is the paper's one-layer tree. Times stop at `forever`.
class plogp_model {
 public:
  /// The degrees of a broadcast's trees, and its time. A layer of one node has degree 0.
  struct broadcast_shape {
    int wide_degree = 0;
    int local_degree = 0;
    duration time{0};
  };

  /// For unequal clusters and links, give the largest and the slowest.
  plogp_model(plogp_costs wide, plogp_costs local, int clusters, int ranks_per_cluster)
      : wide_(std::move(wide)), local_(std::move(local)), pw_(clusters), pl_(ranks_per_cluster) {
    if (pw_ < 1 || pl_ < 1) {
      detail::fail(errc::invalid_argument,
                   {"there cannot be ", pw_, " clusters of ", pl_, " ranks"});
    }
  }

  /// Degree 1, and each degree that makes a tree of `nodes` lower. Only 0 for one node.
  static std::vector<int> degrees_to_try(int nodes) {
    if (nodes <= 1) return {0};
    std::vector<int> degrees{1};
    while (degrees.back() < nodes - 1) {
      const int height = detail::tree_height(nodes, degrees.back());
      int as_high = degrees.back();
      int lower = nodes - 1;
      while (lower - as_high > 1) {
        const int middle = as_high + (lower - as_high) / 2;
        (detail::tree_height(nodes, middle) < height ? lower : as_high) = middle;
      }
      degrees.push_back(lower);
    }
    return degrees;
  }

  /// Each coordinator forwards each segment to its wide-area children, then to its local ones.
  duration broadcast(std::uint64_t bytes, std::uint64_t segment, int wide_degree,
                     int local_degree) const {
    return broadcast(at(bytes, segment), wide_degree, local_degree);
  }

  /// The best broadcast at this segment size, with the lowest degrees among equals.
  broadcast_shape best_broadcast(std::uint64_t bytes, std::uint64_t segment) const {
    const terms m = at(bytes, segment);
    broadcast_shape best{.time = duration::max()};
    for (const int dw : wide_degrees_) {
      for (const int dl : local_degrees_) {
        if (const duration time = broadcast(m, dw, dl); time < best.time) best = {dw, dl, time};
      }
    }
    return best;
  }

  /// The baseline: the whole message, flat among the coordinators and then binomially inside.
  duration whole_broadcast(std::uint64_t bytes) const {
    const terms m = at(bytes, std::max<std::uint64_t>(bytes, 1));
    const capped flat = pw_ == 1 ? capped{} : (pw_ - 2) * m.w.s + m.w.r;
    return (flat + std::bit_width(static_cast<unsigned>(pl_ - 1)) * m.l.r).time;
  }

  /// The root sends each segment of `bytes` per rank to the first rank of every cluster, then to
  /// the second, and so on.
  duration scatter(std::uint64_t bytes, std::uint64_t segment) const {
    const auto [pw, pl] = flat_counts();
    if (pw == 1) return duration{0};
    const terms m = at(bytes, segment);
    const capped u = max(m.w.g, (pw - 1) * m.w.s + m.l.s);
    return m.pipeline(pl * u + m.l.o_r, (pl - 1) * u + (pw - 1) * m.w.s + m.w.r);
  }

  /// Every rank sends its `bytes` straight to the root.
  duration gather(std::uint64_t bytes, std::uint64_t segment) const {
    const auto [pw, pl] = flat_counts();
    if (pw == 1) return duration{0};
    const terms m = at(bytes, segment);
    const capped v = pl * m.l.o_r + (pw - 1) * (pl * m.w.o_r);
    return m.pipeline(max(pl * m.w.g, v + m.l.o_s),
                      max(m.w.latency + pl * m.w.g, max(m.l.latency, m.l.o_s) + v));
  }

  /// The middle of an allgather, between a local gather and a local broadcast: each coordinator
  /// sends its cluster's `bytes` to every other.
  duration exchange(std::uint64_t bytes, std::uint64_t segment) const {
    if (pw_ == 1) return duration{0};
    const terms m = at(bytes, segment);
    return m.pipeline(max((pw_ - 1) * (m.w.s + max(m.l.g, m.w.o_r)), m.w.g),
                      (pw_ - 2) * m.w.s + m.w.r);
  }

 private:
  using capped = detail::capped;

  /// One layer's costs at one size. The sender is free after s, and the message arrives after r.
  struct layer {
    capped latency, o_s, o_r, g, s, r;

    capped tree_latency(int nodes, int degree) const {
      if (nodes == 1) return {};
      if (degree < 1) {
        detail::fail(errc::invalid_argument,
                     {nodes, " nodes cannot form a tree of degree ", degree});
      }
      return detail::tree_height(nodes, degree) * ((degree - 1) * s + r);
    }
  };

  struct terms {
    std::uint64_t k = 1;
    layer w, l;

    duration pipeline(capped gamma, capped lambda) const { return ((k - 1) * gamma + lambda).time; }
  };

  static layer layer_at(const plogp_costs& of, std::uint64_t m) {
    const capped latency{of.latency};
    const capped g{of.gap(m)};
    return {latency, {of.send(m)}, {of.receive(m)}, g, g, latency + g};
  }

  terms at(std::uint64_t bytes, std::uint64_t segment) const {
    if (segment == 0) detail::fail(errc::invalid_argument, {"a segment cannot have 0 bytes"});
    const std::uint64_t m = std::min(bytes, segment);
    const layer l = layer_at(local_, m);
    layer w = l;
    if (pw_ > 1) {
      w = layer_at(wide_, m);
      w.s = max(l.g, w.o_s);
    }
    return {std::max<std::uint64_t>(1, detail::ceil_div(bytes, segment)), w, l};
  }

  /// To the flat algorithms, a lone cluster is so many clusters of one rank, with local costs.
  std::pair<int, int> flat_counts() const {
    return pw_ == 1 ? std::pair{pl_, 1} : std::pair{pw_, pl_};
  }

  duration broadcast(const terms& m, int wide_degree, int local_degree) const {
    if (pw_ == 1 && pl_ == 1) return duration{0};
    const int dw = pw_ == 1 ? 0 : wide_degree;
    const int dl = pl_ == 1 ? 0 : local_degree;
    const capped lambda = m.w.tree_latency(pw_, dw) + m.l.tree_latency(pl_, dl);
    return m.pipeline(max(m.w.g, m.w.o_r + dw * m.w.s + dl * m.l.s), lambda);
  }

  plogp_costs wide_;
  plogp_costs local_;
  int pw_;
  int pl_;
  std::vector<int> wide_degrees_ = degrees_to_try(pw_);
  std::vector<int> local_degrees_ = degrees_to_try(pl_);
};

}  // namespace coppice
