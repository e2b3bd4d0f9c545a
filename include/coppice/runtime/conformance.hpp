// Tries a transport against the laws in transport.hpp. It needs no test framework.
#pragma once

#include <coppice/detail/conformance/job.hpp>

namespace coppice {
namespace detail::conformance {

/// Each power of two up to `largest`, and the sizes around it at which a header might not fit.
inline std::vector<std::size_t> awkward_sizes(std::size_t largest) {
  std::vector<std::size_t> sizes{1, 2, 3, 8, 31, 32, 33};
  for (std::size_t size = 64; size < largest; size *= 2) {
    if (size <= 65536) sizes.insert(sizes.end(), {size - 16, size - 15, size - 1, size});
    sizes.push_back(size + 1);
  }
  sizes.push_back(largest);
  return sizes;
}

/// Rank 0 opens to 1 before that has started, 2 opens to 0, and 1 and 2 open to each other.
inline void try_opening(job& ranks) {
  ranks.law = "one writable for each side";
  ranks.start(0);
  ranks.open(0, 1);
  ranks.settle({0});
  if (ranks[0].to(1).open) ranks.write(0, 1, {100});
  ranks.start(1);
  ranks.start(2);
  ranks.open(0, 1);
  ranks.open(1, 2);
  ranks.open(2, 1);
  ranks.open(2, 0);
  ranks.run(ranks.everyone,
            [&] { return ranks.is_open(0, 1) && ranks.is_open(0, 2) && ranks.is_open(1, 2); },
            {"a pipe never opened at both ends"});
  ranks.open(0, 2);
  ranks.drain(0, 1);
  ranks.settle(ranks.everyone);
  ranks.expect(!ranks[0].tested().describe().empty(), {"it does not describe itself"});
}

inline void try_sizes(job& ranks, std::size_t largest) {
  for (const std::size_t room : {largest, std::size_t{0}, std::size_t{1000}, largest / 3 + 1}) {
    ranks[0].to(1).room_size = ranks[1].to(0).room_size = room;
    int from = 0;
    for (const std::size_t size : awkward_sizes(largest)) {
      if (room != largest && size % 2 == 0) continue;
      ranks.write(from, 1 - from, {size});
      ranks.drain(from, 1 - from);
      from = 1 - from;
    }
    std::vector<std::size_t> pieces(transport::most_pieces, 32);
    for (std::size_t i = 1; i < pieces.size(); i += 2) pieces[i] = i * i;
    pieces[7] = pieces[8] = pieces.back() = largest / 4 + 1;
    ranks.write(0, 1, pieces);
    ranks.write(1, 0, pieces);
    ranks.drain(0, 1);
    ranks.drain(1, 0);
  }
}

/// Every rank writes to every other at once, short writes close behind long ones.
inline void try_crowd(job& ranks, std::size_t largest, int writes) {
  const std::vector<std::size_t> sizes = awkward_sizes(largest / 4 + 1);
  const std::size_t count = ranks.everyone.size();
  std::vector<int> left(count * count, writes);
  std::size_t draw = 0;
  const auto all_done = [&] {
    bool done = true;
    for (const int from : ranks.everyone) {
      for (const int to : ranks.everyone) {
        if (from == to) continue;
        int& due = left[from * count + to];
        for (; due > 0 && !ranks.is_writing(from, to); --due) {
          draw = draw * 31 % 1009 + 7;
          ranks[to].to(from).room_size = draw % 5 == 0 ? 0 : largest / (draw % 7 + 1);
          ranks.write(from, to, {32, due % 2 == 0 ? sizes[draw % sizes.size()] : 8});
        }
        done = done && !ranks.is_writing(from, to) && ranks.has_arrived(from, to);
      }
    }
    return done;
  };
  ranks.run(ranks.everyone, all_done, {"writes among all ranks never finished and arrived"});
}

/// Writes while the reader does not poll, until the pipe is full or clearly never will be.
inline void fill(job& ranks, int from, int to, std::size_t size, std::size_t most) {
  for (std::size_t total = 0; total < most && !ranks.is_writing(from, to); total += size + 1024) {
    ranks.write(from, to, {size});
    for (int turn = 0; turn < 50 && ranks.is_writing(from, to); ++turn) ranks.step(from);
  }
}

inline void try_silent_writer(job& ranks, std::size_t largest) {
  ranks.law = "a finished write arrives without another call";
  const auto arrives = [&](std::size_t size) {
    ranks.run({2}, [&] { return ranks.has_arrived(0, 2); },
              {"writes of ", size, " bytes had finished, but did not arrive"});
  };
  ranks[2].to(0).room_size = largest;
  for (const std::size_t size : {std::size_t{8}, std::size_t{3000}, largest / 32 + 1, largest}) {
    ranks.write(0, 2, {size});
    ranks.run({0, 2}, [&] { return !ranks.is_writing(0, 2); }, {"a write never finished"});
    fill(ranks, 0, 2, 8, 1);
    arrives(size);
    ranks.drain(0, 2);
    fill(ranks, 0, 2, size, 4 * largest);
    arrives(size);
    ranks.drain(0, 2);
  }
}

inline void try_full_pipe(job& ranks, std::size_t largest) {
  ranks.law = "a full pipe holds up no other";
  for (const std::size_t size : {std::size_t{3000}, largest}) {
    fill(ranks, 1, 2, size, 8 * largest);
    fill(ranks, 0, 1, size, 8 * largest);  // rank 1 now stops polling
    for (const std::size_t other : {std::size_t{8}, largest}) {
      ranks.write(0, 2, {other});
      ranks.drain(0, 2);
      ranks.write(2, 0, {other});
      ranks.drain(2, 0);
    }
    ranks.drain(0, 1);
    ranks.drain(1, 2);
  }
}

/// Each time, the buffers are withdrawn at a later point of an exchange.
inline void try_letting_go(job& ranks, std::size_t largest) {
  ranks.law = "what it lets go of is out of use";
  for (int turns = 0; turns < 5; ++turns) {
    ranks[0].to(1).room_size = ranks[1].to(0).room_size = largest;
    ranks.write(0, 1, {32, largest});
    ranks.write(1, 0, {32, largest});
    for (int turn = 0; turn < turns; ++turn) {
      for (const int number : {0, 1}) ranks.step(number);
    }
    ranks[0].withdraw(1);
    bool given = false;
    ranks.run({0, 1},
              [&] {
                given = ranks[0].gets_back(1);
                return given || !(ranks.is_writing(0, 1) || ranks.is_writing(1, 0));
              },
              {"a write never finished"});
    ranks.drain(0, 1);
    ranks.drain(1, 0);
    if (given) ranks[0].check_withdrawn_room(1);
    ranks.step(0);
  }
}

inline void try_sleeping(job& ranks, std::size_t largest) {
  ranks.law = "an armed rank is woken";
  ranks.sleeps = true;
  const auto both_sleep = [&] {
    ranks.run({0, 1}, [&] { return ranks.is_asleep(0) && ranks.is_asleep(1); },
              {"an idle rank can never sleep"});
  };
  for (const int number : ranks.everyone) ranks.start(number);
  both_sleep();
  ranks.connect(0, 1);
  for (const std::size_t size : {std::size_t{8}, std::size_t{20000}, largest}) {
    for (const std::size_t room : {std::size_t{0}, largest}) {
      both_sleep();
      ranks[1].to(0).room_size = room;
      fill(ranks, 0, 1, size, room);
      if (!ranks.is_writing(0, 1)) ranks.write(0, 1, {size});
      ranks.drain(0, 1);
    }
  }
  try_crowd(ranks, largest, 20);
}

/// Ranks 2 and up each close at a later point of an exchange with rank 0, which then goes on.
inline void try_closing(job& ranks, std::size_t largest) {
  ranks.law = "closing touches nothing and harms nobody";
  const int last = ranks.everyone.back();
  ranks.close(last);
  for (int number = 0; number < last; ++number) ranks.start(number, last);
  ranks.connect(0, 1);
  for (int leaver = 2; leaver < last; ++leaver) {
    ranks.connect(leaver, 0);
    ranks[0].to(leaver).room_size = ranks[leaver].to(0).room_size = largest;
    ranks.write(leaver, 0, {32, largest});
    ranks.write(0, leaver, {32, largest});
    for (int turn = 2; turn < leaver; ++turn) {
      for (const int number : {0, 0, leaver, leaver}) ranks.step(number);
    }
    ranks.close(leaver);
    ranks.settle({0, leaver});
    if (!ranks.is_writing(0, leaver) && !ranks[0].to(leaver).lost) ranks.write(0, leaver, {8});
    ranks.write(0, 1, {largest / 8 + 1});
    ranks.drain(0, 1);
    ranks.settle({0});
    ranks[leaver].check_rooms_are_untouched();
    ranks.close(leaver);
  }
}

}  // namespace detail::conformance

struct transport_check_options {
  std::size_t largest = std::size_t{4} << 20U;   ///< The longest piece that is written.
  duration patience = std::chrono::seconds(30);  ///< How long nothing may happen.
  bool deaths = true;  ///< Whether ranks close while their peers go on, which is law 7.
};

/// Throws `errc::invalid_argument`, naming the law, if the transport breaks one.
///
/// `make` gives one rank's transport for a job of `size` ranks. Up to seven live at once, in this
/// thread. `is_readable` says, without waiting, whether a descriptor is; the standard library
/// cannot.
inline void check_transport(std::function<std::unique_ptr<transport>(int size)> make,
                            std::function<bool(int descriptor)> is_readable,
                            const transport_check_options& options = {}) {
  using namespace detail::conformance;
  const std::size_t largest = std::max<std::size_t>(options.largest, 64);
  const subject tested{std::move(make), std::move(is_readable), options.patience};
  {
    job ranks(tested, 3);
    try_opening(ranks);
    ranks.law = "bytes arrive once and in order";
    try_sizes(ranks, largest);
    try_crowd(ranks, largest, 60);
    try_silent_writer(ranks, largest);
    try_full_pipe(ranks, largest);
    try_letting_go(ranks, largest);
  }
  {
    job ranks(tested, 2);
    try_sleeping(ranks, largest);
  }
  if (!options.deaths) return;
  job ranks(tested, 7);
  try_closing(ranks, largest);
}

}  // namespace coppice
