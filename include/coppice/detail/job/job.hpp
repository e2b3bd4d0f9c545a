// What a rank's communicators share.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/engine/tracer.hpp>
#include <coppice/detail/job/driver.hpp>
#include <coppice/detail/job/plan_cache.hpp>
#include <coppice/detail/job/trace_file.hpp>
#include <coppice/log.hpp>

#include <algorithm>
#include <chrono>
#include <memory>
#include <memory_resource>
#include <string>
#include <utility>
#include <vector>

namespace coppice::detail {

struct session_settings {
  engine_settings engine{};
  planning_defaults planning{};
  bool reproducible = false;
  bool checked = false;          // no collective returns before all ranks are seen to agree on it
  bool progress_thread = false;  // which start-up turns on when it is over
  std::string trace_file{};
  std::pmr::memory_resource* memory = nullptr;  // for scratch
  log_sink log{};
  // Of a job that started without some ranks: each rank's number at launch, and how many those
  // were.
  std::vector<int> launch_ranks{};
  int launch_size = 0;
};

struct shared_job {
  shared_job(int rank, const network& net, session_settings chosen,
             std::unique_ptr<transport_set> pipes)
      : settings(std::move(chosen)),
        runner(std::make_shared<driver>(rank, net, for_engine(settings), std::move(pipes))) {
    settings.launch_size = std::max(settings.launch_size, net.size());
    if (settings.trace_file.empty()) return;
    recorder = std::make_unique<tracer>(runner->core().state(), [] { return clock::now(); });
    runner->core().trace(recorder.get());
  }

  /// Rank 0 writes the events of all ranks that come within half the timeout, and any other rank
  /// its own. `pair_with(r)` makes the group of rank 0 and rank r. The lock must not be held.
  template <class PairWith>
  void write_trace(PairWith pair_with) const {
    const engine_state& state = runner->core().state();
    const instant deadline = clock::now() + std::min(state.settings.timeout, default_timeout) / 2;
    const auto events = [&](instant zero) {
      return trace_text(state, zero).of(recorder->record());
    };
    const auto reaches = [&](int rank) {
      return state.net.reaches(0, rank) && state.net.reaches(rank, 0);
    };
    const auto with = [&](int rank, auto work) {
      std::error_code code;
      without_throwing(code, [&] {
        if (!reaches(rank)) fail(errc::invalid_network, {});
        const std::unique_ptr<backend> pair = pair_with(rank);
        trace_courier courier(*pair, deadline);
        work(courier);
      });
      if (code)
        state.log(log_level::warning,
                  {"the trace lacks ", state.name_of(rank), ": ", code.message()});
      return !code;
    };
    if (state.rank > 0 &&
        with(state.rank, [&](trace_courier& to) { to.deliver(events(to.learn_zero())); }))
      return;
    trace_file file(state.rank == 0
                        ? settings.trace_file
                        : concat({settings.trace_file, ".rank", state.launch_rank(state.rank)}));
    file.add(events(began));
    for (int rank = 1; state.rank == 0 && rank < state.net.size(); ++rank) {
      std::string theirs;
      with(rank, [&](trace_courier& from) { theirs = from.fetch(began); });
      file.add(theirs);
    }
    file.finish();
  }

  session_settings settings;
  std::shared_ptr<driver> runner;
  std::unique_ptr<tracer> recorder;
  instant began = clock::now() - std::chrono::seconds(1);  // others may have begun sooner
  int open_groups = 0;

 private:
  static engine_settings for_engine(const session_settings& all) {
    engine_settings part = all.engine;
    part.memory = all.memory;
    part.log = all.log;
    part.launch_ranks = all.launch_ranks;
    return part;
  }
};

}  // namespace coppice::detail
