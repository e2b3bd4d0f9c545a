// The one header that a program needs.
//
// With COPPICE_SEPARATE_COMPILATION defined it is thin, and one file of the program includes
// <coppice/src.hpp>. Planners are then included by those who name them.
#pragma once

#include <coppice/runtime/connect_options.hpp>

#ifndef COPPICE_SEPARATE_COMPILATION
#include <coppice/core/buffers.hpp>
#include <coppice/core/hash.hpp>
#include <coppice/core/kernels.hpp>
#include <coppice/detail/dependencies.hpp>
#include <coppice/meeting/dependencies.hpp>
#include <coppice/runtime/options.hpp>

#include <coppice/core/detail/quick_build_begin.hpp>

#include <coppice/detail/start.hpp>
#include <coppice/segmenters/exhaustive.hpp>
#include <coppice/segmenters/whole.hpp>

#include <coppice/core/detail/quick_build_end.hpp>
#endif

#include <coppice/runtime/communicator.hpp>

#include <functional>

namespace coppice {

/// Joins a job, and returns once all its ranks have come. Several threads may call it at once, as
/// ranks of one job or of several.
#ifdef COPPICE_SEPARATE_COMPILATION
communicator connect(const connect_options& given);
#else
inline communicator connect(const connect_options& given) { return detail::start_job(given); }
#endif

/// Joins the job that the launcher or the environment describes: see docs/running.md. If they
/// describe none, the job has one rank.
inline communicator connect() { return connect(connect_options{}); }

}  // namespace coppice
