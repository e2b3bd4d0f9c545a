// MPI's collectives on a coppice group. Each has the arguments of its namesake, and reads only
// those that count at this rank.
#pragma once

#include "buffer.hpp"
#include "caretaker.hpp"

#include <coppice/communicator.hpp>

namespace coppice_mpi {

class collectives {
 public:
  collectives(coppice::communicator& group, caretaker& helper)
      : group_(group), helper_(helper), rank_(group.rank()), ranks_(group.size()) {}

  void barrier();
  void bcast(void* data, MPI_Count count, MPI_Datatype type, int root);

  void gather(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
              MPI_Count out_count, MPI_Datatype out_type, int root);
  void scatter(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
               MPI_Count out_count, MPI_Datatype out_type, int root);
  void allgather(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
                 MPI_Count out_count, MPI_Datatype out_type);
  void alltoall(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
                MPI_Count out_count, MPI_Datatype out_type);

  void gatherv(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
               numbers out_counts, numbers out_places, MPI_Datatype out_type, int root);
  void scatterv(const void* in, numbers in_counts, numbers in_places, MPI_Datatype in_type,
                void* out, MPI_Count out_count, MPI_Datatype out_type, int root);
  void allgatherv(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
                  numbers out_counts, numbers out_places, MPI_Datatype out_type);

  /// With a list of types it is MPI_Alltoallw.
  template <class Types>
  void alltoallv(const void* in, numbers in_counts, numbers in_places, Types in_types, void* out,
                 numbers out_counts, numbers out_places, Types out_types) {
    const auto results = [&] { return buffer(out, ranks_, out_counts, out_places, out_types); };
    exchange(in == MPI_IN_PLACE ? results() : buffer(in, ranks_, in_counts, in_places, in_types),
             results());
  }

  void reduce(const void* in, void* out, MPI_Count count, MPI_Datatype type, MPI_Op op, int root);
  void allreduce(const void* in, void* out, MPI_Count count, MPI_Datatype type, MPI_Op op);
  void scan(const void* in, void* out, MPI_Count count, MPI_Datatype type, MPI_Op op);
  void exscan(const void* in, void* out, MPI_Count count, MPI_Datatype type, MPI_Op op);
  void reduce_scatter_block(const void* in, void* out, MPI_Count count, MPI_Datatype type,
                            MPI_Op op);
  void reduce_scatter(const void* in, void* out, numbers counts, MPI_Datatype type, MPI_Op op);

 private:
  using bytes = std::span<std::byte>;

  bool is_root(int root) const;
  bytes own_block(bytes all) const;
  bytes own_block(bytes all, std::span<const std::uint64_t> sizes) const;
  void exchange(buffer in, const buffer& out);

  template <class Call>
  void run(bytes in, const buffer& out, Call call);
  template <class Call>
  void run_reduction(bytes in, const buffer& out, MPI_Datatype type, MPI_Op op, Call call);
  template <class Call>
  void reduce_whole(const void* in, void* out, bool gets_result, MPI_Count count, MPI_Datatype type,
                    MPI_Op op, Call call);

  coppice::communicator& group_;
  caretaker& helper_;
  int rank_;
  int ranks_;
};

}  // namespace coppice_mpi
