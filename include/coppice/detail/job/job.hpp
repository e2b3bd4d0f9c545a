// What a rank's communicators share. Its state is the engine's: it is running until the last of
// them begins to close.
#pragma once

#include <coppice/detail/call/backend.hpp>
#include <coppice/detail/engine/tracer.hpp>
#include <coppice/detail/job/driver.hpp>
#include <coppice/detail/job/entrance.hpp>
#include <coppice/detail/job/parking.hpp>
#include <coppice/detail/job/settings.hpp>

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>

namespace coppice::detail {

struct job {
  job(int rank, const network& net, job_settings chosen, std::unique_ptr<transport_set> pipes)
      : settings(std::move(chosen)),
        runner(driver::make(rank, net, settings.engine, std::move(pipes))),
        parked(*runner),
        began(runner->now() - std::chrono::seconds(1)) {  // others may have begun sooner
    settings.launch_size = std::max(settings.launch_size, net.size());
    if (settings.trace_file.empty()) return;
    recorder = std::make_unique<tracer>(runner->core().context(), runner->pipes());
    runner->core().trace(recorder.get());
  }

  job_settings settings;
  std::shared_ptr<driver> runner;
  parking parked;
  std::unique_ptr<tracer> recorder;
  instant began;

  // Under the driver's lock.
  int open_groups = 0;
  std::shared_ptr<entrance> way_in;  // null if nobody can join
};

}  // namespace coppice::detail
