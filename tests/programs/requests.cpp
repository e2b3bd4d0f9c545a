// Requests, prepared calls, groups and the host's own parts, between real processes: requests NAME
#include <coppice/builtin_operator.hpp>
#include <coppice/connect.hpp>

#include <malloc.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <future>
#include <memory_resource>
#include <numeric>
#include <thread>
#include <vector>

#include "program.hpp"

namespace {

using coppice::communicator;
using coppice::errc;
using coppice::request;
using namespace std::chrono_literals;

int sum_of_ranks(const communicator& comm) { return comm.size() * (comm.size() - 1) / 2; }

template <class T>
bool all_are(const std::vector<T>& data, T value) {
  return std::count(data.begin(), data.end(), value) == std::ssize(data);
}

void forms(communicator& comm, long /*unused*/) {
  std::error_code code = errc::closed;
  std::vector<int> data(70'000, comm.rank());
  comm.allreduce(data, std::plus{}, code);
  EXPECT(!code && all_are(data, sum_of_ranks(comm)));
  comm.broadcast(data, -1, code);
  EXPECT(code == errc::invalid_argument);
  comm.ibroadcast(data, -1, {}, code).wait();
  EXPECT(code == errc::invalid_argument);

  // The operator and its state outlive the expression.
  int largest = comm.rank();
  request running = comm.iallreduce(largest, [cap = std::make_unique<int>(1)](int a, int b) {
    return std::min(std::max(a, b), *cap);
  });
  while (!running.test()) std::this_thread::yield();
  EXPECT(largest == 1);

  coppice::prepared_call step = comm.prepare_allreduce(data, std::plus{});
  for (int round = 0; round < 6; ++round) {
    std::fill(data.begin(), data.end(), round);
    round % 2 == 0 ? step.run() : step.start().wait();
    EXPECT(all_are(data, round * comm.size()));
  }

  for (const std::size_t width : {1, 3, 1000}) {
    std::vector<std::byte> records(101 * width, static_cast<std::byte>(comm.rank()));
    const auto keep_left = [&](auto left, auto right, std::span<std::byte> out) {
      EXPECT(left.size() % width == 0 && right.size() == out.size() && left[0] < right[0]);
      std::memmove(out.data(), left.data(), out.size());
    };
    comm.allreduce(records, coppice::raw_operator{width, keep_left});
    EXPECT(all_are(records, std::byte{0}));
    comm.allreduce(records, coppice::raw_operator{102, keep_left}, code);
    EXPECT(code == errc::invalid_argument);
  }

  {
    using coppice::element_type, coppice::reduction_kind;
    double value = comm.rank() + 0.5;
    const auto bytes = std::as_writable_bytes(std::span(&value, 1));
    comm.allreduce(bytes, coppice::builtin_operator(element_type::float64, reduction_kind::bit_or),
                   code);
    EXPECT(code == errc::invalid_argument);
    comm.iallreduce(bytes, coppice::builtin_operator(element_type::float64, reduction_kind::sum))
        .wait();
    EXPECT(value == comm.size() * comm.size() / 2.0);
  }

  {
    const request dropped = comm.iallreduce(largest, std::plus{});
  }
  EXPECT(largest == comm.size());
}

/// Each callback starts the next call, and only a sleeping event loop drives them.
void callbacks(communicator& comm, long with_thread) {
  comm.use_progress_thread(with_thread != 0);
  std::vector<long> data(30'000);
  std::atomic<int> rounds = 0;
  std::promise<void> all_done;
  std::function<void(std::error_code)> next = [&](std::error_code code) {
    EXPECT(!code && all_are(data, long{rounds} * comm.size()));
    if (rounds == 50) return all_done.set_value();
    std::fill(data.begin(), data.end(), ++rounds);
    comm.iallreduce(data, std::plus{}).then(next);
  };
  next({});
  const std::future<void> done = all_done.get_future();
  while (with_thread == 0 && done.wait_for(0s) != std::future_status::ready) {
    pollfd watched{comm.descriptor(), POLLIN, 0};
    if (comm.arm()) {
      const auto left = std::min<coppice::duration>(
          comm.next_deadline() - std::chrono::steady_clock::now(), 1min);
      ::poll(&watched, 1, static_cast<int>(std::max<long>(0, left / 1ms + 1)));
    }
    comm.poll();
  }
  done.wait();
  comm.barrier();
}

/// Rank 0 posts a large X and then Y, and rank 1 waits for Y before it posts X.
void crossing(communicator& comm, long y_count) {
  communicator pair = comm.split(comm.rank() / 2, 0);
  if (pair.size() < 2) return;
  std::vector<int> x(8'000'000, 1 + pair.rank());
  std::vector<int> y(y_count, 10 + pair.rank());
  if (pair.rank() == 0) {
    request first = pair.iallreduce(x, std::plus{}, {.key = 1});
    pair.iallreduce(y, std::plus{}, {.key = 2}).wait();
    first.wait();
  } else {
    pair.allreduce(y, std::plus{}, {.key = 2});
    pair.allreduce(x, std::plus{}, {.key = 1});
  }
  EXPECT(all_are(x, 3) && all_are(y, 21));
}

void groups(communicator& comm, long /*unused*/) {
  communicator half = comm.split(comm.rank() % 2, -comm.rank());
  std::vector<int> ranks(half.size());
  half.allgather(comm.rank(), ranks);
  EXPECT(std::is_sorted(ranks.rbegin(), ranks.rend()) && ranks[half.rank()] == comm.rank());
  for (int rank = 0; rank < half.size(); ++rank) EXPECT(half.job_rank(rank) == ranks[rank]);
  EXPECT(half.job_size() == comm.size());

  // The root has come and gone before the other member begins.
  if (comm.rank() < 2) {
    if (comm.rank() == 0) std::this_thread::sleep_for(100ms);
    communicator two = comm.group({1, 0});
    int value = comm.rank() + 40;
    two.broadcast(value, 0);
    EXPECT(value == 41 &&
           two.transport_to(1 - two.rank()).name == comm.transport_to(1 - comm.rank()).name);
  }
  for (const std::vector<int>& wrong : {std::vector{comm.rank(), comm.rank()}, {comm.size()}, {}}) {
    EXPECT(code_of([&] { comm.group(wrong); }) == errc::invalid_argument);
  }

  comm.close();  // a group outlives its parent
  int ones = 1;
  half.allreduce(ones, std::plus{});
  EXPECT(ones == half.size());
}

template <class Step>
void report_growth(communicator& comm, long steps, Step step) {
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto heap = [] { return static_cast<long>(mallinfo2().uordblks + mallinfo2().hblkhd); };
  std::vector<int> everyone(comm.size());
  comm.alltoall(std::vector<int>(comm.size()), everyone);
  for (long at = 0; at < steps / 4; ++at) step(at);
  const long heap_before = heap();
  const long descriptors_before = descriptors();
  for (long at = steps / 4; at < steps; ++at) step(at);
  say("heap", heap() - heap_before);
  say("descriptors", descriptors() - descriptors_before);
  comm.barrier();
}

void many_groups(communicator& comm, long count) {
  report_growth(comm, count, [&](long at) {
    communicator part = comm.split(at % 2 == 0 ? 0 : comm.rank() / 2, 0);
    int value = comm.rank();
    part.broadcast(value, 0);
    EXPECT(value == part.job_rank(0));
  });
}

void many_sizes(communicator& comm, long count) {
  std::vector<char> data(count);
  report_growth(comm, count, [&](long at) {
    const auto part = std::span(data).first(1 + at * 7919 % count);
    part.back() = static_cast<char>(comm.rank() == 0 ? at : 0);
    comm.broadcast(part, 0);
    EXPECT(part.back() == static_cast<char>(at));
  });
}

void past_four_gibibytes(communicator& comm, long /*unused*/) {
  constexpr std::size_t count = (std::size_t{1} << 32U) + 4099;
  const std::unique_ptr<std::uint8_t, void (*)(void*)> memory(
      static_cast<std::uint8_t*>(std::calloc(count, 1)), std::free);
  const std::span data(memory.get(), count);
  const std::array marks{std::size_t{5}, (std::size_t{1} << 31U) + 1, count - 4090, count - 1};
  for (std::size_t i = 0; i < marks.size(); ++i) data[marks.at(i)] = comm.rank() + i + 1;
  comm.allreduce(data, std::plus{});
  for (std::size_t i = 0; i < marks.size(); ++i) {
    EXPECT(data[marks.at(i)] == 2 * i + 3 && data[marks.at(i) - 1] == 0);
  }
}

/// Rank 1 computes before each call.
void reduce_thrice(communicator& comm, long /*unused*/) {
  std::vector<float> data(400'000);
  for (int round = 0; round < 3; ++round) comm.allreduce(data, std::plus{});
}

class counting_resource final : public std::pmr::memory_resource {
 public:
  std::size_t held = 0;
  std::size_t most = 0;
  bool refuses = false;

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    if (refuses) throw std::bad_alloc();
    most = std::max(most, held += bytes);
    return std::pmr::new_delete_resource()->allocate(bytes, alignment);
  }

  void do_deallocate(void* memory, std::size_t bytes, std::size_t alignment) override {
    held -= bytes;
    std::pmr::new_delete_resource()->deallocate(memory, bytes, alignment);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

void own_parts(communicator& /*first_job*/, long /*unused*/) {
  counting_resource memory;
  std::string lines;
  {
    communicator comm =
        coppice::connect({.memory = &memory, .log = [&](coppice::log_level, std::string_view line) {
                            lines += line;
                          }});
    comm.barrier();
    const std::size_t before = memory.most;
    std::vector<int> data(1'000'000, 1);
    memory.refuses = true;
    try {
      comm.allreduce(data, std::plus{});
      EXPECT(!"scratch came from elsewhere");
    } catch (const std::bad_alloc&) {
      memory.refuses = false;
    }
    comm.allreduce(data, std::plus{});
    EXPECT(all_are(data, comm.size()) && memory.most > before);
    code_of([&] { comm.barrier(); }).clear();  // the other rank may have revoked it already
    comm.shrink().barrier();
  }
  EXPECT(memory.held == 0 && lines.find("revoked the communicator") != std::string::npos);
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenario(argc, argv,
                      {{"forms", forms},
                       {"callbacks", callbacks},
                       {"crossing", crossing},
                       {"groups", groups},
                       {"many-groups", many_groups},
                       {"many-sizes", many_sizes},
                       {"huge", past_four_gibibytes},
                       {"thrice", reduce_thrice},
                       {"own-parts", own_parts}});
}
