// What survivors see of a failure, and what they can do next: failures NAME [NUMBER]
#include <coppice/connect.hpp>
#include <coppice/planners/pipelined.hpp>
#include <coppice/trees/chain.hpp>

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>
#include <vector>

#include "program.hpp"

namespace {

using coppice::communicator;
using coppice::errc;
using namespace std::chrono_literals;

const coppice::options in_a_chain{.planner = coppice::pipelined<coppice::trees::chain>{}};

/// SIGKILL, or SIGSTOP with FREEZE set.
void fall() { ::kill(::getpid(), std::getenv("FREEZE") ? SIGSTOP : SIGKILL); }

template <class Work>
void expect_failure(Work work) {
  try {
    work();
  } catch (const coppice::error& failure) {
    return say(failure);
  }
  EXPECT(!"a failure");
}

void check_works(communicator& comm) {
  std::vector<int> ones(300'000, 1);
  comm.allreduce(ones, std::plus{});
  EXPECT(std::count(ones.begin(), ones.end(), comm.size()) == std::ssize(ones));
}

void shrink_until_it_works(communicator& comm) {
  for (int attempt = 0; attempt < 4; ++attempt) {
    comm = comm.shrink();
    if (!code_of([&] { check_works(comm); })) break;
  }
  long members = 0;
  for (int rank = 0; rank < comm.size(); ++rank) members |= 1L << comm.job_rank(rank);
  say("members", members);
}

/// The victim falls when a quarter of a broadcast has passed it. The others have a call of their
/// own under way on the same pipes, free their buffers at once, and go on.
void in_mid_transfer(communicator& comm, long victim) {
  communicator others = comm.split(comm.rank() == victim ? 1 : 0, 0);
  std::vector<int> aside(1'000'000, 1);
  coppice::request beside = others.iallreduce(aside, std::plus{});
  expect_failure([&] {
    for (int round = 0; round < 10'000; ++round) {
      std::vector<char> data(8'000'000, comm.rank() == 0 ? 'x' : '-');
      coppice::request running = comm.ibroadcast(data, 0, in_a_chain);
      for (int turn = 0; comm.rank() == victim && round == 1; ++turn) {
        if (running.test() || (data[data.size() / 4] == 'x' && turn > 2)) fall();
      }
      running.wait();
      EXPECT(data.back() == 'x');
    }
  });
  beside.wait();
  EXPECT(std::count(aside.begin(), aside.end(), others.size()) == std::ssize(aside));
  check_works(others);
  shrink_until_it_works(comm);
}

void before_first_contact(communicator& comm, long victim) {
  if (comm.rank() == victim) fall();
  expect_failure([&] { comm.barrier(); });
  shrink_until_it_works(comm);
}

/// The victim's child lives for as long as rank 0 does, and so would hide its death for ever.
void with_a_child(communicator& comm, long victim) {
  pid_t first = ::getpid();
  comm.broadcast(first, 0);
  check_works(comm);
  expect_failure([&] {
    comm.barrier();  // which may still fail at the others
    if (comm.rank() == victim && ::fork() == 0) {
      while (::kill(first, 0) == 0) std::this_thread::sleep_for(50ms);
      ::_exit(0);
    }
    if (comm.rank() == victim) fall();
    comm.barrier();
  });
  shrink_until_it_works(comm);
}

/// Rank 0 falls, and then the next in line, while the others shrink.
void during_shrink(communicator& comm, long /*unused*/) {
  if (comm.rank() == 0) {
    comm.barrier();  // which may still fail at the others
    fall();
  }
  while (!code_of([&] { comm.barrier(); })) {
  }
  if (comm.rank() == 1) {
    std::this_thread::sleep_for(100ms);
    comm.arm();
    fall();
  }
  shrink_until_it_works(comm);
}

void cancel(communicator& comm, long rounds) {
  for (long round = 0; round < rounds; ++round) {
    communicator doomed = comm.split(0, 0);
    const int canceller = static_cast<int>(round % comm.size());
    {
      std::vector<int> data(2'000'000, 1);
      coppice::request running = doomed.iallreduce(data, std::plus{});
      coppice::request never = doomed.ireceive(round, (comm.rank() + 1) % comm.size());
      std::error_code code;
      for (long turn = 0; comm.rank() == canceller && turn < round; ++turn) running.test(code);
      if (comm.rank() == canceller) never.cancel();
      never.wait(code);
      const std::optional<coppice::error> cause = doomed.failure();
      EXPECT(code == errc::cancelled && cause && cause->rank() == canceller);
    }
    EXPECT(code_of([&] { doomed.barrier(); }) == errc::cancelled);
    check_works(comm);
  }
  say("rounds", rounds);
}

/// Rank 2 differs in one thing. A rank says "returned" if its call does.
void differ(communicator& comm, long in_what) {
  const auto odd = [&](long aspect) { return comm.rank() == 2 && in_what == aspect; };
  std::vector<int> data(odd(0) ? 11 : 10);
  std::vector<long> wider(10);
  if (odd(1)) {
    comm.allreduce(data, std::plus{});
  } else if (odd(2)) {
    comm.broadcast(wider, 0);
  } else {
    comm.broadcast(data, odd(3) ? 1 : 0, odd(4) ? in_a_chain : coppice::options{});
  }
  say("returned", 1);
  comm.barrier();
}

/// Rank 0 sends rank 1 this many elements, which expects five.
void unequal_counts(communicator& comm, long sent) {
  std::vector<std::uint64_t> sends(comm.size());
  std::vector<std::uint64_t> receives(comm.size());
  if (comm.rank() == 0) sends[1] = sent;
  if (comm.rank() == 1) receives[0] = 5;
  std::vector<int> out(receives[0]);
  comm.alltoallv(std::vector<int>(sends[1]), sends, out, receives);
  comm.barrier();
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenario(argc, argv,
                      {{"mid-transfer", in_mid_transfer},
                       {"first-contact", before_first_contact},
                       {"with-a-child", with_a_child},
                       {"during-shrink", during_shrink},
                       {"cancel", cancel},
                       {"differ", differ},
                       {"unequal-counts", unequal_counts}});
}
