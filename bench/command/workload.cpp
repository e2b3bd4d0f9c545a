#include "workload.hpp"

#include <coppice/detail/base/quantities.hpp>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "counts.hpp"

namespace coppice::command {
namespace {

using style = benchmark::style;

void allocate(std::vector<std::byte>& buffer, std::uint64_t bytes) {
  const auto memory =
      static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  if (bytes > memory) {
    detail::fail(errc::system, {"no memory for a buffer of ", detail::format_size(bytes),
                                ": this machine has ", detail::format_size(memory)});
  }
  buffer.resize(bytes);
}

}  // namespace

bool benchmark::works_in_place() const {
  return form == style::collective && kind != collective::barrier && kind != collective::broadcast;
}

workload::workload(communicator& comm, workload_settings settings)
    : comm_(comm),
      settings_(std::move(settings)),
      data_{settings_.type, settings_.op, comm.size()} {
  const collective kind = settings_.what.kind;
  if (kind == collective::barrier) return;
  const std::uint64_t element = settings_.type->size;
  // An empty message is not sent, so it would make a pair seem infinitely fast.
  const bool empty = settings_.size == 0 && !settings_.what.is_pairwise();
  const std::uint64_t elements = empty ? 0 : std::max<std::uint64_t>(1, settings_.size / element);
  const int blocks = detail::has_blocks(detail::even_twin(kind)) ? comm.size() : 1;
  if (!detail::is_uneven(kind)) settings_.shares = {1};
  counts_ = counts_by_shares(elements, blocks, settings_.shares,
                             kind == collective::alltoallv ? comm.rank() : 0);
  bytes_ = std::accumulate(counts_.begin(), counts_.end(), std::uint64_t{0}) * element;
  settings_.what.is_pairwise() ? lay_out_pair() : lay_out_collective();
}

void workload::expect_results(std::span<std::byte> out, const detail::block_layout& blocks) {
  using enum collective;
  const collective kind = detail::even_twin(settings_.what.kind);
  const int me = comm_.rank();
  const std::uint64_t element = settings_.type->size;
  if (out.empty() || (kind == exclusive_scan && me == 0)) return;
  if (kind != gather && kind != allgather && kind != alltoall) {
    region all{out, settings_.what.reduces() ? region::all_reduced : settings_.root};
    if (detail::has_blocks(kind)) all.first = blocks.offset(me) / element;
    if (detail::is_scan(kind)) all.reduced_ranks = kind == inclusive_scan ? me + 1 : me;
    return expected_.push_back(all);
  }
  // A sender's counts are this rank's, turned by as many ranks as lie between the two.
  const bool is_turned = settings_.what.kind == alltoallv;
  for (int from = 0, n = comm_.size(); from < n; ++from) {
    const int turn = is_turned ? (from - me + n) % n : 0;
    const std::uint64_t before =
        blocks.offset((turn + me) % n) + (turn + me >= n ? bytes_ : 0) - blocks.offset(turn);
    expected_.push_back({out.subspan(blocks.offset(from), blocks.size(from)), from,
                         kind == alltoall ? before / element : 0});
  }
}

void workload::lay_out_collective() {
  using enum collective;
  const collective kind = settings_.what.kind;
  const int me = comm_.rank();
  const int root = settings_.root;
  const detail::block_layout blocks({.element_size = settings_.type->size, .counts = counts_});
  const int own = counts_.size() > 1 ? me : 0;
  const detail::buffer_shape shape =
      detail::shape_of({.kind = detail::even_twin(kind), .root = root}, me, comm_.size());
  const auto size_of = [&](std::uint64_t count) {
    return count > 1 ? bytes_ : count * blocks.size(own);
  };
  const bool shared = settings_.in_place && shape.input > 0 && shape.output > 0;
  allocate(output_, shared ? bytes_ : size_of(shape.output));
  allocate(input_, shared ? 0 : size_of(shape.input));
  const auto part_of_shared = [&](std::uint64_t count) {
    return std::span(output_).subspan(count > 1 ? 0 : blocks.offset(own), size_of(count));
  };
  const std::span<std::byte> in = shared ? part_of_shared(shape.input) : input_;
  const std::span<std::byte> out = shared ? part_of_shared(shape.output) : output_;
  call_ = {kind, settings_.type->size, in, out, detail::has_root(kind) ? root : 0};
  if (settings_.what.reduces()) call_.reduction = settings_.type->reducer(settings_.op);
  if (detail::is_uneven(kind)) call_.counts = counts_;
  if (kind == alltoallv) call_.receive_counts = counts_;
  given_.push_back({kind == broadcast && me == root ? out : in, me});
  expect_results(out, blocks);

  if (settings_.what.form != style::multicast) return;
  call_.multicast = true;
  call_.members = settings_.members;
  if (me != root && std::count(call_.members.begin(), call_.members.end(), me) == 0) {
    given_ = expected_ = {{out, me}};  // a bystander's data must stay as it is
  }
}

void workload::lay_out_pair() {
  const int me = comm_.rank();
  if (me != settings_.root && me != settings_.peer) return;
  allocate(input_, bytes_);
  allocate(output_, bytes_);
  given_.push_back({input_, me});
  if (me == settings_.peer || settings_.what.form != style::bandwidth) {
    expected_.push_back({output_, settings_.root + settings_.peer - me});
  }
}

void workload::refill() {
  ++data_.round;
  for (const region& part : expected_) data_.spoil(part);
  for (const region& part : given_) data_.fill(part);
}

std::uint64_t workload::count_wrong() const {
  std::uint64_t wrong = 0;
  for (const region& part : expected_) wrong += data_.count_wrong(part);
  return wrong;
}

/// Collectives go in below the typed interface, which would be compiled for each type and operator.
void workload::run(const options& how) {
  if (settings_.what.is_pairwise()) return run_pair(how);
  backend_of(comm_).run({&call_, 1}, how);
}

void workload::run_pair(const options& how) {
  if (given_.empty()) return;
  const int me = comm_.rank();
  const int other = settings_.root + settings_.peer - me;
  const bool leads = me == settings_.root;
  if (settings_.what.form == style::latency) {
    if (leads) comm_.send(input_, other);
    comm_.receive(output_, other);
    if (!leads) comm_.send(input_, other);
    return;
  }
  const std::array pair{me, other};
  for (int i = 0; i < settings_.window; ++i) {
    if (settings_.what.form == style::bandwidth) {
      leads ? comm_.send(input_, other) : comm_.receive(output_, other);
    } else {
      // Two blocking sends could wait for each other, while two multicasts run at once.
      comm_.multicast({{input_, me, pair}, {output_, other, pair}}, how);
    }
  }
  char receipt = 0;
  leads ? comm_.receive(receipt, other) : comm_.send(receipt, other);
}

int workload::messages() const {
  if (!settings_.what.is_pairwise()) return 1;
  return settings_.what.form == style::latency ? 2 : settings_.window;
}

double workload::bus_factor() const {
  const double others = 1 - 1.0 / comm_.size();
  if (settings_.what.kind == collective::allreduce) return 2 * others;
  return detail::has_blocks(detail::even_twin(settings_.what.kind)) ? others : 1;
}

}  // namespace coppice::command
