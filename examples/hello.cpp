// coppice run -n 4 hello
#include <coppice/connect.hpp>

#include <cstdio>
#include <vector>

int main() try {
  coppice::communicator comm = coppice::connect();

  std::vector<double> weights(1000);
  if (comm.rank() == 0) weights.assign(weights.size(), 0.5);
  comm.broadcast(weights, 0);

  double total = weights.back() * (comm.rank() + 1);
  comm.allreduce(total, std::plus{});

  std::vector<int> squares(comm.size());
  comm.allgather(comm.rank() * comm.rank(), squares);

  std::printf("rank %d of %d: total %g, last square %d\n", comm.rank(), comm.size(), total,
              squares.back());
} catch (const coppice::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
