// Checks every call of the interface between real processes. An argument caps the element count.
#include <coppice/connect.hpp>
#include <coppice/network/network.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "../support/expected.hpp"

namespace {

using coppice::collective;
using coppice::communicator;
using support::affine;

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("wrong result: " + what);
}

template <class Operator>
void reduce_with(communicator& comm, const coppice::call& what, std::vector<affine>& in,
                 std::vector<affine>& out, Operator op, bool in_place) {
  if (what.kind == collective::reduce) comm.reduce(in, out, op, what.root);
  if (what.kind == collective::reduce_scatter) comm.reduce_scatter(in, out, op);
  if (what.kind != collective::allreduce) return;
  if (in_place) return comm.allreduce(out = in, op);
  comm.allreduce(in, out, op);
}

void check_call(communicator& comm, const coppice::call& what, std::uint64_t salt) {
  const auto shape = coppice::detail::shape_of(what, comm.rank(), comm.size());
  std::vector<affine> in = support::inputs(comm.rank(), shape.input * what.count, salt);
  std::vector<affine> out = support::inputs(comm.rank(), shape.output * what.count, salt);
  if (what.kind == collective::broadcast) comm.broadcast(out, what.root);
  if (what.kind == collective::scatter) comm.scatter(in, out, what.root);
  if (what.kind == collective::gather) comm.gather(in, out, what.root);
  if (what.kind == collective::allgather) comm.allgather(in, out);
  if (what.kind == collective::alltoall) comm.alltoall(in, out);
  const bool in_place = (salt + comm.rank()) % 2 == 0;
  if (what.order == coppice::operand_order::any) {
    reduce_with(comm, what, in, out, coppice::commutative(support::add_members{}), in_place);
  } else {
    reduce_with(comm, what, in, out, support::compose{}, in_place);
  }
  expect(out == support::expected_output(what, comm.rank(), comm.size(), salt),
         std::string(name_of(what.kind)) + " of " + std::to_string(what.count));
}

