// Wildcards, probes and withdrawals between real processes: messages NAME [NUMBER]
#include <coppice/connect.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <future>
#include <numeric>
#include <vector>

#include "program.hpp"

namespace {

using coppice::any_key;
using coppice::any_rank;
using coppice::communicator;
using coppice::errc;
using coppice::received;
using coppice::request;
using namespace std::chrono_literals;
using ints = std::vector<int>;

/// All send to rank 0, each message with another key and size than the one before.
void in_order(communicator& comm, long with_thread) {
  comm.use_progress_thread(with_thread != 0);
  constexpr std::array<std::size_t, 7> counts{300'000, 0, 1, 1, 20'000, 1, 900};
  constexpr int each = 28;
  std::vector<ints> mine;
  std::vector<request> sends;
  mine.reserve(each);
  for (int at = 0; at < each; ++at) {
    const ints& data = mine.emplace_back(counts.at(at % 7), at + comm.rank());
    sends.push_back(comm.isend(data, 0, {.key = static_cast<std::uint32_t>(at % 3)}));
    if (comm.rank() == 1) sends.back().wait();
  }
  ints next(comm.size());
  ints room(counts[0]);
  for (int left = comm.rank() == 0 ? each * comm.size() : 0; left > 0; --left) {
    const auto seen = comm.try_probe<int>(any_rank, {.key = any_key});
    const received got = comm.receive_some(room, any_rank, {.key = any_key});
    const int at = next.at(got.rank)++;
    EXPECT(got == received{got.rank, counts.at(at % 7), static_cast<std::uint32_t>(at % 3)});
    EXPECT(seen.value_or(got) == got);
    EXPECT(std::all_of(room.data(), room.data() + got.count,
                       [&](int x) { return x == at + got.rank; }));
  }
  coppice::wait_all(sends);
  comm.close();
}

/// Threads share one stream of messages, and one wakes another by withdrawing its receive.
void threads(communicator& comm, long /*unused*/) {
  constexpr int each = 100;
  const auto take_share = [&] {
    long sum = 0;
    for (int taken = 0, value = 0; taken < each;) {
      std::error_code code;
      comm.receive_some(value, any_rank, {.deadline = std::chrono::steady_clock::now() + 1ms},
                        code);
      EXPECT(!code || (code == errc::timed_out && !comm.failure()));
      taken += code ? 0 : 1;
      sum += code ? 0 : value;
    }
    return sum;
  };
  int never = 0;
  request standing = comm.ireceive(never, comm.rank(), {.key = 1});
  EXPECT(!standing.wait_for(1ms));
  auto waiter = std::async(std::launch::async, [&] { standing.wait(); });
  auto first = std::async(std::launch::async, take_share);
  auto second = std::async(std::launch::async, take_share);
  for (int value = 0; value < 2 * each; ++value) comm.send(value, (comm.rank() + 1) % comm.size());
  EXPECT(first.get() + second.get() == long{each} * (2 * each - 1));
  EXPECT(standing.withdraw());
  waiter.get();
  comm.barrier();
  comm.close();
}

/// Many receives are pending, half of which are withdrawn; then as many sends are.
void many(communicator& comm, long count) {
  ints data(count, -1);
  std::vector<request> all;
  all.reserve(count);
  const auto key_of = [](long at) { return static_cast<std::uint32_t>(at); };
  if (comm.rank() == 0) {
    for (long at = 0; at < count; ++at)
      all.push_back(
          comm.ireceive_some(data[at], any_rank, {.key = at % 2 == 0 ? any_key : key_of(at)}));
    for (long at = 1; at < count; at += 2) EXPECT(all[at].withdraw());
    comm.barrier();
    while (coppice::wait_any(all) < all.size()) {
    }
    comm.barrier();
    for (long at = 0; at < count / 2; ++at) EXPECT(data[2 * at] == at);
    for (long at = count - 1; at >= count / 2; --at)
      all[at] = comm.ireceive(data[at], 1, {.key = key_of(at)});
    coppice::wait_all(all);
    for (long at = count / 2; at < count; ++at) EXPECT(data[at] == at);
  } else {
    std::iota(data.begin(), data.end(), 0);
    comm.barrier();
    for (long at = 0; at < count; ++at) all.push_back(comm.isend(data[at], 0, {.key = key_of(at)}));
    comm.barrier();
    coppice::wait_all(all);
  }
  comm.close();
}

/// Each job moves only while it is waited for, and the first request needs the second to end.
void two_jobs(communicator& comm, long /*unused*/) {
  communicator other = coppice::connect();
  ints large(2'000'000);
  int answer = 0;
  if (comm.rank() == 1) {
    other.receive(large, 0);
    return comm.send(7, 0);
  }
  std::array both{comm.ireceive(answer, 1), other.isend(large, 1)};
  EXPECT(coppice::wait_any(both) + coppice::wait_any(both) == 1 && answer == 7);
}

void desertion(communicator& comm, long dies) {
  const std::error_code early = code_of([&] { comm.barrier(); });
  EXPECT(!early || (dies != 0 && early == errc::peer_failed));  // the death may overtake its end
  if (comm.rank() > 0 && dies == 0) return comm.close();
  int word = 0;
  if (comm.rank() == 0 && dies != 0) comm.send(word, comm.size() - 1);
  const std::error_code code = code_of([&] { comm.receive_some(word, any_rank); });
  if (!code) static_cast<void>(std::raise(SIGKILL));
  EXPECT(code == errc::peer_failed && comm.failure().has_value() == (dies != 0));
}

}  // namespace

int main(int argc, char** argv) {
  return run_scenario(argc, argv,
                      {{"in-order", in_order},
                       {"threads", threads},
                       {"many", many},
                       {"two-jobs", two_jobs},
                       {"desertion", desertion}});
}
