// Small programs for the tests of endings, failures and resources: scenario NAME [NUMBER]
#include <coppice/connect.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "program.hpp"

namespace {

using coppice::communicator;
using namespace std::chrono_literals;

std::size_t allocations = 0;

void* counted(void* memory) {
  ++allocations;
  if (!memory) throw std::bad_alloc();
  return memory;
}

void count_allocations(communicator& comm, long count) {
  std::vector<float> mine(count);
  std::vector<float> all(count * comm.size());
  std::vector<float> other(all.size());
  std::vector<int> odd;
  for (int rank = 1; rank < comm.size(); rank += 2) odd.push_back(rank);
  const auto every_call = [&] {
    comm.barrier();
    comm.broadcast(all, 0);
    comm.multicast(mine, 0, odd);
    comm.scatter(all, mine, 0);
    comm.gather(mine, all, 0);
    comm.allgather(mine, all);
    comm.alltoall(all, other);
    comm.reduce(all, other, std::plus{}, 0);
    comm.allreduce(all, std::plus{});
    comm.reduce_scatter(all, mine, std::plus{});
    if (comm.rank() == 0) comm.send(all, 1);
    if (comm.rank() == 1) comm.receive(all, 0);
    comm.poll();
  };
  for (int i = 0; i < 3; ++i) every_call();
  const std::size_t before = allocations;
  for (int i = 0; i < 20; ++i) every_call();
  const std::size_t during = allocations - before;
  comm.barrier();  // a peer's closing is no part of a call
  say("allocations", static_cast<long long>(during));
  say("before", static_cast<long long>(before));
}

void measure_memory(communicator& comm, long mebibytes) {
  std::vector<std::uint32_t> data(static_cast<std::size_t>(mebibytes) << 18U, comm.rank() + 1);
  comm.broadcast(data, 0);
  comm.allreduce(data, std::plus{});
  say("right", std::count(data.begin(), data.end(), comm.size()) == std::ssize(data) ? 1 : 0);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  say("beyond_mib", usage.ru_maxrss / 1024 - mebibytes);
}

/// The root is gone before the others have begun.
void root_leaves(communicator& comm, long bytes) {
  std::vector<char> data(bytes, comm.rank() == 0 ? 'x' : '-');
  if (comm.rank() > 0) std::this_thread::sleep_for(300ms);
  comm.broadcast(data, 0);
  say("right", std::count(data.begin(), data.end(), 'x') == bytes ? 1 : 0);
}

template <int Signal>
void signal_rank(communicator& comm, long victim) {
  for (int round = 0; round < 100'000; ++round) {
    std::vector<double> data(50'000);  // freed as the error passes
    if (round == 3 && comm.rank() == victim) std::raise(Signal);
    comm.allreduce(data, std::plus{});
  }
}

void disagree(communicator& comm, long odd) {
  std::vector<int> data(comm.rank() == odd ? 11 : 10);
  comm.allreduce(data, std::plus{});
}

void miss_deadline(communicator& comm, long late) {
  if (comm.rank() == late) std::getchar();  // its input ends once lower ranks have
  comm.barrier({.deadline = std::chrono::steady_clock::now() + 200ms});
  comm.barrier();
}

void throw_in_operator(communicator& comm, long /*unused*/) {
  int value = 0;
  comm.allreduce(value, [](int, int) -> int { throw std::domain_error("from the operator"); });
}

void stay(communicator& comm, long milliseconds) {
  comm.barrier();
  say("ready", comm.rank());
  std::this_thread::sleep_for(std::chrono::milliseconds(comm.rank() == 0 ? milliseconds : 0));
  int one = 1;
  comm.allreduce(one, std::plus{});
  say("sum", one);
}

/// Prints what each wrong call says, and then shows that none has done harm.
void misuse(communicator& comm, long /*unused*/) {
  std::vector<int> three(3);
  std::vector<int> five(5);
  const auto attempt = [](auto wrong_call) {
    try {
      wrong_call();
    } catch (const coppice::error& refusal) {
      std::printf("%d %s\n", refusal.code().value(), refusal.what());
    }
  };
  attempt([&] { comm.broadcast(three, comm.size()); });
  attempt([&] { comm.allreduce(three, five, std::plus{}); });
  attempt([&] { comm.allgather(three, five); });
  attempt([&] { comm.alltoall(three, three); });
  attempt([&] { comm.allreduce(std::span(five).first(3), std::span(five).last(3), std::plus{}); });
  attempt([&] { comm.send(three, -1); });
  attempt([&] { comm.multicast(three, 0, std::array{-4}); });
  stay(comm, 0);
  comm.close();
  attempt([&] { comm.barrier(); });
}

void connect_again(communicator& comm, long times) {
  for (long i = 0; i < times; ++i) coppice::connect().barrier();
  stay(comm, 0);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
[[gnu::noinline]] void* operator new(std::size_t size) { return counted(std::malloc(size + 1)); }
void* operator new(std::size_t size, std::align_val_t to) {
  const auto alignment = static_cast<std::size_t>(to);
  return counted(std::aligned_alloc(alignment, (size / alignment + 1) * alignment));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t /*to*/) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/,
                                       std::align_val_t /*to*/) noexcept {
  std::free(memory);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int main(int argc, char** argv) {
  return run_scenario(argc, argv,
                      {{"allocations", count_allocations},
                       {"memory", measure_memory},
                       {"root-leaves", root_leaves},
                       {"kill", signal_rank<SIGKILL>},
                       {"freeze", signal_rank<SIGSTOP>},
                       {"disagree", disagree},
                       {"deadline", miss_deadline},
                       {"throw", throw_in_operator},
                       {"stay", stay},
                       {"misuse", misuse},
                       {"again", connect_again}});
}
