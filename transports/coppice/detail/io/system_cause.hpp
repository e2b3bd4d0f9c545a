#pragma once

#include <coppice/error.hpp>

#include <sys/resource.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <system_error>

namespace coppice::detail {

inline std::uint64_t descriptor_limit() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

/// What an `errno` means, with the limit that it ran into.
inline std::string system_cause(int number) {
  std::string text = std::generic_category().message(number);
  if (number == EMFILE) text += concat({" (RLIMIT_NOFILE is ", descriptor_limit(), ": ulimit -n)"});
  return text;
}

}  // namespace coppice::detail
