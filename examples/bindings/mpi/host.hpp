// The MPI that the layer sits on.
#pragma once

#define OMPI_SKIP_MPICXX 1
#define MPICH_SKIP_MPICXX 1
#include <mpi.h>

#include <array>
#include <cstdio>
#include <stdexcept>

namespace coppice_mpi {

/// Thrown before a call has begun, if its arguments are wrong or are not the standard's. MPI then
/// gets the call, and gives the answer that it would give without the layer. Thrown in MPI_Init, it
/// leaves all calls to MPI.
struct left_to_mpi {};

inline void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  PMPI_Error_string(code, text.data(), &length);
  throw std::runtime_error(text.data());
}

/// Prints the exception that is being handled. MPI's error codes have no room for its text.
inline void print_failure(const char* call) {
  try {
    throw;
  } catch (const std::exception& why) {
    std::fprintf(stderr, "coppice-mpi: %s: %s\n", call, why.what());
  } catch (...) {
    std::fprintf(stderr, "coppice-mpi: %s: an operator threw an exception\n", call);
  }
}

inline int rank_in(MPI_Comm comm) {
  int rank = 0;
  check(PMPI_Comm_rank(comm, &rank));
  return rank;
}

inline int size_of(MPI_Comm comm) {
  int size = 0;
  check(PMPI_Comm_size(comm, &size));
  return size;
}

/// A copy of MPI_COMM_WORLD, on which nothing is sent and errors are returned. One of MPI_COMM_SELF
/// would not do, since MPICH moves no traffic when that is probed.
inline MPI_Comm private_comm = MPI_COMM_NULL;

}  // namespace coppice_mpi
