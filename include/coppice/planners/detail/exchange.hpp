#pragma once

#include <coppice/core/list.hpp>
#include <coppice/planners/detail/fan.hpp>
#include <coppice/planners/detail/teams.hpp>

#include <utility>
#include <vector>

namespace coppice::detail {

/// An allreduce for short vectors, in the fewest crossings. Each team reduces to its leader; in
/// each round, leaders swap their sums in groups of `radix` and all fold them alike; then each
/// leader tells its team. The number of teams is a power of the radix.
class exchange final : public recipe {
 public:
  exchange(list<team_tree> teams, int radix) : teams_(std::move(teams)), radix_(radix) {}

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
    for (std::size_t stride = 1; stride < teams_.size(); stride *= radix_) {
      sums = round(out, sums, stride);
    }
    for (std::size_t i = 0; i < teams_.size(); ++i) {
      out.local(action::copy, leader(i), sums[i], output);
      fan_out(out, teams_[i].inside, output);
    }
  }

 private:
  int leader(std::size_t index) const { return teams_[index].inside.root; }

  range_list round(builder& out, const range_list& sums, std::size_t stride) const {
    range_list next;
    std::vector<int> ranks(radix_);
    list<range_view> values(radix_);
    out.totals().begin_round();
    for (std::size_t i = 0; i < teams_.size(); ++i) {
      const std::size_t first = i - i / stride % radix_ * stride;
      for (std::size_t k = 0; k < radix_; ++k) {
        ranks[k] = leader(first + k * stride);
        values[k] = sums[first + k * stride];
      }
      next.push_back(fold(out, leader(i), ranks, values));
    }
    out.totals().end_round();
    return next;
  }

  list<team_tree> teams_;
  std::size_t radix_;
};

}  // namespace coppice::detail
