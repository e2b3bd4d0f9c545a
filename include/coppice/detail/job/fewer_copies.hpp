// Rewrites one rank's steps to pass over their data less often. Peers see no difference, and the
// result has the same bits. Only the rank knows whether its call is in place, so planners cannot.
#pragma once

#include <coppice/schedule/schedule.hpp>

#include <cstddef>
#include <utility>
#include <vector>

namespace coppice::detail {

class copy_remover {
 public:
  copy_remover(rank_schedule& part, bool in_place)
      : steps_(part.steps), scratch_(part.scratch), in_place_(in_place) {}

  void run() {
    constexpr std::size_t most_steps = 256;  // the search is quadratic
    if (steps_.size() > most_steps) return;
    for (const step& each : steps_) {
      if (each.after >= 0 || each.source.size() > 1 || each.target.size() > 1) return;
    }
    for (std::size_t at = 0; at < steps_.size(); ++at) join_with_next_use(at);
    for (std::size_t at = 0; at < steps_.size(); ++at) write_in_final_place(at);
    std::size_t kept = 0;
    for (step& each : steps_) {
      if (!each.source.empty() || !each.target.empty()) std::swap(steps_[kept++], each);
    }
    while (steps_.size() > kept) steps_.pop_back();
  }

 private:
  using ranges = std::vector<byte_range>;

  int home_of(const byte_range& range) const {
    return in_place_ && range.buffer == byte_range::input ? byte_range::output : range.buffer;
  }

  bool overlap(const ranges& a, const ranges& b) const {
    return !a.empty() && !b.empty() && home_of(a[0]) == home_of(b[0]) &&
           a[0].offset < b[0].offset + b[0].size && b[0].offset < a[0].offset + a[0].size;
  }

  static bool same(const ranges& a, const ranges& b) {
    return !a.empty() && !b.empty() && a[0].buffer == b[0].buffer && a[0].offset == b[0].offset &&
           a[0].size == b[0].size;
  }

  /// The first step from `at` on that writes the range or, if `reads` count, touches it.
  std::size_t next_use(std::size_t at, const ranges& range, bool reads = true) const {
    while (at < steps_.size() && !overlap(steps_[at].target, range) &&
           !(reads && overlap(steps_[at].source, range))) {
      ++at;
    }
    return at;
  }

  static void erase(step& unwanted) {
    unwanted.source.clear();
    unwanted.target.clear();
  }

  /// A copy and then a reduce, or a receive and then a combine, are one reduce.
  void join_with_next_use(std::size_t at) {
    step& first = steps_[at];
    const std::size_t then = next_use(at + 1, first.target);
    if (then == steps_.size() || !same(steps_[then].target, first.target)) return;
    step& second = steps_[then];
    if (first.kind == action::copy && second.kind == action::reduce &&
        same(second.source, first.target) && next_use(at, first.source, false) > then) {
      second.source.swap(first.source);
      erase(first);
    } else if (first.kind == action::receive && second.kind == action::combine &&
               next_use(at, second.source, false) > then) {
      first.kind = action::reduce;
      first.peer_first = true;
      first.weights = {second.weights.added, second.weights.held};
      first.source.swap(second.source);
      erase(second);
    }
  }

  /// Scratch that ends by being copied to a place which nothing else uses can be that place.
  void write_in_final_place(std::size_t at) {
    step& copy = steps_[at];
    if (copy.kind != action::copy || copy.source.empty() || copy.target.empty()) return;
    const byte_range from = copy.source[0];
    const byte_range to = copy.target[0];
    const auto index = static_cast<std::size_t>(from.buffer - byte_range::first_scratch);
    if (index >= scratch_.size() || from.size != scratch_[index] || to.size != from.size ||
        to.buffer != byte_range::output || next_use(0, copy.target) != at ||
        next_use(at + 1, copy.source) != steps_.size()) {
      return;
    }
    erase(copy);
    scratch_[index] = 0;
    for (step& each : steps_) {
      for (ranges* side : {&each.source, &each.target}) {
        if (side->empty() || side->front().buffer != from.buffer) continue;
        side->front().buffer = to.buffer;
        side->front().offset += to.offset;
      }
    }
  }

  std::vector<step>& steps_;
  std::vector<std::uint64_t>& scratch_;
  bool in_place_;
};

}  // namespace coppice::detail
