// A transport of one's own is tried against the laws, and then carries a job.
//
// coppice run -n 4 own_transport
#include <coppice/connect.hpp>
#include <coppice/runtime/conformance.hpp>

#include <poll.h>

#include <cstdio>
#include <memory>
#include <numeric>
#include <vector>

#include "unix_transport.hpp"

bool is_readable(int descriptor) {
  pollfd asked{descriptor, POLLIN, 0};
  return ::poll(&asked, 1, 0) > 0;
}

int main() try {
  const auto make = [] { return std::make_unique<unix_transport>(); };
  coppice::communicator comm = coppice::connect({.make_transport = make});

  std::vector<long> data(1'000'000, comm.rank());
  comm.allreduce(data, std::plus{});
  const int next = (comm.rank() + 1) % comm.size();
  std::printf("rank %d has the sum %ld, and reaches rank %d by %s\n", comm.rank(),
              std::accumulate(data.begin(), data.end(), 0L), next,
              comm.transport_to(next).description.c_str());
  comm.close();

  if (comm.rank() == 0) {
    coppice::check_transport([&](int /*size*/) { return make(); }, is_readable);
    std::puts("the transport keeps the laws");
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
