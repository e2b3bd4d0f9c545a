// The functions that take the place of MPI's own, which stay within reach as PMPI_*.
#include "collectives.hpp"
#include "layer.hpp"

#include <cstdlib>

namespace {

using coppice_mpi::collectives;
using coppice_mpi::layer;

template <class Ours, class Theirs>
int serve(const char* name, MPI_Comm comm, Ours ours, Theirs theirs) {
  coppice::communicator* group = nullptr;
  bool has_failed = false;
  try {
    layer* const job = layer::running();
    if (job) group = job->group_for(comm);
    if (group) {
      ours(collectives(*group, job->helper()));
      return MPI_SUCCESS;
    }
  } catch (const coppice_mpi::left_to_mpi&) {  // NOLINT(bugprone-empty-catch): MPI gets it below
  } catch (...) {
    coppice_mpi::print_failure(name);
    if (group) group->revoke();  // the others may be waiting for a call that never began here
    has_failed = true;
  }
  if (!has_failed) return theirs();
  PMPI_Comm_call_errhandler(comm, MPI_ERR_OTHER);  // which may throw or jump
  return MPI_ERR_OTHER;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
#define BARE(...) __VA_ARGS__

#define TAKE(name, member, parameters, ...)                                 \
  int name(BARE parameters, MPI_Comm comm) {                                \
    return serve(                                                           \
        #name, comm, [&](collectives calls) { calls.member(__VA_ARGS__); }, \
        [&] { return P##name(__VA_ARGS__, comm); });                        \
  }

// clang-format off
#define TAKE_ALL(suffix, Count, Place)                                                             \
  TAKE(MPI_Bcast##suffix, bcast, (void* data, Count count, MPI_Datatype type, int root),           \
       data, count, type, root)                                                                    \
  TAKE(MPI_Gather##suffix, gather,                                                                 \
       (const void* in, Count in_count, MPI_Datatype in_type,                                      \
        void* out, Count out_count, MPI_Datatype out_type, int root),                              \
       in, in_count, in_type, out, out_count, out_type, root)                                      \
  TAKE(MPI_Scatter##suffix, scatter,                                                               \
       (const void* in, Count in_count, MPI_Datatype in_type,                                      \
        void* out, Count out_count, MPI_Datatype out_type, int root),                              \
       in, in_count, in_type, out, out_count, out_type, root)                                      \
  TAKE(MPI_Allgather##suffix, allgather,                                                           \
       (const void* in, Count in_count, MPI_Datatype in_type,                                      \
        void* out, Count out_count, MPI_Datatype out_type),                                        \
       in, in_count, in_type, out, out_count, out_type)                                            \
  TAKE(MPI_Alltoall##suffix, alltoall,                                                             \
       (const void* in, Count in_count, MPI_Datatype in_type,                                      \
        void* out, Count out_count, MPI_Datatype out_type),                                        \
       in, in_count, in_type, out, out_count, out_type)                                            \
  TAKE(MPI_Gatherv##suffix, gatherv,                                                               \
       (const void* in, Count in_count, MPI_Datatype in_type,                                      \
        void* out, const Count* out_counts, const Place* out_places, MPI_Datatype out_type,        \
        int root),                                                                                 \
       in, in_count, in_type, out, out_counts, out_places, out_type, root)                         \
  TAKE(MPI_Scatterv##suffix, scatterv,                                                             \
       (const void* in, const Count* in_counts, const Place* in_places, MPI_Datatype in_type,      \
        void* out, Count out_count, MPI_Datatype out_type, int root),                              \
       in, in_counts, in_places, in_type, out, out_count, out_type, root)                          \
  TAKE(MPI_Allgatherv##suffix, allgatherv,                                                         \
       (const void* in, Count in_count, MPI_Datatype in_type,                                      \
        void* out, const Count* out_counts, const Place* out_places, MPI_Datatype out_type),       \
       in, in_count, in_type, out, out_counts, out_places, out_type)                               \
  TAKE(MPI_Alltoallv##suffix, alltoallv,                                                           \
       (const void* in, const Count* in_counts, const Place* in_places, MPI_Datatype in_type,      \
        void* out, const Count* out_counts, const Place* out_places, MPI_Datatype out_type),       \
       in, in_counts, in_places, in_type, out, out_counts, out_places, out_type)                   \
  TAKE(MPI_Alltoallw##suffix, alltoallv,                                                           \
       (const void* in, const Count* in_counts, const Place* in_places,                            \
        const MPI_Datatype* in_types, void* out, const Count* out_counts,                          \
        const Place* out_places, const MPI_Datatype* out_types),                                   \
       in, in_counts, in_places, in_types, out, out_counts, out_places, out_types)                 \
  TAKE(MPI_Reduce##suffix, reduce,                                                                 \
       (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, int root),           \
       in, out, count, type, op, root)                                                             \
  TAKE(MPI_Allreduce##suffix, allreduce,                                                           \
       (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op),                     \
       in, out, count, type, op)                                                                   \
  TAKE(MPI_Scan##suffix, scan,                                                                     \
       (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op),                     \
       in, out, count, type, op)                                                                   \
  TAKE(MPI_Exscan##suffix, exscan,                                                                 \
       (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op),                     \
       in, out, count, type, op)                                                                   \
  TAKE(MPI_Reduce_scatter_block##suffix, reduce_scatter_block,                                     \
       (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op),                     \
       in, out, count, type, op)                                                                   \
  TAKE(MPI_Reduce_scatter##suffix, reduce_scatter,                                                 \
       (const void* in, void* out, const Count* counts, MPI_Datatype type, MPI_Op op),             \
       in, out, counts, type, op)
// clang-format on

extern "C" {

TAKE_ALL(, int, int)
#if MPI_VERSION >= 4
TAKE_ALL(_c, MPI_Count, MPI_Aint)  // a call with large counts may meet one without
#endif

int MPI_Barrier(MPI_Comm comm) {
  return serve(
      "MPI_Barrier", comm, [](collectives calls) { calls.barrier(); },
      [&] { return PMPI_Barrier(comm); });
}

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return layer::start(argc, argv, required, provided);
}

int MPI_Query_thread(int* provided) {
  const int code = PMPI_Query_thread(provided);
  if (code == MPI_SUCCESS) *provided = layer::as_told(*provided);
  return code;
}

// Only MPI's own MPI_Init reads these variables, so whoever sets one gets the highest level.
int MPI_Init(int* argc, char*** argv) {
  const bool is_raised = std::getenv("OMPI_MPI_THREAD_LEVEL") != nullptr ||
                         std::getenv("MPIR_CVAR_DEFAULT_THREAD_LEVEL") != nullptr;
  int provided = 0;
  return layer::start(argc, argv, is_raised ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
}
}
// NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
