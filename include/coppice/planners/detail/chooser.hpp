#pragma once

#include <coppice/core/list.hpp>
#include <coppice/planners/detail/candidates.hpp>
#include <coppice/planners/detail/contest.hpp>
#include <coppice/planners/detail/packed_candidates.hpp>

#include <bit>
#include <string>
#include <string_view>
#include <utility>

namespace coppice::detail {

/// The default planner for one network. What it remembers saves time, and never changes a plan.
class chooser {
 public:
  explicit chooser(network net, std::string_view family = {}, std::uint64_t segment = 0)
      : net_(std::move(net)), family_(family), segment_(segment), packed_(net_) {}

  /// All candidates for calls of about this size.
  contest hold_contest(const call& what) {
    const call typical = size_class(what);
    contest field(topology_of(net_), typical, family_, segment_);
    fixed_shapes(field, net_, typical).enter_all();
    packed_.enter_all(field, typical);
    if (field.entries().empty()) {
      fail(errc::unsupported, {"the algorithm ", family_, " cannot do this ", name_of(what.kind)});
    }
    return field;
  }

  planned plan(const call& what, int kept) {
    const candidate& best = choice_for(what);
    return build(*best.how, topology_of(net_), what, best.segment, kept, std::string(best.family));
  }

 private:
  /// Sizes within a quarter of each other share a choice.
  static call size_class(call what) {
    constexpr std::uint64_t overlapping = 64;
    constexpr std::uint64_t long_enough = std::uint64_t{1} << 34;
    if (std::exchange(what.sustained, false) && what.bytes() < long_enough)
      what.count *= overlapping;
    const int low_bits = std::max(static_cast<int>(std::bit_width(what.count)) - 3, 0);
    what.count = std::max<std::uint64_t>(1, what.count >> low_bits << low_bits);
    return what;
  }

  const candidate& choice_for(const call& what) {
    const std::size_t most_choices = net_.size() <= 64 ? 256 : 16;
    const call typical = size_class(what);
    for (const auto& [known, choice] : choices_) {
      if (known == typical) return choice;
    }
    if (choices_.size() == most_choices) choices_.remove_first(1);
    return choices_.push_back({typical, hold_contest(what).decide()}).second;
  }

  network net_;
  std::string_view family_;
  std::uint64_t segment_;
  packed_shapes packed_;
  list<std::pair<call, candidate>> choices_;
};

}  // namespace coppice::detail
