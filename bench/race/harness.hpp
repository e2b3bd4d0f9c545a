// Times one library's collective from an agreed start to the last rank's finish, and checks its
// data. Ranks meet in a mapped file, so the timing does not depend on the library under test.
//
// Arguments: COLLECTIVE REPETITIONS SIZE... A size is the whole vector, rounded down to blocks of
// whole words, two at least. Rank 0 prints a row of CSV for each size. RACE_PAUSE, such as "1 s",
// stands for the work that a program does before each call. With RACE_LOOP instead, such as
// "10 ms", the ranks share a host, and a repetition is a tight loop of calls that lasts so long.
#pragma once

#include <coppice/detail/base/quantities.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "../testbed/counters.hpp"

namespace race {

using word = std::uint32_t;
using words = std::vector<word>;
using clock = std::chrono::steady_clock;  // common to all emulated hosts
using namespace std::chrono_literals;

/// A library under test. The root is rank 0, and the reduction is a sum.
struct library {
  virtual ~library() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual bool sums_floats() const { return false; }  // which the words then hold
  virtual void progress() {}
  virtual void barrier() = 0;
  virtual void broadcast(words& data) = 0;
  virtual void scatter(words& in, words& out) = 0;
  virtual void gather(words& in, words& out) = 0;
  virtual void allgather(words& in, words& out) = 0;
  virtual void alltoall(words& in, words& out) = 0;
  virtual void reduce(words& in, words& out) = 0;
  virtual void allreduce(words& in, words& out) = 0;
  virtual void iallreduce(words& /*in*/, words& /*out*/) {
    throw std::runtime_error("it has no requests");
  }
  virtual void send(words& data, int to) = 0;
  virtual void receive(words& data, int from) = 0;
};

inline std::string variable(const char* name) {
  if (const char* value = std::getenv(name)) return value;
  throw std::runtime_error(std::string(name) + " is not set: race.py runs this program");
}

class meeting {
 public:
  explicit meeting(library& tested) : tested_(tested) {
    if (tested.size() > most_ranks) throw std::runtime_error("a race has at most 1024 ranks");
  }

  /// Waits for all ranks, and returns the largest value that any of them brought.
  std::int64_t largest(std::int64_t value) {
    auto& values = shared_.values[round_++ % 2];
    values[tested_.rank()] = value;
    ++shared_.arrivals;
    while (shared_.arrivals < round_ * tested_.size()) {
      tested_.progress();
      std::this_thread::sleep_for(10ms);
    }
    return *std::max_element(values.begin(), values.begin() + tested_.size());
  }

  clock::time_point last_arrival() {
    return clock::time_point(clock::duration(largest(clock::now().time_since_epoch().count())));
  }

 private:
  static constexpr int most_ranks = 1024;

  struct shared {
    std::atomic<std::int64_t> arrivals;
    std::array<std::array<std::int64_t, most_ranks>, 2> values;
  };

