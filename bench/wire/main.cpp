// How full the real engine keeps a simulated RDMA wire to one peer. Time is virtual, so the figures
// are the same on every machine, and say nothing of any hardware.
//
// Usage: coppice-wire-bench [MEBIBYTES]
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "simulated_pair.hpp"

namespace {

using buffers = std::array<std::vector<std::uint64_t>, 2>;

void report(const wire::settings& given, buffers& data) {
  const std::size_t half = data[0].size() / 2;
  const auto share_of_wire = [&](std::size_t count, coppice::duration taken) {
    return 100.0 * 64 * static_cast<double>(count) /
           static_cast<double>(given.gigabits * given.nics * taken.count());
  };
  const auto send = [&](coppice::communicator& comm) {
    return comm.rank() == 0 ? comm.isend(data[0], 1) : comm.ireceive(data[1], 0);
  };
  const auto swap = [&](coppice::communicator& comm) {
    const std::span<std::uint64_t> all(data[comm.rank()]);
    return comm.iallgather(all.subspan(half * comm.rank(), half), all);
  };
  const auto sum = [&](coppice::communicator& comm) {
    return comm.iallreduce(std::span(data[comm.rank()]).first(half / 4), std::plus{});
  };

  wire::simulated_pair ranks(given);
  ranks.time([](coppice::communicator& comm) { return comm.ibarrier(); });
  std::ranges::fill(data[1], 0);
  const double first = share_of_wire(2 * half, ranks.time(send));
  const int registrations = ranks.registrations();
  if (data[0] != data[1]) throw std::runtime_error("the data did not arrive as it was sent");
  const double again = share_of_wire(2 * half, ranks.time(send));
  ranks.time(swap);
  const double both_ways = share_of_wire(half, ranks.time(swap));
  ranks.time(sum);
  const double summed = share_of_wire(half / 4, ranks.time(sum));
  std::printf("%-7s %4d %6d %6.1f %7.1f%% %9.1f%% %13d %8.1f%% %8.1f%%\n", given.name, given.nics,
              static_cast<int>(given.gigabits), static_cast<double>(given.latency.count()) / 1000,
              again, first, registrations, both_ways, summed);
}

}  // namespace

int main(int count, char** words) try {
  using namespace std::chrono_literals;
  char* end = nullptr;
  const std::size_t mebibytes = count > 1 ? std::strtoul(words[1], &end, 10) : 256;
  if (count > 2 || mebibytes < 1 || mebibytes > 4096 || (end != nullptr && *end != '\0'))
    throw std::runtime_error("usage: coppice-wire-bench [MEBIBYTES], from 1 to 4096");
  buffers data;
  for (auto& each : data) each.resize(mebibytes << 17U);
  std::iota(data[0].begin(), data[0].end(), 1);

  std::printf(
      "Simulated: the share of the wire that %zu MiB to one peer use. The allreduce is of an\n"
      "eighth of that. Only the first send pays for registering its memory.\n\n"
      "NIC     NICs Gbit/s     µs     send first send registrations allgather allreduce\n",
      mebibytes);
  // The last has the short eager messages and the seals of efa with its shared memory on.
  const wire::fabric::traits sealed{.eager_size = 4096, .outlives_close = true};
  for (const wire::settings& given : {wire::settings{"verbs", 100, 1500ns},
                                      {"verbs", 100, 5us},
                                      {"verbs", 400, 1500ns},
                                      {"verbs", 400, 5us},
                                      {"verbs", 200, 5us, 2},
                                      {"efa", 100, 15us},
                                      {"efa", 400, 15us},
                                      {"sealed", 100, 15us, 1, sealed}}) {
    report(given, data);
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
