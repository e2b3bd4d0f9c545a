// Who this rank is.
#pragma once

#include <coppice/detail/variable.hpp>
#include <coppice/network/placement.hpp>
#include <coppice/runtime/connect_options.hpp>

#include <cstdint>

namespace coppice::detail::meeting {

enum class launcher : std::uint8_t { options, plain };

struct launch {
  launcher by = launcher::plain;
  int rank = 0;
  int size = 1;
};

inline void require(const variable& missing, const variable& present) {
  if (!missing) present.reject({missing.name(), " must be set too"});
}

inline launch launch_from(launcher by, const variable& rank, const variable& size) {
  require(size, rank);
  launch found{by, 0, size.integer(1, most_ranks)};
  if (found.size > 1) require(rank, size);
  if (rank) found.rank = rank.integer(0, found.size - 1);
  return found;
}

inline launch launch_from(const connect_options& given) {
  if (!given.rank || !given.size)
    fail(errc::invalid_argument, {"the options rank and size must be given together"});
  if (*given.size < 1 || *given.size > most_ranks)
    fail(errc::invalid_argument, {"the size ", *given.size, " is not from 1 to ", most_ranks});
  if (*given.rank < 0 || *given.rank >= *given.size)
    fail(errc::invalid_argument, {"rank ", *given.rank, " is not among ", *given.size, " ranks"});
  return {launcher::options, *given.rank, *given.size};
}

inline launch read_launch(const connect_options& given) {
  const int ways = int{!given.address.empty()} + int{!given.meeting_file.empty()} +
                   int{given.store != nullptr} + int{given.allgather != nullptr};
  if (ways > 1) {
    fail(errc::invalid_argument,
         {"the options address, meeting_file, store and allgather exclude each other"});
  }
  if (given.rank || given.size) return launch_from(given);
  const variable rank = variable::overridable("RANK");
  const variable size = variable::overridable("WORLD_SIZE");
  if (rank || size) return launch_from(launcher::plain, rank, size);
  return {};
}

}  // namespace coppice::detail::meeting
