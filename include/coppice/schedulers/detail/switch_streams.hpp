#pragma once

#include <coppice/schedulers/switch_graph.hpp>

#include <algorithm>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Link scheduling over a ring of switches. Each switch works through a stream of all P blocks:
/// its own, and then its predecessor's stream. With N nodes, it takes N of them per stage of N
/// steps. In each step one node has its turn to pass its block on to the next switch, and the
/// others pass theirs around the switch, leaving one node free to receive from the previous.
class switch_streams {
 public:
  explicit switch_streams(std::vector<std::vector<int>> ring)
      : ring_(std::move(ring)), streams_(ring_.size()) {
    for (int s = 0; s < switches(); ++s) {
      for (int back = 0; back < switches(); ++back) {
        const std::vector<int>& own = ring_[(s - back + switches()) % switches()];
        for (const int block : own) streams_[s].push_back(block);
      }
    }
  }

  std::vector<block_transfer> transfers() const {
    int steps = 0;
    for (int s = 0; s < switches(); ++s) steps = std::max(steps, (stages(s) + 1) * size(s) - 1);
    std::vector<block_transfer> out;
    for (int t = 0; t < steps; ++t) {
      for (int s = 0; s < switches(); ++s) {
        pass_on(s, t, out);
        pass_around(s, t, out);
      }
    }
    return out;
  }

 private:
  int switches() const { return static_cast<int>(ring_.size()); }
  int blocks() const { return static_cast<int>(streams_[0].size()); }
  int size(int s) const { return static_cast<int>(ring_[s].size()); }
  int successor(int s) const { return (s + 1) % switches(); }

  /// The stages of phase 1, in which blocks still enter or leave the switch.
  int stages(int s) const {
    return (blocks() - std::min(size(s), size(successor(s))) + size(s) - 1) / size(s);
  }

  /// Odd stages run backwards, which makes the first to receive the next stage's first to send.
  /// Two switches pass on only their own blocks, and stall less without that.
  int turn(int n, int t) const { return switches() > 2 && t / n % 2 == 1 ? n - 1 - t % n : t % n; }

  /// Which of `n` nodes first has an item of their stream.
  int holder(int n, int item) const { return item < n ? item : n - 1 - turn(n, item - n); }

  void pass_on(int s, int t, std::vector<block_transfer>& out) const {
    const int next = successor(s);
    if (t >= blocks() - size(next)) return;
    const int receiver = ring_[next][holder(size(next), t + size(next))];
    out.push_back({t, ring_[s][holder(size(s), t)], receiver, {streams_[s][t]}});
  }

  void pass_around(int s, int t, std::vector<block_transfer>& out) const {
    const int n = size(s);
    const int stage = t / n;
    const bool phase_1 = stage < stages(s);
    if (!phase_1 && t - stages(s) * n >= n - 1) return;
    const int j = phase_1 ? turn(n, t) : t % n;
    for (int item = stage * n; item < std::min((stage + 1) * n, blocks()); ++item) {
      const int i = holder(n, item);
      if (phase_1 && i == j) continue;
      const int back = phase_1 && i < j ? j : j + 1;
      out.push_back({t, ring_[s][i], ring_[s][(i - back + n) % n], {streams_[s][item]}});
    }
  }

  std::vector<std::vector<int>> ring_;  // the nodes of each switch
  std::vector<std::vector<int>> streams_;
};

}  // namespace coppice::detail