  library& tested_;
  shared& shared_ = testbed::map_file<shared>(variable("RACE_FOLDER") + "/meeting");
  std::int64_t round_ = 0;
};

struct collective {
  std::string_view name;
  void (*call)(library&, words& in, words& out);
  bool splits_input = false;
  bool joins_output = false;
  bool sums = false;
  bool only_to_root = false;
};

/// A round trip between two ranks.
inline void ping_pong(library& tested, words& in, words& out) {
  if (tested.rank() == 0) tested.send(in, 1);
  tested.receive(out, 1 - tested.rank());
  if (tested.rank() == 1) tested.send(out, 0);
}

inline const collective& collective_named(std::string_view name) {
  using lib = library;
  static constexpr std::array all{
      collective{.name = "barrier", .call = [](lib& l, words&, words&) { l.barrier(); }},
      collective{.name = "broadcast", .call = [](lib& l, words&, words& out) { l.broadcast(out); }},
      collective{.name = "scatter",
                 .call = [](lib& l, words& in, words& out) { l.scatter(in, out); },
                 .splits_input = true},
      collective{.name = "gather",
                 .call = [](lib& l, words& in, words& out) { l.gather(in, out); },
                 .joins_output = true,
                 .only_to_root = true},
      collective{.name = "allgather",
                 .call = [](lib& l, words& in, words& out) { l.allgather(in, out); },
                 .joins_output = true},
      collective{.name = "alltoall",
                 .call = [](lib& l, words& in, words& out) { l.alltoall(in, out); },
                 .splits_input = true,
                 .joins_output = true},
      collective{.name = "reduce",
                 .call = [](lib& l, words& in, words& out) { l.reduce(in, out); },
                 .sums = true,
                 .only_to_root = true},
      collective{.name = "allreduce",
                 .call = [](lib& l, words& in, words& out) { l.allreduce(in, out); },
                 .sums = true},
      collective{.name = "iallreduce",
                 .call = [](lib& l, words& in, words& out) { l.iallreduce(in, out); },
                 .sums = true},
      collective{.name = "ping-pong", .call = ping_pong},
  };
  for (const collective& candidate : all) {
    if (candidate.name == name) return candidate;
  }
  throw std::runtime_error("there is no collective " + std::string(name));
}

/// One collective at one size, with data that differ by rank, position and repetition.
class trial {
 public:
  trial(library& tested, const collective& kind, std::size_t bytes)
      : tested_(tested),
        kind_(kind),
        floats_(kind.sums && tested.sums_floats()),
        weight_(kind.sums ? tested.size() * (tested.size() + 1) / 2 : 1) {
    if (kind.name == "barrier") return;
    const std::size_t blocks = kind.splits_input || kind.joins_output ? tested.size() : 1;
    block_ = std::max<std::size_t>(2, bytes / sizeof(word) / blocks);
    in_.resize(block_ * (kind.splits_input ? blocks : 1));
    out_.resize(block_ * (kind.joins_output ? blocks : 1));
  }

  library& tested() const { return tested_; }
  std::size_t bytes() const { return std::max(in_.size(), out_.size()) * sizeof(word); }

  void fill() {
    ++salt_;
    const int rank = tested_.rank();
    for (std::size_t i = 0; i < in_.size(); ++i) in_[i] = value(rank + 1, i);
    std::ranges::fill(out_, 0);
    if (kind_.name == "broadcast" && rank == 0) out_ = in_;
  }

  void run() { kind_.call(tested_, in_, out_); }

  bool correct() const {
    if (kind_.only_to_root && tested_.rank() != 0) return true;
    const std::size_t offset = kind_.splits_input ? tested_.rank() * block_ : 0;
    for (std::size_t from = 0; from * block_ < out_.size(); ++from) {
      for (std::size_t i = 0; i < block_; ++i) {
        if (out_[from * block_ + i] != value(weight_ * (from + 1), offset + i)) return false;
      }
    }
    return true;
  }

 private:
  word value(word factor, word i) const {
    const word mixed = (i + salt_) * 2654435761U + 1;
    if (!floats_) return factor * mixed;
    // Whole numbers whose sum is under 2^24 add up exactly, in any order.
    return std::bit_cast<word>(static_cast<float>(factor * (mixed % ((1U << 24) / weight_))));
  }

