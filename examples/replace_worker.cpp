// Workers that outlive each other. Kill any, and start another, which is handed the state:
//
//   export MASTER_ADDR=localhost MASTER_PORT=29500
//   for rank in 0 1 2; do RANK=$rank WORLD_SIZE=3 replace_worker & done
//   kill -KILL %1
//   COPPICE_JOIN=on replace_worker &
//
// SIGTERM to any worker ends them all.
#include <coppice/connect.hpp>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <string>
#include <thread>

namespace {

volatile std::sig_atomic_t is_told_to_stop = 0;  // NOLINT(*-non-const-global-variables)

struct progress {
  long steps = 0;
  long total = 0;
};

/// Those who join come last, so rank 0 has been there the longest, and its state counts.
void hand_over(coppice::communicator& comm, progress& state) {
  comm.broadcast(state, 0);
  std::string team;
  for (int rank = 0; rank < comm.size(); ++rank) team += ' ' + std::to_string(comm.job_rank(rank));
  std::printf("step %ld with workers%s\n", state.steps, team.c_str());
  std::fflush(stdout);
}

void work(coppice::communicator& comm, progress& state) {
  hand_over(comm, state);
  for (;;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));  // stands for computing
    std::array<long, 2> sums{comm.rank() + 1, is_told_to_stop};
    comm.allreduce(sums, std::plus{});
    state = {state.steps + 1, state.total + sums[0]};
    if (sums[1] > 0) return;

    const int before = comm.size();
    comm = comm.grow();
    if (comm.size() > before) hand_over(comm, state);
  }
}

}  // namespace

int main() try {
  std::signal(SIGTERM, [](int /*signal*/) { is_told_to_stop = 1; });
  coppice::communicator comm = coppice::connect();
  progress state;
  for (bool done = false; !done;) {
    try {
      work(comm, state);
      done = true;
    } catch (const coppice::error& failure) {
      std::fprintf(stderr, "%s\n", failure.what());
      comm = comm.shrink();
    }
  }
  std::printf("total %ld after %ld steps\n", state.total, state.steps);
} catch (const coppice::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
