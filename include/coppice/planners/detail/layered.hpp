// Broadcasts and reductions for large jobs, whose cost to plan is the ranks plus the slices times
// the teams, and not the ranks times the slices.
#pragma once

#include <coppice/planners/detail/exchange.hpp>
#include <coppice/planners/detail/interiors.hpp>
#include <coppice/planners/detail/team_forests.hpp>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

namespace coppice::detail {

/// A forest among the teams.
class layered_forest final : public recipe {
 public:
  layered_forest(std::vector<team_slice> slices, std::shared_ptr<const interiors> inside)
      : slices_(std::move(slices)), inside_(std::move(inside)) {}

  void lower(builder& out) const override {
    const call& what = out.what();
    out.allow_pacing();
    std::uint64_t all_shares = 0;
    for (const team_slice& part : slices_) all_shares += part.share;
    std::uint64_t used = 0;
    share_cutter counter(what.bytes(), what.element_size, all_shares);
    for (const team_slice& part : slices_) used += counter.next(part.share) ? 1 : 0;
    interiors::lowering teams(*inside_, out, used);
    share_cutter cutter(what.bytes(), what.element_size, all_shares);
    for (const team_slice& part : slices_) {
      if (!cutter.next(part.share)) continue;
      out.next_slice();
      const byte_range data{byte_range::output, cutter.begin, cutter.end - cutter.begin};
      if (part.in) sum(teams, *part.in, {byte_range::input, data.offset, data.size});
      if (part.out) spread(out, teams, *part.out, data);
    }
  }

 private:
  void sum(interiors::lowering& teams, const tree& shape, const byte_range& data) const {
    teams.begin_sum(data, inside_->leader(shape.root()));
    const std::vector<int> order = shape.breadth_first();
    for (std::size_t i = order.size(); i-- > 0;) {
      const int node = order[i];
      teams.sum_inside(node);
      if (i > 0) teams.add_sum(node, shape.parent(node));
    }
  }

  /// Each rank serves other teams first.
  void spread(builder& out, interiors::lowering& teams, const tree& shape,
              const byte_range& data) const {
    for (const int node : shape.breadth_first()) {
      const bool exit_first = inside_->exit(node) == inside_->leader(node);
      if (!exit_first) teams.spread_inside(node, data);
      for (const int child : shape.children(node)) {
        out.add({inside_->exit(node), inside_->leader(child), data, data});
      }
      if (exit_first) teams.spread_inside(node, data);
    }
  }

  std::vector<team_slice> slices_;
  std::shared_ptr<const interiors> inside_;
};

/// As `exchange`.
class layered_exchange final : public recipe {
 public:
  layered_exchange(std::shared_ptr<const interiors> inside, int radix)
      : inside_(std::move(inside)), radix_(radix) {}

  void lower(builder& out) const override {
    const byte_range output{byte_range::output, 0, out.what().bytes()};
    if (output.size == 0) return;
    interiors::lowering teams(*inside_, out, 1);
    out.totals().next_slice();
    teams.begin_sum({byte_range::input, 0, output.size}, -1);
    std::vector<int> leaders;
    range_list sums;
    std::vector<std::uint32_t> summed;
    for (std::size_t index = 0; index < inside_->teams(); ++index) {
      teams.sum_inside(index);
      leaders.push_back(inside_->leader(index));
      sums.push_back(teams.sum_at(leaders.back()));
      summed.push_back(teams.summed_by(index));
    }
    sums = swap_sums(out, leaders, std::move(sums), std::move(summed), radix_);
    for (std::size_t index = 0; index < inside_->teams(); ++index) {
      out.local(action::copy, leaders[index], sums[index], output);
      teams.spread_inside(index, output);
    }
  }

 private:
  std::shared_ptr<const interiors> inside_;
  std::size_t radix_;
};

/// Makes the recipes of one contest, so that they share their interiors.
class layering {
 public:
  /// Jobs of up to `most_in_full` ranks can afford to weigh every edge of every slice.
  layering(const network& net, const call& what, int most_in_full = 2048)
      : net_(net), what_(what), large_(net.size() > most_in_full) {}

  bool applies() const {
    return large_ && what_.order == operand_order::any && !has_blocks(what_.kind);
  }

  std::shared_ptr<const interiors> inside(const std::vector<team>& teams, team_shape shape) {
    for (const memo& known : memos_) {
      if (known.shape == shape && known.teams == teams) return known.made;
    }
    const std::uint64_t segment = std::min(what_.bytes(), nominal_segment);
    memos_.push_back({teams, shape, std::make_shared<interiors>(net_, teams, shape, segment)});
    return memos_.back().made;
  }

  shared_recipe forest(const team_plan& plan, const std::vector<team>& teams, team_shape shape) {
    return share(layered_forest(plan.front(), inside(teams, shape)));
  }

 private:
  struct memo {
    std::vector<team> teams;
    team_shape shape;
    std::shared_ptr<const interiors> made;
  };

  const network& net_;
  call what_;
  bool large_;
  std::vector<memo> memos_;
};

}  // namespace coppice::detail
