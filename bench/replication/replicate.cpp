// Replicates an object in memory from rank 0, verifies it, and prints the seconds that each rank
// took. It needs the ranks to share a clock and their process ids, as they do on the testbed.
// Usage: replicate SIZE healthy|frozen|rerun, or replicate SIZE slow SECONDS
//
// The last rank is the odd one. Until the others are complete, it is `frozen` once it has a quarter
// of the object, or so `slow` that writing all would take SECONDS. In a `rerun`, it alone lacks it.
#include <coppice/connect.hpp>
#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/base/quantities.hpp>
#include <coppice/runtime/replication.hpp>

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

using clock_type = std::chrono::steady_clock;

std::uint64_t word_at(std::uint64_t index) { return coppice::detail::mix(0, index); }

/// Returns the seconds until this rank was complete.
double replicate(coppice::communicator& comm, std::vector<std::uint64_t>& words,
                 const std::string& mode, double slow_seconds) {
  const int odd = comm.size() - 1;
  const std::uint64_t size = words.size() * sizeof(std::uint64_t);
  coppice::replica copy = coppice::replica_in(words);
  if (comm.rank() == 0 || (mode == "rerun" && comm.rank() != odd)) {
    for (std::uint64_t at = 0; at < words.size(); ++at) words[at] = word_at(at);
    copy.held = {{0, size}};
  }
  coppice::chunk_manifest manifest = coppice::manifest_of(copy, size);
  comm.broadcast(manifest.digests, 0);
  pid_t odd_process = getpid();
  comm.broadcast(odd_process, odd);

  bool others_complete = false;
  std::uint64_t written = 0;
  if (comm.rank() == odd) {
    copy.write = [&, write = copy.write](std::uint64_t offset, auto from) {
      const std::uint64_t before = std::exchange(written, written + from.size());
      const std::chrono::duration<double> delay(slow_seconds * from.size() / size);
      if (mode == "frozen" && before <= size / 4 && written > size / 4) std::raise(SIGSTOP);
      if (!others_complete) std::this_thread::sleep_for(delay);
      write(offset, from);
    };
  }

  comm.barrier();
  clock_type::time_point start = clock_type::now() + std::chrono::seconds(1);  // for all to hear
  comm.broadcast(start, 0);
  std::this_thread::sleep_until(start);
  coppice::replication spread(comm, std::move(manifest), copy);
  clock_type::time_point end = clock_type::time_point::max();
  spread.wait_until([&] {
    if (spread.complete()) end = std::min(end, clock_type::now());
    others_complete = true;
    for (int rank = 0; rank < odd; ++rank)
      others_complete &= spread.progress(rank).state != coppice::replica_state::fetching;
    if (mode == "frozen" && others_complete && comm.rank() == 0) kill(odd_process, SIGCONT);
    return false;
  });
  return coppice::detail::seconds(std::min(end, clock_type::now()) - start);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string mode = argc > 2 ? argv[2] : "";
  const bool is_plain = mode == "healthy" || mode == "frozen" || mode == "rerun";
  const bool is_right = is_plain ? argc == 3 : argc == 4 && mode == "slow";
  if (!is_right) {
    std::fputs("usage: replicate SIZE healthy|frozen|rerun, or replicate SIZE slow SECONDS\n",
               stderr);
    return 2;
  }
  std::vector<std::uint64_t> words(coppice::detail::parse_size(argv[1]) / sizeof(std::uint64_t));
  coppice::communicator comm = coppice::connect();
  std::vector<double> times(comm.size());
  const double mine = replicate(comm, words, mode, is_plain ? 0 : std::stod(argv[3]));
  comm.gather(mine, times, 0);
  for (std::uint64_t at = 0; at < words.size(); ++at) {
    if (words[at] != word_at(at)) throw std::runtime_error("the copy is wrong");
  }
  if (comm.rank() != 0) return 0;
  for (const double each : times) std::printf("%.6f\n", each);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
