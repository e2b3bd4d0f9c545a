#pragma once

#include <atomic>

namespace coppice::detail {

/// Rises in the child at each fork(). What was made under another value is the parent's.
inline std::atomic<unsigned> fork_generation = 0;

}  // namespace coppice::detail
