// The one header that a program needs.
//
// With COPPICE_SEPARATE_COMPILATION defined it is thin, and one file of the program includes
// <coppice/src.hpp>. Planners are then included by those who name them.
#pragma once

#ifndef COPPICE_SEPARATE_COMPILATION
#include <coppice/core/buffers.hpp>
#include <coppice/core/hash.hpp>
#include <coppice/core/kernels.hpp>
#include <coppice/detail/dependencies.hpp>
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

/// Joins the job that the environment describes, and returns once all its ranks have come. With no
/// RANK and WORLD_SIZE, the job has one rank. docs/running.md lists the variables.
#ifdef COPPICE_SEPARATE_COMPILATION
communicator connect();
#else
inline communicator connect() { return detail::connect_from_environment(); }
#endif

}  // namespace coppice
