// The calls of <coppice/survey.hpp>, for test_survey.py: surveyor SCENARIO
#include <coppice/connect.hpp>
#include <coppice/survey.hpp>

#include <cstdio>
#include <map>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using coppice::communicator;

/// One write, since ranks may share their output.
void say(const communicator& comm, const std::string& text) {
  std::printf("%d %s\n", comm.rank(), text.c_str());
  std::fflush(stdout);
}

std::string first_rate(const communicator& comm) {
  return std::to_string(network_of(comm).bandwidth(0, 1).bits_per_second);
}

void checked_broadcast(communicator& comm, int salt, std::size_t count = 1 << 16) {
  std::vector<int> wanted(count);
  std::iota(wanted.begin(), wanted.end(), salt);
  std::vector<int> data = comm.rank() == 0 ? wanted : std::vector<int>(wanted.size());
  comm.broadcast(data, 0);
  if (data != wanted) throw std::runtime_error("wrong data");
}

void show_places(communicator& comm) {
  std::string all;
  for (int rank = 0; rank < comm.size(); ++rank) all += network_of(comm).place_of(rank) + " ";
  checked_broadcast(comm, 1);
  say(comm, all);
}

void show_rate(communicator& comm) {
  checked_broadcast(comm, 1);
  say(comm, first_rate(comm));
}

void hand_in(communicator& comm) {
  const auto pair_at = [](std::uint64_t speed) {
    return coppice::network_description{.places = {{.name = "a", .ranks = {0}}, {.name = "b"}},
                                        .links = {{.from = "a", .to = "b", .bandwidth = {speed}}},
                                        .default_place = "b"};
  };
  checked_broadcast(comm, 1);
  use_network(comm, pair_at(7'000'000'000));
  checked_broadcast(comm, 2);
  try {
    use_network(comm, pair_at(comm.rank() == 2 ? 5 : 6));
  } catch (const coppice::error& refusal) {
    say(comm, refusal.what());
  }
  show_rate(comm);
}

/// Until the first link is thought to have lost half its rate.
void learn(communicator& comm) {
  constexpr int most_calls = 12;
  const std::uint64_t half = network_of(comm).bandwidth(0, 1).bits_per_second / 2;
  int calls = 0;
  while (calls < most_calls && network_of(comm).bandwidth(0, 1).bits_per_second > half) {
    checked_broadcast(comm, ++calls, 1 << 18);
    comm.barrier();
  }
  checked_broadcast(comm, 0);
  say(comm, std::to_string(calls) + " " + first_rate(comm));
}

void ask_to_learn(communicator& comm) {
  adapt(comm);
  learn(comm);
}

/// Every kind of call, and each change that an application can make, while the job adapts.
void mix_calls(communicator& comm) {
  std::vector<int> mine(1 << 15, comm.rank());
  std::vector<int> all(mine.size() * comm.size());
  for (int round = 0; round < 12; ++round) {
    if (round % 4 != 3) checked_broadcast(comm, round);
    comm.allgather(mine, all);
    comm.allreduce(all, std::plus{}, {.key = static_cast<std::uint32_t>(round % 2)});
    if (all.back() != (comm.size() - 1) * comm.size()) throw std::runtime_error("wrong sum");
    if (comm.rank() == 0) comm.send(all, 1);
    if (comm.rank() == 1) comm.receive(all, 0);
    comm.multicast(all, 1, std::vector{2});
    if (round == 3) use_network(comm, network_of(comm));
    if (round == 5) measure_network(comm, {.bytes = 1 << 20});
    if (round == 7 || round == 9) adapt(comm, round == 9);
  }
  say(comm, "done");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(communicator&)> scenarios{
      {"places", show_places}, {"rate", show_rate},     {"hand-in", hand_in},
      {"learn", learn},        {"adapt", ask_to_learn}, {"mix", mix_calls}};
  const auto run = scenarios.at(argc > 1 ? argv[1] : "places");
  communicator comm = coppice::connect();
  run(comm);
  comm.close();
} catch (const std::exception& failure) {
  std::printf("%s\n", failure.what());
  return 1;
}
