// How much of an allreduce hides behind computing, with and without the progress thread.
//
// sudo bench/testbed/testbed.py bench/overlap/network.toml -- overlap [SIZE [N [RANKS]]]
//
// The computing is a fixed amount of arithmetic, a little longer than the allreduce, so processor
// time that the library takes from it counts as not hidden. Each time is the median of N turns, and
// a turn's time is its slowest rank's. Only the first RANKS ranks compute, which can leave a core
// to the emulator: its time would otherwise count as not hidden too.
#include <coppice/connect.hpp>
#include <coppice/detail/base/quantities.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <stdexcept>
#include <vector>

namespace {

void compute(std::uint64_t steps) {
  volatile std::uint64_t result = 1;
  std::uint64_t state = result;
  for (std::uint64_t step = 0; step < steps; ++step) state = state * state + step;
  result = state;
}

class experiment {
 public:
  experiment(coppice::communicator& comm, std::uint64_t bytes, int turns, int computing)
      : comm_(comm),
        in_(bytes / sizeof(float), comm.rank() + 1),
        out_(in_.size()),
        turns_(turns),
        computes_(comm.rank() < computing) {}

  void report(bool with_thread) {
    comm_.use_progress_thread(with_thread);
    const auto communicate = [&] { comm_.allreduce(in_, out_, std::plus{}); };
    communicate();  // plans, connects and opens TCP's window
    const double alone = median_seconds(communicate);

    constexpr std::uint64_t sample = 20'000'000;
    const double sample_time = median_seconds([&] { compute(computes_ ? sample : 0); });
    const auto steps =
        static_cast<std::uint64_t>(computes_ ? 1.1 * sample * alone / sample_time : 0);
    const double computing = median_seconds([&] { compute(steps); });

    const double both = median_seconds([&] {
      coppice::request sum = comm_.iallreduce(in_, out_, std::plus{});
      compute(steps);
      sum.wait();
    });
    const int expected = comm_.size() * (comm_.size() + 1) / 2;
    if (std::ranges::count(out_, static_cast<float>(expected)) != std::ssize(out_)) {
      throw std::runtime_error("the sum is wrong");
    }
    if (comm_.rank() != 0) return;
    std::printf("%-15s %12.1f %12.1f %9.1f %6.1f%%\n", with_thread ? "on" : "off", 1e3 * alone,
                1e3 * computing, 1e3 * both, 100 * (alone + computing - both) / alone);
  }

 private:
  template <class Work>
  double median_seconds(const Work& work) {
    using clock = std::chrono::steady_clock;
    std::vector<double> times(turns_);
    for (double& time : times) {
      std::ranges::fill(out_, 0);
      comm_.barrier();
      const clock::time_point start = clock::now();
      work();
      time = std::chrono::duration<double>(clock::now() - start).count();
    }
    comm_.allreduce(times, coppice::maximum{});
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  coppice::communicator& comm_;
  std::vector<float> in_;
  std::vector<float> out_;
  int turns_;
  bool computes_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::uint64_t bytes = coppice::detail::parse_size(argc > 1 ? argv[1] : "4M");
  const int turns = argc > 2 ? std::stoi(argv[2]) : 7;
  const int computing = argc > 3 ? std::stoi(argv[3]) : std::numeric_limits<int>::max();
  if (argc > 4 || turns < 1 || computing < 1)
    throw std::invalid_argument("usage: overlap [SIZE [TURNS [RANKS]]]");
  coppice::communicator comm = coppice::connect();
  if (comm.rank() == 0) std::puts("progress thread allreduce/ms computing/ms   both/ms  hidden");
  experiment trial(comm, bytes, turns, computing);
  trial.report(false);
  trial.report(true);
  comm.close();
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
