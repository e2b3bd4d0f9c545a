// Scans. The ranks are cut into runs of consecutive ones, each with a tree. Totals go up the trees,
// the runs' leaders work out what precedes each run, and those prefixes go down the trees.
#pragma once

#include <coppice/planners/detail/builder.hpp>

#include <utility>
#include <vector>

namespace coppice::detail {

class scan final : public recipe {
 public:
  /// Each subtree must be a run that its root begins; a leader's parent is -1. `hubs` has, for each
  /// run, the leader of it or of an earlier run that is sent all totals before it, so that a prefix
  /// takes one step between sites. With none, the leaders take steps of doubling distance.
  scan(std::vector<int> parents, std::vector<int> hubs)
      : parents_(std::move(parents)), hubs_(std::move(hubs)), ends_(parents_.size()) {
    for (int rank = ranks() - 1; rank >= 0; --rank) {
      if (ends_[rank] == 0) ends_[rank] = rank + 1;
      if (parents_[rank] >= 0 && ends_[parents_[rank]] == 0) ends_[parents_[rank]] = ends_[rank];
    }
    for (int rank = 0; rank < ranks(); rank = ends_[rank]) leaders_.push_back(rank);
  }

  void lower(builder& out) const override {
    if (out.what().bytes() == 0) return;
    out.allow_pacing();
    range_list totals(ranks());  // of each subtree, at its root's parent, or at a leader itself
    for (int rank = ranks() - 1; rank >= 0; --rank) {
      if (ends_[rank] < ranks()) totals[rank] = send_up(out, rank, totals);
    }
    const range_list prefixes = hubs_.empty() ? by_doubling(out, totals) : by_hubs(out, totals);
    range_list running(ranks());  // at each rank: what precedes its next child
    for (int rank = 0, run = 0; rank < ranks(); ++rank) {
      const int parent = parents_[rank];
      if (parent < 0) {
        running[rank] = finish(out, rank, rank, prefixes[run++]);
        continue;
      }
      running[rank] = finish(out, parent, rank, running[parent]);
      if (ends_[rank] == ends_[parent]) continue;
      if (running[parent].buffer < byte_range::first_scratch) {
        running[parent] = copy_of(out, parent, running[parent]);
      }
      out.local(action::combine, parent, totals[rank], running[parent]);
    }
  }

 private:
  int ranks() const { return static_cast<int>(parents_.size()); }

  static byte_range whole(const builder& out, int buffer) {
    return {buffer, 0, out.what().bytes()};
  }

  static byte_range fetch(builder& out, int from, int to, const byte_range& value) {
    const byte_range room = out.scratch(to, value.size);
    out.add({from, to, value, room});
    return room;
  }

  static byte_range copy_of(builder& out, int rank, const byte_range& value) {
    return fetch(out, rank, rank, value);
  }

  byte_range send_up(builder& out, int rank, const range_list& totals) const {
    byte_range total = whole(out, byte_range::input);
    if (ends_[rank] > rank + 1) total = copy_of(out, rank, total);
    for (int child = rank + 1; child < ends_[rank]; child = ends_[child]) {
      out.local(action::combine, rank, totals[child], total);
    }
    return parents_[rank] < 0 ? total : fetch(out, rank, parents_[rank], total);
  }

  range_list by_hubs(builder& out, const range_list& totals) const {
    std::vector<int> last_run(ranks());
    for (int run = 0; run < std::ssize(leaders_); ++run) last_run[hubs_[run]] = run;
    range_list sums(ranks());  // at each hub: of the runs so far
    out.totals().begin_round();
    range_list prefixes(leaders_.size());
    for (const int hub : leaders_) {
      for (int run = 0; run < last_run[hub]; ++run) {
        const int from = leaders_[run];
        if (run == 0) {
          sums[hub] = fetch(out, from, hub, totals[from]);
        } else if (from == hub) {
          out.local(action::combine, hub, totals[from], sums[hub]);
        } else {
          out.add({.from = from,
                   .to = hub,
                   .source = totals[from],
                   .target = sums[hub],
                   .operand = sums[hub],
                   .appends = true});
        }
        if (hubs_[run + 1] != hub) continue;
        const bool stays = leaders_[run + 1] == hub && run + 1 == last_run[hub];
        prefixes[run + 1] = stays ? sums[hub] : copy_of(out, hub, sums[hub]);
      }
    }
    out.totals().end_round();
    for (std::size_t run = 1; run < leaders_.size(); ++run) {
      if (hubs_[run] == leaders_[run]) continue;
      prefixes[run] = fetch(out, hubs_[run], leaders_[run], prefixes[run]);
    }
    return prefixes;
  }

  range_list by_doubling(builder& out, const range_list& totals) const {
    const std::size_t runs = leaders_.size();
    range_list sums(runs);  // of ever more of the runs before each
    out.totals().begin_round();
    for (std::size_t run = 1; run < runs; ++run) {
      sums[run] = fetch(out, leaders_[run - 1], leaders_[run], totals[leaders_[run - 1]]);
    }
    out.totals().end_round();
    for (std::size_t distance = 1; distance + 1 < runs; distance *= 2) {
      out.totals().begin_round();
      for (std::size_t run = runs - 1; run > distance; --run) {
        const byte_range longer = out.scratch(leaders_[run], out.what().bytes());
        out.add({leaders_[run - distance], leaders_[run], sums[run - distance], longer, sums[run]});
        sums[run] = longer;
      }
      out.totals().end_round();
    }
    return sums;
  }

  /// Writes a rank's output, given its prefix at `from`, and returns what precedes its first child.
  /// The output may be the input, so this comes after all else that reads the input.
  byte_range finish(builder& out, int from, int rank, byte_range prefix) const {
    const byte_range input = whole(out, byte_range::input);
    const byte_range output = whole(out, byte_range::output);
    const bool inclusive = out.what().kind == collective::inclusive_scan;
    if (rank == 0) {
      if (inclusive) out.local(action::copy, rank, input, output);
      return input;
    }
    if (inclusive && from != rank) {
      out.add({from, rank, prefix, output, input});
      return output;
    }
    if (!inclusive && ends_[rank] == rank + 1) {
      out.add({from, rank, prefix, output});
      return {};
    }
    if (from != rank) prefix = fetch(out, from, rank, prefix);
    const byte_range sum = copy_of(out, rank, prefix);
    out.local(action::combine, rank, input, sum);
    out.local(action::copy, rank, inclusive ? sum : prefix, output);
    return sum;
  }

  std::vector<int> parents_;
  std::vector<int> hubs_;
  std::vector<int> ends_;  // of each rank's subtree
  std::vector<int> leaders_;
};

}  // namespace coppice::detail