  library& tested_;
  const collective& kind_;
  bool floats_;
  word weight_;  // of a result: the sum of the ranks' factors
  std::size_t block_ = 0;
  word salt_ = 0;
  words in_;
  words out_;
};

struct timing {
  double first_seconds = 0;
  std::vector<double> seconds;
  std::uint64_t bytes_between_sites = 0;
  bool correct = true;
};

/// The first call, then the repetitions, or as many as fit the budget (one at least).
inline timing measure(trial& subject, meeting& all, std::size_t repetitions) {
  constexpr auto budget = 12s;
  constexpr auto notice = 40ms;  // for every rank to learn when to start
  static const auto& counters = testbed::map_file<testbed::counters>(variable("RACE_COUNTERS"));
  const clock::duration pause = coppice::detail::parse_duration(variable("RACE_PAUSE"));
  timing result;
  clock::duration spent{0};
  for (std::size_t round = 0; round <= repetitions && (round <= 1 || spent < budget); ++round) {
    subject.fill();
    const clock::time_point start = all.last_arrival() + pause + notice;
    std::this_thread::sleep_until(start - notice);
    const std::uint64_t bytes_before = counters.bytes_between_sites;
    std::this_thread::sleep_until(start);
    subject.run();
    const clock::duration taken = all.last_arrival() - start;
    result.bytes_between_sites = counters.bytes_between_sites - bytes_before;
    result.correct = subject.correct() && result.correct;
    spent += taken;
    (round == 0 ? result.first_seconds : result.seconds.emplace_back()) =
        std::chrono::duration<double>(taken).count();
  }
  return result;
}

/// The slowest rank's time for each call of a loop. The loops that are too short warm it up.
inline timing measure_in_loops(trial& subject, meeting& all, std::size_t repetitions) {
  const clock::duration least = coppice::detail::parse_duration(variable("RACE_LOOP"));
  timing result;
  for (std::int64_t calls = 1; result.seconds.size() < repetitions;) {
    subject.fill();
    subject.tested().barrier();
    const clock::time_point start = clock::now();
    for (std::int64_t call = 0; call < calls; ++call) subject.run();
    const clock::duration taken(all.largest((clock::now() - start).count()));
    result.correct = subject.correct() && result.correct;
    const double each = std::chrono::duration<double>(taken).count() / static_cast<double>(calls);
    if (result.first_seconds == 0) {
      result.first_seconds = each;
    } else if (taken >= least) {
      result.seconds.push_back(each);
    } else {
      calls *= std::clamp<std::int64_t>(2 * least / taken, 2, 1000);
    }
  }
  return result;
}

/// A launcher that placed the ranks otherwise would silently change the race.
inline void check_placement(const library& tested) {
  std::istringstream listed(variable("RACE_HOSTS"));
  std::vector<std::string> hosts;
  for (std::string host; listed >> host;) hosts.push_back(host);
  std::array<char, HOST_NAME_MAX + 1> here{};
  gethostname(here.data(), here.size());
  if (std::ssize(hosts) != tested.size() || hosts[tested.rank()] != here.data()) {
    throw std::runtime_error("the ranks are not where the network file has them");
  }
}

inline void run(library& tested, const std::vector<std::string>& arguments) {
  if (arguments.size() < 3) throw std::runtime_error("usage: COLLECTIVE REPETITIONS SIZE...");
  const bool loops = std::getenv("RACE_LOOP") != nullptr;
  if (!loops) check_placement(tested);
  meeting all(tested);
  const collective& kind = collective_named(arguments[0]);
  for (std::size_t i = 2; i < arguments.size(); ++i) {
    trial subject(tested, kind, coppice::detail::parse_size(arguments[i]));
    timing result =
        (loops ? measure_in_loops : measure)(subject, all, std::max(1, std::stoi(arguments[1])));
    result.correct = all.largest(result.correct ? 0 : 1) == 0;
    if (tested.rank() != 0) continue;
    std::ranges::sort(result.seconds);
    const std::vector<double>& times = result.seconds;
    std::printf("result,%zu,%zu,%.6g,%.6g,%.6g,%.6g,%ju,%d\n", subject.bytes(), times.size(),
                (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2, times.front(),
                times.back(), result.first_seconds, std::uintmax_t{result.bytes_between_sites},
                result.correct ? 1 : 0);
    std::fflush(stdout);
  }
}

template <class Library>
int main_for(int argc, char** argv) noexcept try {
  Library tested;
  run(tested, {argv + 1, argv + argc});
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s: %s\n", argv[0], failure.what());
  return 1;
}

}  // namespace race
