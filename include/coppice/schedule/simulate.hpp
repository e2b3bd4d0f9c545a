#pragma once

#include <coppice/network/network.hpp>
#include <coppice/schedule/detail/simulator.hpp>
#include <coppice/schedule/schedule.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <string>
#include <vector>

namespace coppice {

/// How a schedule would run.
struct prediction {
  struct load {
    std::string resource;
    std::uint64_t bytes = 0;
    duration busy{0};
  };

  /// A run of messages from one rank to another.
  struct transfer {
    int from = 0;
    int to = 0;
    int slice = 0;
    std::uint64_t bytes = 0;
    duration start{0};
    duration end{0};
  };

  duration time{0};                       ///< From a common start until the last rank has all.
  std::vector<load> loads{};              ///< Every link, uplink, downlink and port that is used.
  std::vector<transfer> transfers{};      ///< One for each send step.
  std::vector<transfer> critical_path{};  ///< Each waited for the one before it.
};

namespace detail {

inline prediction::transfer transfer_of(const simulator& run, const schedule& plan,
                                        const simulator::message& m) {
  const int slice = plan.ranks[m.from].steps[run.task_of(m).step].slice;
  return {m.from, run.receiver_of(m), slice, m.bytes, m.start, m.end};
}

inline std::vector<prediction::transfer> transfers_of(const simulator& run, const schedule& plan) {
  std::vector<prediction::transfer> all;
  std::vector<std::vector<int>> index(plan.ranks.size());
  for (const simulator::message& m : run.messages()) {
    index[m.from].resize(plan.ranks[m.from].steps.size(), -1);
    int& at = index[m.from][run.task_of(m).step];
    if (at < 0) {
      at = static_cast<int>(all.size());
      all.push_back(transfer_of(run, plan, m));
    } else {
      all[at].bytes += m.bytes;
      all[at].end = m.end;
    }
  }
  return all;
}

inline std::vector<prediction::transfer> critical_path_of(const simulator& run,
                                                          const schedule& plan) {
  std::vector<prediction::transfer> path;
  for (int id = run.last_message(); id >= 0; id = run.messages()[id].cause) {
    const prediction::transfer hop = transfer_of(run, plan, run.messages()[id]);
    if (!path.empty() && path.back().from == hop.from && path.back().to == hop.to) {
      path.back().bytes += hop.bytes;
      path.back().start = hop.start;
    } else {
      path.push_back(hop);
    }
  }
  std::reverse(path.begin(), path.end());
  return path;
}

}  // namespace detail

/// Runs any schedule on the network model, with its overheads, latencies and shared resources.
inline prediction simulate(const schedule& plan, const network& net) {
  constexpr std::uint64_t most_messages = 1'000'000;
  const detail::topology& model = topology_of(net);
  const std::uint64_t batch = 1 + detail::count_segments(plan) / most_messages;
  const detail::simulator run(plan, model, batch);
  prediction result{.time = run.time(),
                    .transfers = detail::transfers_of(run, plan),
                    .critical_path = detail::critical_path_of(run, plan)};
  duration busiest{0};
  for (std::size_t id = 0; id < model.resources().size(); ++id) {
    const detail::resource& item = model.resources()[id];
    busiest = std::max(busiest, run.busy()[id]);
    if (run.carried()[id] == 0 || item.kind >= detail::resource_kind::memory_out) continue;
    result.loads.push_back({model.name_of(item), run.carried()[id], run.busy()[id]});
  }
  if (batch > 1) {
    // Batching adds to the pipeline's fill in proportion, so a second run shows how much.
    const duration excess = detail::simulator(plan, model, 2 * batch).time() - run.time();
    const duration corrected = run.time() - excess + excess / static_cast<std::int64_t>(batch);
    result.time = std::clamp(corrected, std::min(busiest, run.time()), run.time());
  }
  return result;
}

}  // namespace coppice
