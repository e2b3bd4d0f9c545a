// Eight threads make 1,000 keyed calls over overlapping groups, in another order at each rank, and
// end them in every way that there is. CI runs it under ThreadSanitizer too.
#include <coppice/connect.hpp>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

namespace {

using coppice::communicator;

constexpr std::uint32_t calls = 1000;
constexpr std::uint32_t threads = 8;

struct keyed_call {
  std::vector<long> data;
  long expected = 0;
  coppice::request running;
  std::atomic<int> callbacks = 0;

  void start(communicator& comm, std::uint32_t key) {
    data.assign(key % 50 == 0 ? 40'000 : 1 + key % 7, key + comm.job_rank(comm.rank()));
    if (key % 4 == 0) {
      const int root = static_cast<int>(key / 4) % comm.size();
      expected = key + comm.job_rank(root);
      running = comm.ibroadcast(data, root, {.key = key});
    } else {
      for (int rank = 0; rank < comm.size(); ++rank) expected += key + comm.job_rank(rank);
      running = key % 4 == 1
                    ? comm.iallreduce(data, std::plus{}, {.key = key})
                    : comm.iallreduce(data, [](long a, long b) { return a + b; }, {.key = key});
    }
    if (key % 5 == 0) running.then([this](std::error_code code) { callbacks += code ? 100 : 1; });
  }

  bool ends_right(std::uint32_t key) {
    while (key % 11 == 0 && !running.test()) std::this_thread::yield();
    running.wait();
    return callbacks == (key % 5 == 0 ? 1 : 0) &&
           std::count(data.begin(), data.end(), expected) == std::ssize(data);
  }
};

/// Returns how many results were wrong.
int run_all(communicator& world) {
  std::vector<communicator> groups;
  groups.push_back(world.split(0, -world.rank()));
  groups.push_back(world.split(world.rank() % 2, 0));
  groups.push_back(world.split(world.rank() / 3, 0));
  std::vector<std::uint32_t> keys(calls);
  std::iota(keys.begin(), keys.end(), 0);
  std::shuffle(keys.begin(), keys.end(), std::mt19937(world.rank()));
  std::vector<keyed_call> all(calls);
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (std::uint32_t thread = 0; thread < threads; ++thread) {
    running.emplace_back([&, thread] {
      for (std::uint32_t at = thread; at < calls; at += threads)
        all[at].start(groups[keys[at] % 3], keys[at]);
      // Each thread also makes a group of its own, and blocks in it.
      communicator own = world.split(0, 0, {.key = calls + thread});
      for (int round = 0; round < 20; ++round) {
        int ones = 1;
        own.allreduce(ones, std::plus{});
        wrong += ones == world.size() ? 0 : 1;
      }
      for (std::uint32_t at = thread; at < calls; at += threads)
        wrong += all[at].ends_right(keys[at]) ? 0 : 1;
    });
  }
  running.clear();
  return wrong;
}

}  // namespace

int main() try {
  communicator world = coppice::connect();
  int wrong = run_all(world);
  world.use_progress_thread();
  wrong += run_all(world);
  world.close();
  std::printf("rank %d is %s\n", world.rank(), wrong == 0 ? "right" : "wrong");
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& failure) {
  std::printf("exception: %s\n", failure.what());
  return 3;
}
