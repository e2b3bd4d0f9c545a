// Prints the time of each call in a series, to show how a job takes a change in its network. It
// needs the ranks to share a clock, as they do on the testbed.
// Usage: timeline broadcast|allreduce|allgather SIZE CALLS
#include <coppice/connect.hpp>
#include <coppice/detail/base/quantities.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using clock_type = std::chrono::steady_clock;

clock_type::time_point latest(coppice::communicator& comm) {
  clock_type::time_point now = clock_type::now();
  comm.allreduce(now, [](auto a, auto b) { return std::max(a, b); });
  return now;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string name = argc == 4 ? argv[1] : "";
  if (name != "broadcast" && name != "allreduce" && name != "allgather") {
    std::fputs("usage: timeline broadcast|allreduce|allgather SIZE CALLS\n", stderr);
    return 2;
  }
  const clock_type::time_point begun = clock_type::now();
  coppice::communicator comm = coppice::connect();
  std::vector<unsigned> mine(coppice::detail::parse_size(argv[2]) / sizeof(unsigned) / comm.size());
  std::vector<unsigned> all(mine.size() * comm.size());
  for (int call = 1, calls = std::stoi(argv[3]); call <= calls; ++call) {
    const clock_type::time_point start = latest(comm) + 150ms;  // for all to hear of it
    std::this_thread::sleep_until(start);
    if (name == "broadcast") comm.broadcast(all, 0);
    if (name == "allreduce") comm.allreduce(all, std::plus{});
    if (name == "allgather") comm.allgather(mine, all);
    const clock_type::time_point end = latest(comm);
    if (comm.rank() != 0) continue;
    std::printf("call %d at %.2f s: %.0f ms\n", call, coppice::detail::seconds(start - begun),
                1e3 * coppice::detail::seconds(end - start));
    std::fflush(stdout);
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
