#include <coppice/connect.hpp>

#include <functional>

int sum_of_ranks(coppice::communicator& comm) {
  int sum = comm.rank();
  comm.allreduce(sum, std::plus{});
  return sum;
}
