// All that `coppice plan` found out, and its formats.
#pragma once

#include <coppice/network/network.hpp>
#include <coppice/schedule/detail/render_picture.hpp>
#include <coppice/schedule/schedule.hpp>
#include <coppice/schedule/simulate.hpp>
#include <coppice/steering/simulate.hpp>

#include <optional>
#include <string>
#include <vector>

#include "algorithms.hpp"

namespace coppice::command {

struct explanation {
  network net;               ///< Of a multicast: its members alone.
  std::vector<int> ranks{};  ///< What the whole job calls each rank of `net`.
  std::string_view collective{};
  std::uint64_t bytes = 0;  ///< The whole vector.
  schedule plan{};
  prediction predicted{};  ///< With the busiest resource first.
  duration bound{0};
  duration transfer_bound{0};
  duration latency_bound{0};
  std::string limit{};
  bool verified = false;
  bool is_steered =
      false;  ///< By a job with the defaults, which then follows no plan between sites.
  std::optional<steering::outcome> steered{};
  std::vector<alternative> candidates{};  ///< The default planner's, fastest first.
  std::vector<alternative> algorithms{};  ///< With `--algorithm all`, fastest first.

  /// The plan was too large to build, so it has no ranks and no transfers.
  bool is_estimated() const { return plan.ranks.empty(); }

  detail::scene scene() const {
    const std::span<const int> members = ranks;
    return {plan,  net,   predicted,
            bound, limit, collective == "multicast" ? members : members.first(0)};
  }
};

std::string as_text(const explanation& found);
std::string as_json(const explanation& found);

std::string as_text(const std::vector<named_planner>& planners);
std::string as_json(const std::vector<named_planner>& planners);

}  // namespace coppice::command
