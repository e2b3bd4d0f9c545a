// Starts a call that is chosen at run time. The package has checked what the library cannot see:
// that the buffers are contiguous, of one type, and writable if need be.
#pragma once

#include <coppice/builtin_operator.hpp>
#include <coppice/communicator.hpp>
#include <coppice/layout.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <tuple>
#include <type_traits>
#include <vector>

namespace binding {

enum class call : std::uint8_t {
  barrier,
  broadcast,
  multicast,
  scatter,
  gather,
  allgather,
  alltoall,
  scatterv,
  gatherv,
  allgatherv,
  alltoallv,
  send,
  receive,
  receive_some,
  probe,
  reduce,
  allreduce,
  reduce_scatter,
  reduce_scatterv,
  inclusive_scan,
  exclusive_scan,
};

/// Counts, displacements if there are any, and whether only the root knows them.
using blocks = std::tuple<std::vector<std::uint64_t>, std::vector<std::uint64_t>, bool>;

struct arguments {
  std::span<std::byte> input;
  std::span<std::byte> output;
  int root = 0;  // or the peer
  std::vector<int> members;
  blocks counts;
  blocks receive_counts;
  coppice::options how;
};

inline coppice::layout layout_of(const blocks& given) {
  return {std::get<0>(given), std::get<1>(given)};
}

/// Gives `visitor` a std::type_identity of an element of that many bytes, so that the library
/// counts as it does for a C++ program with the same data.
template <class Visitor>
auto with_element_of(std::size_t width, Visitor visitor) {
  // clang-format off
  switch (width) {
    case 1: return visitor(std::type_identity<std::array<std::byte, 1>>());
    case 2: return visitor(std::type_identity<std::array<std::byte, 2>>());
    case 4: return visitor(std::type_identity<std::array<std::byte, 4>>());
    case 8: return visitor(std::type_identity<std::array<std::byte, 8>>());
    case 16: return visitor(std::type_identity<std::array<std::byte, 16>>());
    default: throw std::invalid_argument("no element has that width");
  }
  // clang-format on
}

template <class T>
coppice::request start_moving(coppice::communicator& comm, call kind, const arguments& given) {
  const auto elements = [](std::span<std::byte> bytes) {
    return std::span(reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T));
  };
  const std::span<const T> in = elements(given.input);
  const std::span<T> out = elements(given.output);
  const coppice::layout counts = layout_of(given.counts);
  const coppice::root_layout known{counts.counts, counts.displacements};
  const bool at_root = std::get<2>(given.counts);
  const int root = given.root;
  const coppice::options& how = given.how;
  // clang-format off
  switch (kind) {
    case call::barrier: return comm.ibarrier(how);
    case call::broadcast: return comm.ibroadcast(out, root, how);
    case call::multicast: return comm.imulticast(out, root, given.members, how);
    case call::scatter: return comm.iscatter(in, out, root, how);
    case call::gather: return comm.igather(in, out, root, how);
    case call::allgather: return comm.iallgather(in, out, how);
    case call::alltoall: return comm.ialltoall(in, out, how);
    case call::scatterv: return at_root ? comm.iscatterv(in, known, out, root, how) : comm.iscatterv(in, counts, out, root, how);
    case call::gatherv: return at_root ? comm.igatherv(in, out, known, root, how) : comm.igatherv(in, out, counts, root, how);
    case call::allgatherv: return comm.iallgatherv(in, out, counts, how);
    case call::alltoallv: return comm.ialltoallv(in, counts, out, layout_of(given.receive_counts), how);
    case call::send: return comm.isend(in, root, how);
    case call::receive: return comm.ireceive(out, root, how);
    case call::receive_some: return comm.ireceive_some(out, root, how);
    case call::probe: return comm.iprobe(root, how);
    default: throw std::invalid_argument("that call needs an operator");
  }
  // clang-format on
}

inline coppice::request start_reducing(coppice::communicator& comm, call kind,
                                       const coppice::builtin_operator& op,
                                       const arguments& given) {
  const std::span<const std::byte> in = given.input;
  const std::span<std::byte> out = given.output;
  const coppice::options& how = given.how;
  // clang-format off
  switch (kind) {
    case call::reduce: return comm.ireduce(in, out, op, given.root, how);
    case call::allreduce: return comm.iallreduce(in, out, op, how);
    case call::reduce_scatter: return comm.ireduce_scatter(in, out, op, how);
    case call::reduce_scatterv: return comm.ireduce_scatterv(in, out, layout_of(given.counts), op, how);
    case call::inclusive_scan: return comm.iinclusive_scan(in, out, op, how);
    case call::exclusive_scan: return comm.iexclusive_scan(in, out, op, how);
    default: throw std::invalid_argument("that call takes no operator");
  }
  // clang-format on
}

}  // namespace binding
