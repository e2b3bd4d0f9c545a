// One tree of a negotiation, grown through the room that the others leave.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/base/min_queue.hpp>
#include <coppice/detail/packing/problem.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <vector>

namespace coppice::detail::packer {

/// Orders values that are not negative.
inline std::int64_t key_of(real value) {
  return std::bit_cast<std::int64_t>(value.value()) & std::numeric_limits<std::int64_t>::max();
}

/// Grows trees of least delay, in which an edge counts as later if it loads a resource beyond a
/// target, or uses one that has been overloaded before.
class tree_grower {
 public:
  explicit tree_grower(const flat_graph& in)
      : in_(in), arrival_(in.nodes), start_(in.nodes), next_(in.nodes) {
    std::vector<std::int64_t> delays;
    for (const real delay : in.delay) {
      delays.push_back(key_of(delay));
      hop_ += delay;
    }
    hop_ = hop_ > 0 ? hop_ / in.edges : 1;
    leaving_.fill(std::vector<ints>(in.nodes));
    for (const int e : ascending(delays)) {
      for (const int side : {inward, outward}) leaving_[side][in.parent(side, e)].push_back(e);
    }
    for (const int side : {inward, outward}) {
      for (const ints& edges : leaving_[side]) own_[side].push_back(uses_of_all(edges));
    }
    clear();
  }

  void clear() { load_ = history_ = reals(in_.resources); }
  void aim_at(real target) { scale_ = 1 / target; }
  real peak() const { return largest(load_); }

  /// By node, in the tree that was grown last.
  const reals& arrivals() const { return arrival_; }

  void remember_overloads() {
    for (int r = 0; r < in_.resources; ++r) {
      if (load_[r] * scale_ > 1) history_[r] = history_[r] * 2 + 1;
    }
  }

  /// Replaces `tree`, which may be empty, with one that carries `units` as one of `slices`.
  [[gnu::noinline]] void regrow(ints& tree, int side, int root, real units, int slices) {
    in_.add_load(tree, 0 - units, load_);
    tree.assign(in_.nodes, none);
    side_ = side;
    units_ = units;
    slices_ = slices;
    ++turn_;
    min_queue offers;  // twice an edge, plus 1 if it has been looked at
    const auto is_outside = [&](int node) { return node != root && tree[node] == none; };
    // A node offers one edge at a time, at a key that none of its others is below.
    const auto offer_next = [&](int node) {
      const ints& edges = leaving_[side][node];
      while (next_[node] < std::ssize(edges)) {
        const int e = edges[next_[node]++];
        in_.work += 2;
        if (!is_outside(in_.child[side][e])) continue;
        real cost = 0;
        for (const int u : own_[side][node]) cost += penalty(u);
        return offers.push(key_of(start_[node] + in_.delay[e] + cost * hop_), 2 * e);
      }
    };
    const auto reach = [&](int node, real time) {
      arrival_[node] = time;
      // Where parents are equally good, a few fill up, and leave the rest whole for other trees.
      start_[node] = time + hop_ * 0x1p-19 * static_cast<int>(mix(mix(1, turn_), node) >> 48U);
      next_[node] = 0;
      offer_next(node);
    };
    reach(root, 0);
    for (int reached = 1; reached < in_.nodes;) {
      if (offers.empty()) fail(errc::invalid_network, {"no tree at node ", root, " spans all"});
      const auto [key, id] = offers.pop();
      const int e = id / 2;
      const int node = in_.child[side][e];
      const int parent = in_.parent(side, e);
      in_.work += 50;
      if (is_outside(node)) {
        real cost = lack_of_room(node);
        for (int u = in_.first_use[e]; u < in_.first_use[e + 1]; ++u) cost += penalty(u);
        if (const auto now = key_of(start_[parent] + in_.delay[e] + cost * hop_); now > key) {
          offers.push(now, 2 * e + 1);
        } else {
          tree[node] = e;
          in_.add_load({&e, 1}, units, load_);
          reach(node, arrival_[parent] + in_.delay[e]);
          ++reached;
        }
      }
      if (id % 2 == 0) offer_next(parent);
    }
  }

 private:
  static real strain(real load) { return lesser(greater(load, 1), 0x1p20).squared(3); }

  /// The first edge's uses of the resources that all of them use, such as their node's port.
  ints uses_of_all(const ints& edges) const {
    ints common;
    if (edges.empty()) return common;
    for (int u = in_.first_use[edges[0]]; u < in_.first_use[edges[0] + 1]; ++u) {
      const auto uses_it = [&](int e) {
        const auto end = in_.used.begin() + in_.first_use[e + 1];
        return std::find(in_.used.begin() + in_.first_use[e], end, in_.used[u]) != end;
      };
      if (std::all_of(edges.begin(), edges.end(), uses_it)) common.push_back(u);
    }
    return common;
  }

  /// Of one use of a resource, in hops.
  real penalty(int u) const {
    constexpr real overload = 64;
    const real before = load_[in_.used[u]] * scale_;
    const real more = units_ * in_.time[u] * scale_;
    real sum = history_[in_.used[u]] * more;
    if (before + more > 1) sum += (strain(before + more) - strain(before) + more) * overload;
    return sum * slices_;
  }

  /// In hops. A node that can forward few copies waits, or it would take the place of a better one.
  real lack_of_room(int node) const {
    real copies = slices_;
    for (const int u : own_[side_][node]) {
      const real room = greater(1 - load_[in_.used[u]] * scale_, 0);
      const real each = units_ * in_.time[u] * scale_;
      if (room < copies * each) copies = static_cast<int>((room / each).truncated());
    }
    return copies == slices_ ? 0 : 4 / (copies + 1) - real(4) / (slices_ + 1);
  }

  const flat_graph& in_;
  std::array<std::vector<ints>, 2> leaving_;  // by side and parent, by rising delay
  std::array<std::vector<ints>, 2> own_;      // by side and parent: `uses_of_all` of those
  real hop_ = 0;                              // the mean delay
  real scale_ = 1;
  reals load_;
  reals history_;

  // Of the tree in hand.
  int turn_ = 0;
  int side_ = outward;
  real units_ = 0;
  int slices_ = 1;
  reals arrival_;
  reals start_;  // by node: when it counts as ready to forward
  ints next_;    // by node: how many of its edges have been offered
};

}  // namespace coppice::detail::packer
