// With COPPICE_SEPARATE_COMPILATION, exactly one file of a program includes this.
#pragma once

#include <coppice/connect.hpp>

#ifdef COPPICE_SEPARATE_COMPILATION
#include <coppice/detail/bootstrap/start.hpp>

// NOLINTNEXTLINE(misc-definitions-in-headers): this is the one definition
coppice::communicator coppice::connect(const connect_options& given) {
  return detail::start_job(given);
}
#endif
