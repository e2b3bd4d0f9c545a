#pragma once

#include <coppice/planners/detail/fan.hpp>
#include <coppice/planners/detail/teams.hpp>

#include <utility>
#include <vector>

namespace coppice::detail {

/// Gives each leader the sum of all leaders' `sums`, in rounds among groups of `radix`. Each of
/// those has the inputs of `summed` ranks in it.
inline range_list swap_sums(builder& out, const std::vector<int>& leaders, range_list sums,
                            std::vector<std::uint32_t> summed, std::size_t radix) {
  std::vector<int> ranks(radix);
  std::vector<range_view> values(radix);
  std::vector<std::uint32_t> weights(radix);
  for (std::size_t stride = 1; stride < leaders.size(); stride *= radix) {
    range_list next;
    std::vector<std::uint32_t> next_summed(leaders.size());
    out.totals().begin_round();
    for (std::size_t i = 0; i < leaders.size(); ++i) {
      const std::size_t first = i - i / stride % radix * stride;
      for (std::size_t k = 0; k < radix; ++k) {
        ranks[k] = leaders[first + k * stride];
        values[k] = sums[first + k * stride];
        weights[k] = summed[first + k * stride];
        next_summed[i] += weights[k];
      }
      next.push_back(fold(out, leaders[i], ranks, values, weights));
    }
    out.totals().end_round();
    sums = std::move(next);
    summed = std::move(next_summed);
  }
  return sums;
}

/// An allreduce for short vectors, in the fewest crossings. Each team reduces to its leader; in
/// each round, leaders swap their sums in groups of `radix` and all fold them alike; then each
/// leader tells its team. The number of teams is a power of the radix.
class exchange final : public recipe {
 public:
  exchange(std::vector<team_tree> teams, int radix) : teams_(std::move(teams)), radix_(radix) {}

  void lower(builder& out) const override {
    const range_list input{{byte_range::input, 0, out.what().bytes()}};
    const range_list output{{byte_range::output, 0, out.what().bytes()}};
    if (out.what().bytes() == 0) return;
    range_list sums(teams_.size(), input.front());
    for (std::size_t i = 0; i < teams_.size(); ++i) {
      if (teams_[i].inside.edges.empty()) continue;
      sums[i] = out.scratch(leader(i), out.what().bytes());
      fan_in(out, teams_[i].inside, input, {sums[i]});
    }
    std::vector<int> leaders(teams_.size());
    std::vector<std::uint32_t> summed(teams_.size());
    for (std::size_t i = 0; i < teams_.size(); ++i) {
      leaders[i] = leader(i);
      summed[i] = static_cast<std::uint32_t>(teams_[i].inside.edges.size()) + 1;
    }
    sums = swap_sums(out, leaders, std::move(sums), std::move(summed), radix_);
    for (std::size_t i = 0; i < teams_.size(); ++i) {
      out.local(action::copy, leader(i), sums[i], output);
      fan_out(out, teams_[i].inside, output);
    }
  }

 private:
  int leader(std::size_t index) const { return teams_[index].inside.root; }

  std::vector<team_tree> teams_;
  std::size_t radix_;
};

}  // namespace coppice::detail
