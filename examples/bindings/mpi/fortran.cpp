// Fortran's calls, where MPI's own bindings go straight to PMPI_* and so would miss the layer.
//
// mpif.h and `use mpi` call NAME_, and `use mpi_f08` calls NAME_f08_. Both pass every argument by
// address, and the latter may leave out the last.
#include "host.hpp"

#include <vector>

namespace {

using number = const MPI_Fint*;

MPI_Comm comm_of(number handle) { return PMPI_Comm_f2c(*handle); }

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE(symbol, call, ...)                                           \
  extern "C" void symbol(__VA_ARGS__ __VA_OPT__(, ) MPI_Fint* error_code) { \
    const int code = call;                                                  \
    if (error_code) *error_code = code;                                     \
  }

#ifdef OPEN_MPI
#define FORTRAN(name, ...) DEFINE(name##_, __VA_ARGS__) DEFINE(name##_f08_, __VA_ARGS__)
#else  // MPICH's bindings come to MPI_*, but for those of mpi_f08 that take no buffer
#define FORTRAN(name, ...) DEFINE(name##_f08_, __VA_ARGS__)
#endif
// NOLINTEND(bugprone-macro-parentheses)

FORTRAN(mpi_init, MPI_Init(nullptr, nullptr))
FORTRAN(mpi_init_thread, MPI_Init_thread(nullptr, nullptr, *required, provided), number required,
        MPI_Fint* provided)
FORTRAN(mpi_query_thread, MPI_Query_thread(provided), MPI_Fint* provided)
FORTRAN(mpi_barrier, MPI_Barrier(comm_of(comm)), number comm)

#ifdef OPEN_MPI

// Fortran knows MPI_IN_PLACE and MPI_BOTTOM by their addresses.
extern "C" [[gnu::weak]] MPI_Fint mpi_fortran_in_place_;
extern "C" [[gnu::weak]] MPI_Fint mpi_fortran_bottom_;

namespace {

void* at(void* data) {
  if (data == &mpi_fortran_in_place_) return MPI_IN_PLACE;
  return data == &mpi_fortran_bottom_ ? MPI_BOTTOM : data;
}

MPI_Datatype type_of(number handle) { return PMPI_Type_f2c(*handle); }
MPI_Op op_of(number handle) { return PMPI_Op_f2c(*handle); }

/// One for each peer, unless the buffer is in place and so has none.
std::vector<MPI_Datatype> types_of(number handles, void* data, number comm) {
  int is_inter = 0;
  int peers = 0;
  if (at(data) != MPI_IN_PLACE && PMPI_Comm_test_inter(comm_of(comm), &is_inter) == MPI_SUCCESS)
    (is_inter != 0 ? PMPI_Comm_remote_size : PMPI_Comm_size)(comm_of(comm), &peers);
  std::vector<MPI_Datatype> types(peers);
  for (MPI_Datatype& each : types) each = type_of(handles++);
  return types;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define BLOCK(name) at(name), *name##_count, type_of(name##_type)
#define WITH_BLOCK(name) void *name, number name##_count, number name##_type
#define BLOCKS(name) at(name), name##_counts, name##_places, type_of(name##_type)
#define TYPED_BLOCKS(name) \
  at(name), name##_counts, name##_places, types_of(name##_type, name, comm).data()
#define WITH_BLOCKS(name) void *name, number name##_counts, number name##_places, number name##_type
#define OPERANDS(count) at(in), at(out), count, type_of(type), op_of(op)
#define WITH_OPERANDS void *in, void *out, number count, number type, number op
// NOLINTEND(bugprone-macro-parentheses)

FORTRAN(mpi_bcast, MPI_Bcast(BLOCK(data), *root, comm_of(comm)), WITH_BLOCK(data), number root,
        number comm)
FORTRAN(mpi_gather, MPI_Gather(BLOCK(in), BLOCK(out), *root, comm_of(comm)), WITH_BLOCK(in),
        WITH_BLOCK(out), number root, number comm)
FORTRAN(mpi_scatter, MPI_Scatter(BLOCK(in), BLOCK(out), *root, comm_of(comm)), WITH_BLOCK(in),
        WITH_BLOCK(out), number root, number comm)
FORTRAN(mpi_allgather, MPI_Allgather(BLOCK(in), BLOCK(out), comm_of(comm)), WITH_BLOCK(in),
        WITH_BLOCK(out), number comm)
FORTRAN(mpi_alltoall, MPI_Alltoall(BLOCK(in), BLOCK(out), comm_of(comm)), WITH_BLOCK(in),
        WITH_BLOCK(out), number comm)
FORTRAN(mpi_gatherv, MPI_Gatherv(BLOCK(in), BLOCKS(out), *root, comm_of(comm)), WITH_BLOCK(in),
        WITH_BLOCKS(out), number root, number comm)
FORTRAN(mpi_scatterv, MPI_Scatterv(BLOCKS(in), BLOCK(out), *root, comm_of(comm)), WITH_BLOCKS(in),
        WITH_BLOCK(out), number root, number comm)
FORTRAN(mpi_allgatherv, MPI_Allgatherv(BLOCK(in), BLOCKS(out), comm_of(comm)), WITH_BLOCK(in),
        WITH_BLOCKS(out), number comm)
FORTRAN(mpi_alltoallv, MPI_Alltoallv(BLOCKS(in), BLOCKS(out), comm_of(comm)), WITH_BLOCKS(in),
        WITH_BLOCKS(out), number comm)
FORTRAN(mpi_alltoallw, MPI_Alltoallw(TYPED_BLOCKS(in), TYPED_BLOCKS(out), comm_of(comm)),
        WITH_BLOCKS(in), WITH_BLOCKS(out), number comm)
FORTRAN(mpi_reduce, MPI_Reduce(OPERANDS(*count), *root, comm_of(comm)), WITH_OPERANDS, number root,
        number comm)
FORTRAN(mpi_allreduce, MPI_Allreduce(OPERANDS(*count), comm_of(comm)), WITH_OPERANDS, number comm)
FORTRAN(mpi_scan, MPI_Scan(OPERANDS(*count), comm_of(comm)), WITH_OPERANDS, number comm)
FORTRAN(mpi_exscan, MPI_Exscan(OPERANDS(*count), comm_of(comm)), WITH_OPERANDS, number comm)
FORTRAN(mpi_reduce_scatter_block, MPI_Reduce_scatter_block(OPERANDS(*count), comm_of(comm)),
        WITH_OPERANDS, number comm)
FORTRAN(mpi_reduce_scatter, MPI_Reduce_scatter(OPERANDS(count), comm_of(comm)), WITH_OPERANDS,
        number comm)

#endif
