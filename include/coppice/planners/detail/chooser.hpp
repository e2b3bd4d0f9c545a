#pragma once

#include <coppice/planners/detail/candidates.hpp>
#include <coppice/planners/detail/contest.hpp>
#include <coppice/planners/detail/layered_candidates.hpp>
#include <coppice/planners/detail/own_parcels.hpp>
#include <coppice/planners/detail/packed_candidates.hpp>
#include <coppice/planners/detail/scan_candidates.hpp>
#include <coppice/planners/detail/size_class.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

/// The default planner for one network. What it remembers saves time, and never changes a plan.
class chooser {
 public:
  explicit chooser(network net, std::string_view family = {}, std::uint64_t segment = 0)
      : net_(std::move(net)), family_(family), segment_(segment), packed_(net_) {}

  /// All candidates for calls of about this size. It is good until the next is held.
  contest hold_contest(const call& what) {
    contested_ = size_class(topology_of(net_), what);
    const call typical = contested_->typical();
    contest field(topology_of(net_), typical, family_, segment_);
    if (is_scan(what.kind)) {
      scan_shapes(field, topology_of(net_), typical).enter_all();
    } else {
      layering layers(net_, typical);
      if (layers.applies()) {
        layered_shapes(field, layers, net_, typical).enter_all();
      } else {
        fixed_shapes(field, net_, typical).enter_all();
      }
      packed_.enter_all(field, layers, typical);
      // These leave all copies of a block to its own site, so the largest block sets their time.
      if (contested_->is_rough() && !moves_parcels(what.kind)) field.handicap({"direct", "plogp"});
    }
    if (field.entries().empty()) {
      fail(errc::unsupported, {"the algorithm ", family_, " cannot do this ", name_of(what.kind)});
    }
    return field;
  }

  planned plan(const call& what, int kept) {
    if (what.kind == collective::alltoallv) {
      return own_parcels(topology_of(net_), what.element_size, segment_).plan(what, kept);
    }
    const candidate& best = choice_for(what);
    return build(*best.how, topology_of(net_), what, best.segment, kept, std::string(best.family));
  }

 private:
  const candidate& choice_for(const call& what) {
    const std::size_t most_choices = net_.size() <= 64 ? 256 : 16;
    size_class wanted(topology_of(net_), what);
    for (const auto& [known, choice] : choices_) {
      if (known == wanted) return choice;
    }
    if (choices_.size() == most_choices) choices_.erase(choices_.begin());
    return choices_.emplace_back(std::move(wanted), hold_contest(what).decide()).second;
  }

  network net_;
  std::string_view family_;
  std::uint64_t segment_;
  packed_shapes packed_;
  std::vector<std::pair<size_class, candidate>> choices_;
  std::optional<size_class> contested_;  // owns the counts of the last contest's call
};

}  // namespace coppice::detail
