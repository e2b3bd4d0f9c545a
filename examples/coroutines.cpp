// Two Asio coroutines share one thread and one communicator, and keys keep their calls apart.
//
// coppice run -n 4 coroutines
#include <coppice/asio.hpp>
#include <coppice/connect.hpp>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>

#include <cstdio>
#include <exception>
#include <vector>

namespace asio = boost::asio;

asio::awaitable<void> train(coppice::communicator& comm) {
  std::vector<double> weights(100'000, comm.rank() == 0 ? 1 : 0);
  co_await async_broadcast(comm, weights, 0, asio::use_awaitable);
  for (int step = 0; step < 3; ++step) {
    co_await async_allreduce(comm, weights, std::plus{}, asio::use_awaitable);
  }
  std::printf("rank %d has the weight %g\n", comm.rank(), weights.back());
}

asio::awaitable<void> take_census(coppice::communicator& comm) {
  const coppice::options apart{.key = 1};
  const int load = 10 * comm.rank();
  int highest = 0;
  co_await async_allreduce(comm, load, highest, coppice::maximum{}, apart, asio::use_awaitable);
  std::printf("rank %d knows the highest load, %d\n", comm.rank(), highest);
}

int main() try {
  coppice::communicator comm = coppice::connect();
  asio::io_context loop;
  const auto rethrow = [](const std::exception_ptr& failure) {
    if (failure) std::rethrow_exception(failure);
  };
  asio::co_spawn(loop, train(comm), rethrow);
  asio::co_spawn(loop, take_census(comm), rethrow);
  loop.run();
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
