// Small programs for the tests of transports and of the short path: carriers NAME [STEPS]
#include <coppice/connect.hpp>

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "../support/expected.hpp"

namespace {

using coppice::collective;
using coppice::communicator;
using support::affine;

void report(communicator& comm) {
  for (int peer = 0; peer < comm.size(); ++peer) {
    const coppice::transport_choice choice = comm.transport_to(peer);
    std::printf("%s|%s|%s\n", choice.name.c_str(), choice.description.c_str(),
                choice.reason.c_str());
  }
  std::vector<int> all(comm.size() * 100'000UL);
  comm.alltoall(std::vector<int>(all), all);
}

/// Says how often the others woke, and how long they ran, while rank 0 was away for a second.
void idle(communicator& comm) {
  const auto microseconds = [](const rusage& used) {
    return (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1'000'000L + used.ru_utime.tv_usec +
           used.ru_stime.tv_usec;
  };
  for (int i = 0; i < 3; ++i) comm.barrier();
  rusage before{};
  rusage after{};
  ::getrusage(RUSAGE_SELF, &before);
  if (comm.rank() == 0) ::sleep(1);
  comm.barrier();
  ::getrusage(RUSAGE_SELF, &after);
  std::printf("sleeps %ld\nran_us %ld\n", after.ru_nvcsw - before.ru_nvcsw,
              microseconds(after) - microseconds(before));
}

void check_call(communicator& comm, const coppice::call& what, int round) {
  const auto shape = coppice::detail::shape_of(what, comm.rank(), comm.size());
  std::vector<affine> in = support::inputs(comm.rank(), shape.input * what.count, round);
  std::vector<affine> out = support::inputs(comm.rank(), shape.output * what.count, round);
  const bool in_place = (round + comm.rank()) % 5 < 2;
  if (what.kind == collective::broadcast) comm.broadcast(out, what.root);
  if (what.kind == collective::scatter) comm.scatter(in, out, what.root);
  if (what.kind == collective::gather) comm.gather(in, out, what.root);
  if (what.kind == collective::allgather) comm.allgather(in, out);
  if (what.kind == collective::alltoall) comm.alltoall(in, out);
  if (what.kind == collective::reduce) comm.reduce(in, out, support::compose{}, what.root);
  if (what.kind == collective::reduce_scatter) comm.reduce_scatter(in, out, support::compose{});
  if (what.kind == collective::allreduce)
    comm.allreduce(in_place ? out : in, out, support::compose{});
  if (out != support::expected_output(what, comm.rank(), comm.size(), round))
    throw std::runtime_error("wrong " + std::string(name_of(what.kind)));
}

/// Short calls over and over. Ranks dawdle, so that calls leave the short path at every point, and
/// roots run ahead until their credit is gone.
void repeat(communicator& comm) {
  for (const std::uint64_t count : {1, 30, 200, 2500}) {
    for (int kind = 1; kind < static_cast<int>(collective::send_receive); ++kind) {
      const coppice::call what{static_cast<collective>(kind), count, sizeof(affine),
                               kind % comm.size(), coppice::operand_order::ranks};
      for (int round = 0; round < 150; ++round) {
        if (coppice::detail::mix(round, comm.rank()) % 37 == 0) ::usleep(round < 40 ? 3000 : 200);
        check_call(comm, what, round);
      }
    }
  }
  std::printf("rank %d is right\n", comm.rank());
}

/// Standard operators are applied to bytes where they arrive, whatever their alignment.
void sums(communicator& comm) {
  for (const std::size_t count : {3, 1001, 70'001, 700'001}) {
    std::vector<std::uint64_t> in(count);
    std::vector<std::uint64_t> out(count);
    std::vector<char> odd(count % 4 + 1);
    for (int round = 0; round < (count < 2000 ? 400 : 4); ++round) {
      for (std::size_t i = 0; i < count; ++i) out[i] = in[i] = (i + round) << comm.rank();
      comm.broadcast(odd, 0);
      const std::vector<std::uint64_t>& given = (round + comm.rank()) % 3 == 0 ? out : in;
      if (coppice::detail::mix(round, comm.rank()) % 2 == 0) {
        comm.allreduce(given, out, std::plus{});
      } else {
        comm.iallreduce(given, out, std::plus{}).wait();
      }
      for (std::size_t i = 0; i < count; ++i) {
        if (out[i] != (i + round) * ((1U << comm.size()) - 1))
          throw std::runtime_error("wrong sum");
      }
    }
  }
  std::printf("rank %d is right\n", comm.rank());
}

/// Broadcasts from memory that cannot be written, then from fresh memory at the same address, which
/// a stale registration would miss. It ends by saying what carried that.
void remap(communicator& comm) {
  constexpr std::size_t size = 9 << 19U;
  void* place = nullptr;
  for (const char round : {1, 2, 3}) {
    place = ::mmap(place, size, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);
    if (place == MAP_FAILED) throw std::runtime_error("no memory");
    const std::span data(static_cast<char*>(place), size);
    if (comm.rank() == 0) std::memset(place, round, size);
    if (comm.rank() == 0 && round == 1) ::mprotect(place, size, PROT_READ);
    comm.broadcast(data, 0);
    if (data[0] != round || std::memcmp(place, &data[1], size - 1) != 0)
      throw std::runtime_error("wrong broadcast");
  }
  const coppice::transport_choice choice = comm.transport_to(1 - comm.rank() % 2);
  std::printf("%s|%s\n", choice.description.c_str(), choice.reason.c_str());
}

/// Two calls that both have a short path, in another order at rank 1.
void swap_calls(communicator& comm) {
  for (int round = 0; round < 100; ++round) {
    for (const bool first : {true, false}) {
      std::vector<int> data(first == (round == 50 && comm.rank() == 1) ? 2 : 3);
      comm.allreduce(data, std::plus{});
    }
  }
}

void die_between_short_calls(communicator& comm) {
  for (int round = 0; round < 100; ++round) {
    if (round == 50 && comm.rank() == 1) std::raise(SIGKILL);
    comm.barrier();
  }
}

void throw_in_short_call(communicator& comm) {
  for (int round = 0; round < 100; ++round) {
    int value = 0;
    comm.allreduce(value, [&](int a, int b) {
      if (round == 50) throw std::domain_error("from the operator");
      return a + b;
    });
  }
}

template <class Call>
void fails(Call call) {
  try {
    call();
  } catch (const coppice::error& failure) {
    std::printf("failed about %d\n", failure.rank());
    return;
  }
  throw std::runtime_error("no failure");
}

communicator go_on(communicator& comm) {
  communicator rest = comm.shrink();
  std::vector<int> ones(300'000, 1);
  rest.allreduce(ones, std::plus{});
  std::printf("survivors %d\n", ones.back());
  std::fflush(stdout);
  return rest;
}

/// A long message from rank 0 to rank 1, which one of them interrupts. The other takes slow steps,
/// so that `steps` picks the point in the fabric's protocol.
template <class Interrupt>
void long_message(communicator& comm, int rank, long steps, Interrupt interrupt) {
  using namespace std::chrono_literals;
  std::vector<char> data(64U << 20U);
  comm.barrier();
  if (comm.rank() > 1) return;
  const auto until = std::chrono::steady_clock::now() + steps * 40ms + 20ms;
  coppice::request running = comm.rank() == 0 ? comm.isend(data, 1) : comm.ireceive(data, 0);
  while (std::chrono::steady_clock::now() < until && !running.test())
    std::this_thread::sleep_for(comm.rank() == rank ? 1ms : 40ms);
  if (comm.rank() == rank) interrupt();
  running.wait();
}

/// Rank 2 dies while rank 1 computes in the midst of the message.
void busy_receiver(communicator& comm, long steps) {
  fails([&] {
    long_message(comm, 1, steps, [] { ::sleep(2); });
    if (comm.rank() == 2) ::usleep(500'000);
    if (comm.rank() == 2) std::raise(SIGKILL);
    comm.barrier();
  });
  go_on(comm);
}

/// `victim` freezes in the midst of the message. It is woken once the others have gone on, and they
/// then stay for a while, with their buffers freed.
void freeze(communicator& comm, int victim, long steps) {
  fails([&] {
    long_message(comm, victim, steps, [] { std::raise(SIGSTOP); });
    comm.barrier();
  });
  if (comm.rank() == victim) return;
  communicator rest = go_on(comm);
  for (int turn = 0; turn < 300; ++turn) {
    rest.barrier();
    ::usleep(1000);
  }
}

/// Rank 1 makes no call until rank 0 signals that its send is over.
void send_ahead(communicator& comm) {
  sigset_t over;
  ::sigemptyset(&over);
  ::sigaddset(&over, SIGUSR1);
  ::pthread_sigmask(SIG_BLOCK, &over, nullptr);
  pid_t receiver = ::getpid();
  comm.broadcast(receiver, 1);
  std::vector<char> data(40'000);
  for (int round = 0; round < 10; ++round) {
    comm.barrier();
    if (comm.rank() == 0) {
      ::usleep(10'000);
      comm.send(data, 1);
      ::kill(receiver, SIGUSR1);
      continue;
    }
    const timespec patience{20, 0};
    // The first sends have too little credit.
    if (round > 2 && ::sigtimedwait(&over, nullptr, &patience) < 0)
      throw std::runtime_error("the send waited for its receive");
    comm.receive(data, 0);
    if (round <= 2) ::sigtimedwait(&over, nullptr, &patience);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string name = argc > 1 ? argv[1] : "report";
  const long steps = argc > 2 ? std::strtol(argv[2], nullptr, 10) : 0;
  communicator comm = coppice::connect();
  if (name == "report") report(comm);
  if (name == "idle") idle(comm);
  if (name == "repeat") repeat(comm);
  if (name == "sums") sums(comm);
  if (name == "remap") remap(comm);
  if (name == "send-ahead") send_ahead(comm);
  if (name == "swap") swap_calls(comm);
  if (name == "die") die_between_short_calls(comm);
  if (name == "throw") throw_in_short_call(comm);
  if (name == "busy-receiver") busy_receiver(comm, steps);
  if (name == "frozen-sender") freeze(comm, 0, steps);
  if (name == "frozen-receiver") freeze(comm, 1, steps);
  if (!comm.failure()) comm.close();
} catch (const coppice::error& failure) {
  std::printf("error %d about %d: %s\n", failure.code().value(), failure.rank(), failure.what());
  return 3;
} catch (const std::exception& failure) {
  std::printf("exception: %s\n", failure.what());
  return 4;
}