void check_collectives(communicator& comm, std::uint64_t most) {
  std::uint64_t salt = 0;
  for (const std::uint64_t count : {0, 1, 1001, 100'003}) {
    for (int kind = 1; count <= most && kind < static_cast<int>(collective::send_receive); ++kind) {
      coppice::call what{static_cast<collective>(kind), count, sizeof(affine),
                         static_cast<int>(++salt % comm.size())};
      if (coppice::detail::has_blocks(what.kind) && count > 1001) what.count /= comm.size();
      check_call(comm, what, salt);
      what.order = coppice::operand_order::ranks;
      if (coppice::detail::reduces(what.kind)) check_call(comm, what, salt);
    }
    comm.barrier();
  }
}

/// Every third rank has nothing.
void check_uneven(communicator& comm, std::uint64_t scale) {
  const int me = comm.rank();
  const int root = comm.size() / 2;
  const auto count_of = [&](int from, int to) { return (from + 2 * to + 1) % 3 * (scale + from); };
  std::vector<std::uint64_t> counts;
  std::vector<std::uint64_t> sends;
  std::vector<std::uint64_t> receives;
  std::vector<affine> blocks;
  std::vector<affine> outgoing;
  std::vector<affine> incoming;
  const auto append = [](std::vector<affine>& to, const std::vector<affine>& more) {
    to.insert(to.end(), more.begin(), more.end());
  };
  std::uint64_t offset = 0;
  for (int rank = 0; rank < comm.size(); ++rank) {
    if (rank == me) offset = blocks.size();
    append(blocks, support::inputs(rank, counts.emplace_back(count_of(rank, 0)), 0));
    append(outgoing, support::inputs(me, sends.emplace_back(count_of(me, rank)), rank));
    append(incoming, support::inputs(rank, receives.emplace_back(count_of(rank, me)), me));
  }
  const std::vector<affine> mine = support::inputs(me, counts[me], 0);
  std::vector<affine> all(blocks.size());
  comm.gatherv(mine, all, counts, root);
  expect(me != root || all == blocks, "gatherv");
  std::vector<affine> out(mine.size());
  comm.scatterv(all, counts, out, root);
  expect(out == mine, "scatterv");
  all.assign(all.size(), {});
  comm.allgatherv(mine, all, counts);
  expect(all == blocks, "allgatherv");

  comm.reduce_scatterv(support::inputs(me, all.size(), 1), out, counts, support::compose{});
  const std::vector<affine> whole = support::expected_output(
      {collective::allreduce, all.size(), sizeof(affine), 0, coppice::operand_order::ranks}, me,
      comm.size(), 1);
  expect(std::equal(out.begin(), out.end(), whole.begin() + static_cast<long>(offset)),
         "reduce_scatterv");

  // It does not relay.
  const coppice::network& net = backend_of(comm).job_network();
  for (int pair = 0; pair < comm.size() * comm.size(); ++pair) {
    if (!net.reaches(pair / comm.size(), pair % comm.size())) return;
  }
  out.resize(incoming.size());
  comm.alltoallv(outgoing, sends, out, receives);
  expect(out == incoming, "alltoallv");
}

void check_scans(communicator& comm, std::uint64_t count) {
  const auto up_to = [&](int ranks) {
    return support::expected_output(
        {collective::allreduce, count, sizeof(affine), 0, coppice::operand_order::ranks}, 0, ranks,
        4);
  };
  std::vector<affine> data = support::inputs(comm.rank(), count, 4);
  std::vector<affine> out(count);
  comm.inclusive_scan(data, out, support::compose{});
  expect(out == up_to(comm.rank() + 1), "inclusive_scan");
  comm.exclusive_scan(data, data, support::compose{});
  expect(data == up_to(std::max(comm.rank(), 1)), "exclusive_scan");

  coppice::located<int> least{-(comm.rank() % 2), comm.rank()};
  comm.allreduce(least, coppice::minimum_with_location{});
  expect(least.location == std::min(comm.size() - 1, 1), "the location of a minimum");
}

void check_messages(communicator& comm, std::uint64_t most) {
  const int me = comm.rank();
  const int other = me ^ 1;
  for (const std::uint64_t count : {std::uint64_t{0}, std::uint64_t{3}, most}) {
    if (other >= comm.size()) return;
    const std::vector<affine> mine = support::inputs(me, count, 0);
    std::vector<affine> theirs(count);
    if (me < other) comm.send(mine, other);
    comm.receive(theirs, other);
    if (me > other) comm.send(mine, other);
    expect(theirs == support::inputs(other, count, 0), "send and receive");
  }
}

void check_multicasts(communicator& comm, std::uint64_t count) {
  const int me = comm.rank();
  const int last = comm.size() - 1;
  std::vector<int> even;
  std::vector<int> odd;
  for (int rank = last; rank >= 0; --rank) (rank % 2 == 0 ? even : odd).push_back(rank);
  std::vector<affine> a = support::inputs(me, count, 1);
  std::vector<affine> b = support::inputs(me, count, 2);
  std::vector<affine> c = support::inputs(me, count, 3);
  if (me % 2 == 0 || me == last) comm.multicast(a, last, even);
  comm.multicast({{b, 0, odd}, {c, last / 2, even}});
  expect(a == support::inputs(me % 2 == 0 ? last : me, count, 1), "multicast");
  expect(b == support::inputs(me % 2 == 1 ? 0 : me, count, 2), "the first of two multicasts");
  expect(c == support::inputs(me % 2 == 0 ? last / 2 : me, count, 3),
         "the second of two multicasts");
}

/// Magnitudes differ enough for any other grouping to round otherwise.
void check_floating_point(communicator& comm, std::uint64_t count) {
  const auto value = [](int rank, std::uint64_t i) {
    const affine bits = support::input_at(rank, i, 9);
    return std::ldexp(static_cast<float>(bits.scale >> 8U), static_cast<int>(bits.shift % 12));
  };
  std::vector<float> mine(count);
  std::vector<float> serial(count);
  for (std::uint64_t i = 0; i < count; ++i) {
    mine[i] = value(comm.rank(), i);
    for (int rank = 0; rank < comm.size(); ++rank) serial[i] += value(rank, i);
  }
  std::vector<float> sum(count);
  comm.allreduce(mine, sum, std::plus{}, {.reproducible = true});
  expect(sum == serial, "a reproducible sum");

  comm.allreduce(mine, sum, std::plus{});
  std::vector<float> first = sum;
  comm.broadcast(first, 0);
  expect(sum == first, "the same bits at all ranks");
  comm.allreduce(mine, std::plus{});
  expect(mine == sum, "the same bits again");
}

void check_buffer_forms(communicator& comm) {
  const int n = comm.size();
  int highest = comm.rank();
  comm.allreduce(highest, coppice::maximum{});
  expect(highest == n - 1, "a single value");

  std::vector<int> all(n, -1);
  std::vector<int> ranks(n);
  std::iota(ranks.begin(), ranks.end(), 0);
  all[comm.rank()] = comm.rank();
  comm.allgather(std::span(all).subspan(comm.rank(), 1), all, {.key = 7});
  expect(all == ranks, "an allgather in place");

  try {
    std::vector<int> too_long(n + 1);
    comm.allgather(highest, too_long);
    expect(false, "a wrong size is accepted");
  } catch (const coppice::error& refusal) {
    expect(refusal.code() == coppice::errc::invalid_argument, refusal.what());
  }
  comm.poll();
  comm.barrier();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::uint64_t most = argc > 1 ? std::strtoull(argv[1], nullptr, 10) : 100'003;
  communicator comm = coppice::connect();
  check_collectives(comm, most);
  for (const std::uint64_t count : {std::uint64_t{1}, most / comm.size()}) {
    check_uneven(comm, count);
    check_scans(comm, count);
  }
  check_messages(comm, most);
  check_multicasts(comm, most);
  check_floating_point(comm, 3);
  check_floating_point(comm, most);
  check_buffer_forms(comm);
  comm.close();
  std::printf("rank %d is right\n", comm.rank());
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
