// Keeps a copy from writing into its own source, however the two are mounted.
//
// A directory is apart from the source if both lie directly on local disks and no directory of the
// source has its inode number. It is left untouched if it seems to be one of them. In every other
// case the rank puts a claim in it, and rank 0 looks for that in the source.
#pragma once

#include <coppice/communicator.hpp>

#include <cstdint>

#include "destination.hpp"
#include "source.hpp"

namespace cp {

/// Rank 0's part.
void look_for_overlap(coppice::communicator& comm, source& from, std::uint64_t token);

/// Every other rank's part. It marks what of `place` must not be written.
void find_overlap(coppice::communicator& comm, destination* place, std::uint64_t token);

}  // namespace cp
