// Calls that only move data go as bytes, and reductions in elements.
#include "call.hpp"

#include <system_error>
#include <variant>

using namespace coppice_c;

namespace {

constexpr int no_rank = -1;

template <class Body>
int collective(coppice_comm* comm, coppice_type type, const coppice_options* options,
               coppice_request** request, Body body) {
  return make_call(comm, type, options, request, body, [](call& made) {
    std::error_code refusal;
    made.comm.broadcast(std::span<std::byte>(), no_rank, made.how, refusal);
  });
}

template <class Body>
int reduction(coppice_comm* comm, coppice_type type, coppice_op op, const coppice_options* options,
              coppice_request** request, Body body) {
  return collective(comm, type, options, request, [&](call& made) {
    std::visit([&](const auto& combine) { body(made, combine); }, operator_for(type, op));
  });
}

/// Of a scatterv or a gatherv.
class rooted_blocks {
 public:
  rooted_blocks(const call& made, const size_t* counts, const size_t* displacements, int root,
                const coppice_options* options)
      : is_shared_(options != nullptr && options->shared_counts != 0) {
    const bool is_root = made.comm.rank() == root;
    if (is_root || is_shared_)
      all_ = {counts, is_root ? displacements : nullptr, made.comm.size(), made.element_size};
    if (!is_root) all_.extent = 0;
  }

  std::size_t extent() const { return all_.extent; }

  template <class Use>
  void with_layout(Use use) const {
    is_shared_ ? use(all_.layout()) : use(coppice::root_layout{all_.counts, all_.displacements});
  }

 private:
  bool is_shared_;
  blocks all_;
};

}  // namespace

int coppice_barrier(coppice_comm* comm, const coppice_options* options, coppice_request** request) {
  return collective(comm, COPPICE_BYTE, options, request,
                    [](call& made) { COPPICE_C_RUN(made, barrier); });
}

int coppice_broadcast(coppice_comm* comm, void* data, size_t count, coppice_type type, int root,
                      const coppice_options* options, coppice_request** request) {
  return collective(comm, type, options, request, [&](call& made) {
    const auto both = made.output(data, count);
    COPPICE_C_RUN(made, broadcast, both, root);
  });
}

int coppice_multicast(coppice_comm* comm, void* data, size_t count, coppice_type type, int root,
                      const int* members, size_t member_count, const coppice_options* options,
                      coppice_request** request) {
  const auto listed = [&] { return array_of(members, member_count, "the list of members"); };
  const auto body = [&](call& made) {
    const auto both = made.output(data, count);
    const std::span<const int> ranks = listed();
    COPPICE_C_RUN(made, multicast, both, root, ranks);
  };
  return make_call(comm, type, options, request, body, [&](call& made) {
    std::vector<int> ranks{no_rank};
    for (const int member : listed()) ranks.push_back(member);
    std::error_code refusal;
    made.comm.multicast(std::span<std::byte>(), root, ranks, made.how, refusal);
  });
}

int coppice_scatter(coppice_comm* comm, const void* all, void* mine, size_t count,
                    coppice_type type, int root, const coppice_options* options,
                    coppice_request** request) {
  return collective(comm, type, options, request, [&](call& made) {
    const auto from = made.input(all, count, made.at_root(root, made.comm.size()));
    const auto to = made.output(mine, count);
    COPPICE_C_RUN(made, scatter, from, to, root);
  });
}

int coppice_gather(coppice_comm* comm, const void* mine, void* all, size_t count, coppice_type type,
                   int root, const coppice_options* options, coppice_request** request) {
  return collective(comm, type, options, request, [&](call& made) {
    const auto from = made.input(mine, count);
    const auto to = made.output(all, count, made.at_root(root, made.comm.size()));
    COPPICE_C_RUN(made, gather, from, to, root);
  });
}

int coppice_allgather(coppice_comm* comm, const void* mine, void* all, size_t count,
                      coppice_type type, const coppice_options* options,
                      coppice_request** request) {
  return collective(comm, type, options, request, [&](call& made) {
    const auto from = made.input(mine, count);
    const auto to = made.output(all, count, made.comm.size());
    COPPICE_C_RUN(made, allgather, from, to);
  });
}

int coppice_alltoall(coppice_comm* comm, const void* in, void* out, size_t count, coppice_type type,
                     const coppice_options* options, coppice_request** request) {
  return collective(comm, type, options, request, [&](call& made) {
    const auto from = made.input(in, count, made.comm.size());
    const auto to = made.output(out, count, made.comm.size());
    COPPICE_C_RUN(made, alltoall, from, to);
  });
}

int coppice_scatterv(coppice_comm* comm, const void* all, const size_t* counts,
                     const size_t* displacements, void* mine, size_t count, coppice_type type,
                     int root, const coppice_options* options, coppice_request** request) {
  return collective(comm, type, options, request, [&](call& made) {
    const rooted_blocks parts(made, counts, displacements, root, options);
    const auto from = made.input(all, parts.extent());
    const auto to = made.output(mine, count);
    parts.with_layout([&](auto layout) { COPPICE_C_RUN(made, scatterv, from, layout, to, root); });
  });
}

