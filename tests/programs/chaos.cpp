// Steps of random overlapping calls, until a file appears: chaos SEED STOP_FILE. See
// tests/chaos.py.
#include <coppice/connect.hpp>
#include <coppice/detail/base/hash.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <deque>
#include <filesystem>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "program.hpp"

namespace {

using coppice::communicator;
using numbers = std::vector<std::uint32_t>;

/// One call, whose result follows from the step and from who takes part.
struct call {
  enum class type : std::uint8_t {
    allreduce,
    broadcast,
    allgather,
    alltoall,
    reduce,
    shift,
    count
  };

  call(const communicator& comm, std::mt19937& shared, std::uint32_t number)
      : key(number), kind(static_cast<type>(shared() % static_cast<unsigned>(type::count))) {
    constexpr std::array<std::size_t, 6> counts{0, 1, 1, 300, 5'000, 70'000};
    const std::size_t count = counts.at(shared() % counts.size());
    const std::uint32_t salt = shared();
    const int size = comm.size();
    const auto value = [&](int rank) { return salt + (1U << comm.job_rank(rank)); };
    root = static_cast<int>(shared() % size);
    in.assign(kind == type::alltoall ? count * size : count, value(comm.rank()));
    std::uint32_t sum = 0;
    for (int rank = 0; rank < size; ++rank) {
      sum += value(rank);
      if (kind == type::allgather || kind == type::alltoall)
        expected.insert(expected.end(), count, value(rank));
    }
    if (kind == type::allreduce || (kind == type::reduce && comm.rank() == root))
      expected.assign(count, sum);
    if (kind == type::broadcast) expected.assign(count, value(root));
    if (kind == type::shift) expected.assign(count, value((comm.rank() + root) % size));
    out = kind == type::broadcast || kind == type::allreduce ? in : numbers(expected.size());
  }

  void start(communicator& comm, std::vector<coppice::request>& pending) {
    const coppice::options how{.key = key};
    const int size = comm.size();
    if (kind == type::allreduce) pending.push_back(comm.iallreduce(out, std::plus{}, how));
    if (kind == type::broadcast) pending.push_back(comm.ibroadcast(out, root, how));
    if (kind == type::allgather) pending.push_back(comm.iallgather(in, out, how));
    if (kind == type::alltoall) pending.push_back(comm.ialltoall(in, out, how));
    if (kind == type::reduce) pending.push_back(comm.ireduce(in, out, std::plus{}, root, how));
    if (kind != type::shift) return;
    pending.push_back(comm.isend(in, (comm.rank() + size - root) % size, how));
    pending.push_back(comm.ireceive(out, (comm.rank() + root) % size, how));
  }

  std::uint32_t key;
  type kind;
  int root = 0;
  numbers in;
  numbers out;
  numbers expected;
};

/// Each rank starts the calls in an order of its own.
void make_calls(communicator& comm, std::mt19937 shared, std::mt19937& own) {
  communicator half = comm.split(static_cast<int>((shared() + comm.rank()) % 2), 0);
  std::deque<std::pair<communicator*, call>> calls;
  for (std::uint32_t key = 1 + shared() % 4; key > 0; --key) {
    communicator& among = shared() % 4 == 0 ? half : comm;
    calls.emplace_back(&among, call(among, shared, key));
  }
  std::shuffle(calls.begin(), calls.end(), own);
  std::vector<coppice::request> pending;
  for (auto& [among, each] : calls) each.start(*among, pending);
  for (coppice::request& each : pending) each.wait();
  for (const auto& [among, each] : calls) EXPECT(each.out == each.expected);
}

void log_with_time(coppice::log_level /*level*/, std::string_view line) {
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  std::printf("%.2f %.*s\n", std::fmod(now.count(), 1000), static_cast<int>(line.size()),
              line.data());
}

long members_of(const communicator& comm) {
  long members = 0;
  for (int rank = 0; rank < comm.size(); ++rank) members |= 1L << comm.job_rank(rank);
  return members;
}

void take_steps(std::uint32_t seed, const char* stop_file) {
  communicator comm = coppice::connect({.log = log_with_time});
  std::mt19937 own(seed + comm.rank());
  comm.use_progress_thread(own() % 3 == 0);
  std::uint64_t history = 0;
  for (std::uint32_t step = 0, more = 1; more != 0; ++step) {
    comm.run_step([&] {
      make_calls(comm, std::mt19937(seed * 7919 + step), own);
      more = std::filesystem::exists(stop_file) ? 0 : 1;
      comm.allreduce(more, coppice::minimum{});
    });
    history = coppice::detail::mix(history, members_of(comm));
    if (step == 0) say("ready", 1);
    std::this_thread::sleep_for(std::chrono::microseconds(own() % 20'000));
  }
  say("history", static_cast<long long>(history));
  say("members", members_of(comm));
}

}  // namespace

int main(int argc, char** argv) {
  return exit_code_of([&] {
    EXPECT(argc == 3);
    take_steps(std::strtoul(argv[1], nullptr, 10), argv[2]);
  });
}
