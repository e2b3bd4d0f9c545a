// Starts the job among the ranks of MPI_COMM_WORLD: at all of them, or at none.
#pragma once

#include "caretaker.hpp"

#include <coppice/communicator.hpp>

namespace coppice_mpi {

/// If any rank cannot connect, it prints why, and all throw `left_to_mpi`.
coppice::communicator meet(caretaker& helper);

}  // namespace coppice_mpi
