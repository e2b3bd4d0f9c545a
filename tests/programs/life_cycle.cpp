// Forks, threads that close, and steps among random kills: life_cycle NAME [NUMBER]
#include <coppice/connect.hpp>
#include <coppice/survey.hpp>

#include <sys/time.h>
#include <sys/wait.h>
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

/// The child tries everything that it has inherited, and then returns through every destructor.
void fork_and_return(communicator& comm, long with_thread) {
  comm.use_progress_thread(with_thread != 0);
  communicator group = comm.split(0, 0);
  int late = 1;
  int sum = 1;
  coppice::prepared_call step = comm.prepare_allreduce(sum, std::plus{});
  step.run();
  coppice::request pending;
  if (comm.rank() == 0) {
    pending = group.iallreduce(late, std::plus{});
    if (::fork() == 0) {
      EXPECT(code_of([&] { comm.allreduce(sum, std::plus{}); }) == errc::closed);
      EXPECT(code_of([&] { step.run(); }) == errc::closed);
      EXPECT(code_of([&] { pending.wait(); }) == errc::closed);
      EXPECT(code_of([&] { group.poll(); }) == errc::closed);
      EXPECT(code_of([&] { comm.shrink(); }) == errc::closed);
      EXPECT(code_of([&] { comm.close(); }) == errc::closed);
      return;
    }
    int status = 1;
    ::wait(&status);
    EXPECT(status == 0);
  }
  sum = 1;
  step.run();
  comm.rank() == 0 ? pending.wait() : group.allreduce(late, std::plus{});
  EXPECT(sum == comm.size() && late == comm.size());
  comm.close();
}

/// Two threads and a callback close at once, while a third thread starts a call.
void close_from_all_sides(communicator& comm, long rounds) {
  const auto close_at_once = [](communicator& doomed) {
    const auto close = [&] { code_of([&] { doomed.close(); }).clear(); };
    coppice::request pending = doomed.ibarrier();
    pending.then([&](std::error_code /*code*/) { close(); });
    const std::jthread other(close);
    const std::jthread caller([&] {
      code_of([&] { doomed.isend(std::span<const int>(), doomed.rank()).wait(); }).clear();
    });
    close();
    EXPECT(code_of([&] { doomed.barrier(); }));
  };
  for (long round = 0; round < rounds; ++round) {
    comm.use_progress_thread(round % 2 == 1);
    communicator group = comm.split(0, 0);
    close_at_once(group);
  }
  close_at_once(comm);
}

void mix_forms_while_adapting(communicator& comm, long /*unused*/) {
  coppice::adapt(comm);
  for (int round = 0; round < 12; ++round) {
    std::vector<int> data(1 << 16, 1);
    const bool waits = round >= 8 || (comm.rank() + round / 3) % 2 == 0;
    waits ? comm.allreduce(data, std::plus{}) : comm.iallreduce(data, std::plus{}).wait();
    EXPECT(std::count(data.begin(), data.end(), comm.size()) == std::ssize(data));
  }
  comm.close();
}

/// The manual's loop. With KILL_AFTER, SIGALRM kills the rank after so many microseconds.
void train(communicator& comm, long /*unused*/) {
  const int me = comm.rank();
  code_of([&] { comm.barrier(); }).clear();  // a victim may be through it, and dead, already
  if (const char* const after = std::getenv("KILL_AFTER")) {
    const itimerval once{{}, {0, std::strtol(after, nullptr, 10)}};
    ::setitimer(ITIMER_REAL, &once, nullptr);
  }
  long total = 0;
  for (int step = 0; step < 150; ++step) {
    std::vector<long> gradient(20'000, long{step} << me);
    comm.run_step([&] { comm.allreduce(gradient, std::plus{}); }, gradient);
    long members = 0;
    for (int rank = 0; rank < comm.size(); ++rank) members |= 1L << comm.job_rank(rank);
    EXPECT(std::count(gradient.begin(), gradient.end(), step * members) == std::ssize(gradient));
    total += gradient[0];
  }
  say("total", total);
  say("size", comm.size());
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenario(argc, argv,
                      {{"fork", fork_and_return},
                       {"close", close_from_all_sides},
                       {"mixed-forms", mix_forms_while_adapting},
                       {"train", train}});
}
