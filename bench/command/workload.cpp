#include "workload.hpp"

#include <coppice/detail/base/quantities.hpp>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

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
  using enum collective;
  return kind == scatter || kind == gather || kind == allgather || kind == reduce ||
         kind == allreduce;
}

workload::workload(communicator& comm, workload_settings settings)
    : comm_(comm),
      settings_(std::move(settings)),
      data_{settings_.type, settings_.op, comm.size()} {
  const collective kind = settings_.what.kind;
  if (kind == collective::barrier) return;
  const std::uint64_t blocks = detail::has_blocks(kind) ? comm.size() : 1;
  const std::uint64_t element = settings_.type->size;
  // An empty message is not sent, so it would make a pair seem infinitely fast.
  const bool empty = settings_.size == 0 && !settings_.what.is_pairwise();
  const std::uint64_t block =
      empty ? 0 : std::max(element, settings_.size / blocks / element * element);
  bytes_ = block * blocks;
  settings_.what.is_pairwise() ? lay_out_pair() : lay_out_collective(block);
}

void workload::lay_out_collective(std::uint64_t block) {
  using enum collective;
  const collective kind = settings_.what.kind;
  const int me = comm_.rank();
  const int root = settings_.root;
  const detail::buffer_shape shape =
      detail::shape_of({.kind = kind, .root = root}, me, comm_.size());
  const bool shared = settings_.in_place && shape.input > 0 && shape.output > 0;
  allocate(output_, (shared ? std::max(shape.input, shape.output) : shape.output) * block);
  allocate(input_, shared ? 0 : shape.input * block);
  const auto part_of_shared = [&](std::uint64_t blocks) {
    return blocks * block == output_.size() ? std::span(output_)
                                            : std::span(output_).subspan(me * block, block);
  };
  const std::span<std::byte> in = shared ? part_of_shared(shape.input) : input_;
  const std::span<std::byte> out = shared ? part_of_shared(shape.output) : output_;
  call_ = {kind, settings_.type->size, in, out, detail::has_root(kind) ? root : 0};
  if (settings_.what.reduces()) call_.reduction = settings_.type->reducer(settings_.op);

  given_.push_back({kind == broadcast && me == root ? out : in, me});
  const std::uint64_t mine = me * (block / settings_.type->size);
  const bool dealt_out = kind == scatter || kind == alltoall || kind == reduce_scatter;
  for (std::uint64_t i = 0; i < shape.output; ++i) {
    int origin = kind == broadcast || kind == scatter ? root : static_cast<int>(i);
    if (settings_.what.reduces()) origin = region::all_reduced;
    expected_.push_back({out.subspan(i * block, block), origin, dealt_out ? mine : 0});
  }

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
  return detail::has_blocks(settings_.what.kind) ? others : 1;
}

}  // namespace coppice::command