int coppice_gatherv(coppice_comm* comm, const void* mine, size_t count, void* all,
                    const size_t* counts, const size_t* displacements, coppice_type type, int root,
                    const coppice_options* options, coppice_request** request) {
  return collective(comm, type, options, request, [&](call& made) {
    const rooted_blocks parts(made, counts, displacements, root, options);
    const auto from = made.input(mine, count);
    const auto to = made.output(all, parts.extent());
    parts.with_layout([&](auto layout) { COPPICE_C_RUN(made, gatherv, from, to, layout, root); });
  });
}

int coppice_allgatherv(coppice_comm* comm, const void* mine, void* all, const size_t* counts,
                       const size_t* displacements, coppice_type type,
                       const coppice_options* options, coppice_request** request) {
  return collective(comm, type, options, request, [&](call& made) {
    const blocks parts(counts, displacements, made.comm.size(), made.element_size);
    const auto from = made.input(mine, counts[made.comm.rank()]);
    const auto to = made.output(all, parts.extent);
    COPPICE_C_RUN(made, allgatherv, from, to, parts.layout());
  });
}

int coppice_alltoallv(coppice_comm* comm, const void* in, const size_t* in_counts,
                      const size_t* in_displacements, void* out, const size_t* out_counts,
                      const size_t* out_displacements, coppice_type type,
                      const coppice_options* options, coppice_request** request) {
  return collective(comm, type, options, request, [&](call& made) {
    const blocks sent(in_counts, in_displacements, made.comm.size(), made.element_size);
    const blocks received(out_counts, out_displacements, made.comm.size(), made.element_size);
    const auto from = made.input(in, sent.extent);
    const auto to = made.output(out, received.extent);
    COPPICE_C_RUN(made, alltoallv, from, sent.layout(), to, received.layout());
  });
}

int coppice_reduce(coppice_comm* comm, const void* in, void* out, size_t count, coppice_type type,
                   coppice_op op, int root, const coppice_options* options,
                   coppice_request** request) {
  return reduction(comm, type, op, options, request, [&](call& made, const auto& combine) {
    const auto from = made.input(in, count);
    const auto to = made.output(out, count, made.at_root(root, 1));
    COPPICE_C_RUN(made, reduce, from, to, combine, root);
  });
}

int coppice_allreduce(coppice_comm* comm, const void* in, void* out, size_t count,
                      coppice_type type, coppice_op op, const coppice_options* options,
                      coppice_request** request) {
  return reduction(comm, type, op, options, request, [&](call& made, const auto& combine) {
    const auto from = made.input(in, count);
    const auto to = made.output(out, count);
    COPPICE_C_RUN(made, allreduce, from, to, combine);
  });
}

int coppice_inclusive_scan(coppice_comm* comm, const void* in, void* out, size_t count,
                           coppice_type type, coppice_op op, const coppice_options* options,
                           coppice_request** request) {
  return reduction(comm, type, op, options, request, [&](call& made, const auto& combine) {
    const auto from = made.input(in, count);
    const auto to = made.output(out, count);
    COPPICE_C_RUN(made, inclusive_scan, from, to, combine);
  });
}

int coppice_exclusive_scan(coppice_comm* comm, const void* in, void* out, size_t count,
                           coppice_type type, coppice_op op, const coppice_options* options,
                           coppice_request** request) {
  return reduction(comm, type, op, options, request, [&](call& made, const auto& combine) {
    const auto from = made.input(in, count);
    const auto to = made.output(out, made.comm.rank() == 0 ? 0 : count);
    COPPICE_C_RUN(made, exclusive_scan, from, to, combine);
  });
}

int coppice_reduce_scatter(coppice_comm* comm, const void* in, void* out, size_t count,
                           coppice_type type, coppice_op op, const coppice_options* options,
                           coppice_request** request) {
  return reduction(comm, type, op, options, request, [&](call& made, const auto& combine) {
    const auto from = made.input(in, count, made.comm.size());
    const auto to = made.output(out, count);
    COPPICE_C_RUN(made, reduce_scatter, from, to, combine);
  });
}

int coppice_reduce_scatterv(coppice_comm* comm, const void* in, void* out, const size_t* counts,
                            const size_t* displacements, coppice_type type, coppice_op op,
                            const coppice_options* options, coppice_request** request) {
  return reduction(comm, type, op, options, request, [&](call& made, const auto& combine) {
    const blocks parts(counts, displacements, made.comm.size(), 1);
    const auto from = made.input(in, parts.extent);
    const auto to = made.output(out, counts[made.comm.rank()]);
    COPPICE_C_RUN(made, reduce_scatterv, from, to, parts.layout(), combine);
  });
}
