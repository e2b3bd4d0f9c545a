#include "collectives.hpp"

#include "reduction.hpp"

#include <numeric>
#include <variant>
#include <vector>

namespace coppice_mpi {

bool collectives::is_root(int root) const {
  if (root < 0 || root >= ranks_) throw left_to_mpi{};
  return root == rank_;
}

collectives::bytes collectives::own_block(bytes all) const {
  const std::size_t each = all.size() / ranks_;
  return all.subspan(rank_ * each, each);
}

collectives::bytes collectives::own_block(bytes all, std::span<const std::uint64_t> sizes) const {
  return all.subspan(std::reduce(sizes.begin(), sizes.begin() + rank_), sizes[rank_]);
}

/// Packing calls MPI, so it stays outside the visit.
template <class Call>
void collectives::run(bytes in, const buffer& out, Call call) {
  {
    const caretaker::visit inside(helper_);
    call(in, out.bytes());
  }
  out.store();
}

template <class Call>
void collectives::run_reduction(bytes in, const buffer& out, MPI_Datatype type, MPI_Op op,
                                Call call) {
  const reduction chosen = reduction_for(type, op, helper_);
  run(in, out, [&](bytes from, bytes to) {
    std::visit([&](const auto& how) { call(from, to, how); }, chosen);
  });
}

void collectives::barrier() {
  const caretaker::visit inside(helper_);
  group_.barrier();
}

void collectives::bcast(void* data, MPI_Count count, MPI_Datatype type, int root) {
  buffer all(data, count, type);
  const buffer nothing;
  const bool sends = is_root(root);
  run(sends ? all.load() : all.bytes(), sends ? nothing : all,
      [&](bytes both, bytes /*to*/) { group_.broadcast(both, root); });
}

void collectives::gather(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
                         MPI_Count out_count, MPI_Datatype out_type, int root) {
  buffer all = is_root(root) ? buffer(out, out_count * ranks_, out_type) : buffer();
  const bool in_place = is_root(root) && in == MPI_IN_PLACE;
  buffer mine = in_place ? buffer() : buffer(in, in_count, in_type);
  run(in_place ? own_block(all.load()) : mine.load(all.bytes()), all,
      [&](bytes from, bytes to) { group_.gather(from, to, root); });
}

void collectives::scatter(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
                          MPI_Count out_count, MPI_Datatype out_type, int root) {
  buffer all = is_root(root) ? buffer(in, in_count * ranks_, in_type) : buffer();
  const bool in_place = is_root(root) && out == MPI_IN_PLACE;
  const buffer mine = in_place ? buffer() : buffer(out, out_count, out_type);
  run(all.load(mine.bytes()), mine,
      [&](bytes from, bytes to) { group_.scatter(from, in_place ? own_block(from) : to, root); });
}

void collectives::allgather(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
                            MPI_Count out_count, MPI_Datatype out_type) {
  buffer all(out, out_count * ranks_, out_type);
  const bool in_place = in == MPI_IN_PLACE;
  buffer mine = in_place ? buffer() : buffer(in, in_count, in_type);
  run(in_place ? own_block(all.load()) : mine.load(all.bytes()), all,
      [&](bytes from, bytes to) { group_.allgather(from, to); });
}

void collectives::alltoall(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
                           MPI_Count out_count, MPI_Datatype out_type) {
  const buffer results(out, out_count * ranks_, out_type);
  buffer mine = in == MPI_IN_PLACE ? buffer(out, out_count * ranks_, out_type)
                                   : buffer(in, in_count * ranks_, in_type);
  run(mine.load(results.bytes()), results,
      [&](bytes from, bytes to) { group_.alltoall(from, to); });
}

void collectives::gatherv(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
                          numbers out_counts, numbers out_places, MPI_Datatype out_type, int root) {
  buffer all = is_root(root) ? buffer(out, ranks_, out_counts, out_places, out_type) : buffer();
  const std::vector<std::uint64_t> sizes = all.sizes();
  const bool in_place = is_root(root) && in == MPI_IN_PLACE;
  buffer mine = in_place ? buffer() : buffer(in, in_count, in_type);
  run(in_place ? own_block(all.load(), sizes) : mine.load(all.bytes()), all,
      [&](bytes from, bytes to) { group_.gatherv(from, to, coppice::root_layout{sizes}, root); });
}

void collectives::scatterv(const void* in, numbers in_counts, numbers in_places,
                           MPI_Datatype in_type, void* out, MPI_Count out_count,
                           MPI_Datatype out_type, int root) {
  buffer all = is_root(root) ? buffer(in, ranks_, in_counts, in_places, in_type) : buffer();
  const std::vector<std::uint64_t> sizes = all.sizes();
  const bool in_place = is_root(root) && out == MPI_IN_PLACE;
  const buffer mine = in_place ? buffer() : buffer(out, out_count, out_type);
  run(all.load(mine.bytes()), mine, [&](bytes from, bytes to) {
    group_.scatterv(from, coppice::root_layout{sizes}, in_place ? own_block(from, sizes) : to,
                    root);
  });
}

void collectives::allgatherv(const void* in, MPI_Count in_count, MPI_Datatype in_type, void* out,
                             numbers out_counts, numbers out_places, MPI_Datatype out_type) {
  buffer all(out, ranks_, out_counts, out_places, out_type);
  const std::vector<std::uint64_t> sizes = all.sizes();
  const bool in_place = in == MPI_IN_PLACE;
  buffer mine = in_place ? buffer() : buffer(in, in_count, in_type);
  run(in_place ? own_block(all.load(), sizes) : mine.load(all.bytes()), all,
      [&](bytes from, bytes to) { group_.allgatherv(from, to, sizes); });
}

void collectives::exchange(buffer in, const buffer& out) {
  const std::vector<std::uint64_t> sent = in.sizes();
  const std::vector<std::uint64_t> received = out.sizes();
  run(in.load(out.bytes()), out,
      [&](bytes from, bytes to) { group_.alltoallv(from, sent, to, received); });
}

/// A reduction whose result is as long as its input.
template <class Call>
void collectives::reduce_whole(const void* in, void* out, bool gets_result, MPI_Count count,
                               MPI_Datatype type, MPI_Op op, Call call) {
  buffer result = gets_result ? buffer(out, count, type) : buffer();
  const bool in_place = gets_result && in == MPI_IN_PLACE;
  buffer mine = in_place ? buffer() : buffer(in, count, type);
  run_reduction(in_place ? result.load() : mine.load(result.bytes()), result, type, op, call);
}

void collectives::reduce(const void* in, void* out, MPI_Count count, MPI_Datatype type, MPI_Op op,
                         int root) {
  reduce_whole(in, out, is_root(root), count, type, op,
               [&](bytes from, bytes to, const auto& how) { group_.reduce(from, to, how, root); });
}

void collectives::allreduce(const void* in, void* out, MPI_Count count, MPI_Datatype type,
                            MPI_Op op) {
  reduce_whole(in, out, true, count, type, op,
               [&](bytes from, bytes to, const auto& how) { group_.allreduce(from, to, how); });
}

void collectives::scan(const void* in, void* out, MPI_Count count, MPI_Datatype type, MPI_Op op) {
  reduce_whole(in, out, true, count, type, op, [&](bytes from, bytes to, const auto& how) {
    group_.inclusive_scan(from, to, how);
  });
}

void collectives::exscan(const void* in, void* out, MPI_Count count, MPI_Datatype type, MPI_Op op) {
  reduce_whole(
      rank_ == 0 && in == MPI_IN_PLACE ? out : in, out, rank_ > 0, count, type, op,
      [&](bytes from, bytes to, const auto& how) { group_.exclusive_scan(from, to, how); });
}

void collectives::reduce_scatter_block(const void* in, void* out, MPI_Count count,
                                       MPI_Datatype type, MPI_Op op) {
  const buffer result(out, count, type);
  buffer all(in == MPI_IN_PLACE ? out : in, count * ranks_, type);
  run_reduction(
      all.load(result.bytes()), result, type, op,
      [&](bytes from, bytes to, const auto& how) { group_.reduce_scatter(from, to, how); });
}

void collectives::reduce_scatter(const void* in, void* out, numbers counts, MPI_Datatype type,
                                 MPI_Op op) {
  std::vector<std::uint64_t> elements(ranks_);
  MPI_Count total = 0;
  for (int rank = 0; rank < ranks_; ++rank) {
    if (counts[rank] < 0) throw left_to_mpi{};
    elements[rank] = counts[rank];
    total += counts[rank];
  }
  const buffer result(out, counts[rank_], type);
  buffer all(in == MPI_IN_PLACE ? out : in, total, type);
  run_reduction(all.load(result.bytes()), result, type, op,
                [&](bytes from, bytes to, const auto& how) {
                  group_.reduce_scatterv(from, to, elements, how);
                });
}

}  // namespace coppice_mpi
