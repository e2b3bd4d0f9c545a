#pragma once

#include <coppice/detail/base/fork.hpp>

#include <pthread.h>

namespace coppice::detail {

inline void watch_for_forks() {
  [[maybe_unused]] static const int once =
      ::pthread_atfork(nullptr, nullptr, [] { ++fork_generation; });
}

}  // namespace coppice::detail
