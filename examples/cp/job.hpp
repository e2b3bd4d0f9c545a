#pragma once

#include <coppice/communicator.hpp>

#include "report.hpp"
#include "reporter.hpp"
#include "settings.hpp"

namespace cp {

/// Copies, goes on without ranks that are lost, and reports. Rank 0 returns how it went for all,
/// and so does a rank whose own copy is not complete.
outcome run_job(coppice::communicator comm, const settings& asked, reporter& out);

}  // namespace cp
