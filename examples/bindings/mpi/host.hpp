// The MPI that the layer sits on.
#pragma once

#define OMPI_SKIP_MPICXX 1
#define MPICH_SKIP_MPICXX 1
#include <mpi.h>

#include <array>
#include <stdexcept>

namespace coppice_mpi {

/// Thrown before a call has begun, if its arguments are wrong or are not the standard's. MPI then
/// gets the call, and gives the answer that it would give without the layer.
struct left_to_mpi {};

inline void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  PMPI_Error_string(code, text.data(), &length);
  throw std::runtime_error(text.data());
}

/// A copy of MPI_COMM_WORLD, on which nothing is sent and errors are returned. One of MPI_COMM_SELF
/// would not do, since MPICH moves no traffic when that is probed.
inline MPI_Comm private_comm = MPI_COMM_NULL;

}  // namespace coppice_mpi
