// Joins a job. It brings in the whole library, so only the file that connects should include it;
// others need <coppice/communicator.hpp> alone.
//
// With COPPICE_SEPARATE_COMPILATION defined it is thin too, and the program links the compiled
// library or includes <coppice/src.hpp> in one file. Planners are then included by those who name
// them.
#pragma once

#include <coppice/communicator.hpp>
#include <coppice/connect_options.hpp>

#ifndef COPPICE_SEPARATE_COMPILATION
#include <coppice/detail/bootstrap/start.hpp>
#include <coppice/segmenters/exhaustive.hpp>
#include <coppice/segmenters/whole.hpp>
#endif

#include <functional>

namespace coppice {

/// Joins a job, and returns once all its ranks have come. Several threads may call it at once, as
/// ranks of one job or of several.
#ifdef COPPICE_SEPARATE_COMPILATION
communicator connect(const connect_options& given);
#else
inline communicator connect(const connect_options& given) { return detail::start_job(given); }
#endif

/// Joins the job that the launcher or the environment describes: see docs/guide/running.md. If they
/// describe none, the job has one rank.
inline communicator connect() { return connect(connect_options{}); }

}  // namespace coppice
