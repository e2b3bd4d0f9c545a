// Moves checked data, full of a marker, while a test does things to the job.
// Usage: steady MODE BYTES UNTIL, where UNTIL is a number of rounds, or a file that is to appear.
#include <coppice/connect.hpp>
#include <coppice/survey.hpp>

#include <fcntl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

#include "../programs/program.hpp"

namespace {

using coppice::communicator;

volatile std::sig_atomic_t interruptions = 0;

void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

std::string block(std::size_t size, int from, int to, int round) {
  std::string text = "TOP-SECRET-PAYLOAD " + std::to_string((round * 100 + from) * 100 + to);
  while (text.size() < size) text += text;
  text.resize(size);
  return text;
}

void exchange_with_all(communicator& comm, std::size_t size, int round) {
  std::string out;
  std::string expected;
  for (int other = 0; other < comm.size(); ++other) {
    out += block(size, comm.rank(), other, round);
    expected += block(size, other, comm.rank(), round);
  }
  std::string in(out.size(), ' ');
  comm.alltoall(out, in);
  expect(in == expected, "wrong data");
}

/// Each rank of the first half sends to one of the second, knowing nothing of the others' sends.
void send_across(communicator& comm, std::size_t size, int round) {
  const int half = comm.size() / 2;
  const int from = comm.rank() % half;
  const std::string expected = block(size, from, from + half, round);
  if (comm.rank() == from) return comm.send(expected, from + half);
  std::string in(size, ' ');
  comm.receive(in, from);
  expect(in == expected, "wrong data");
}

/// Leaves reads and writes unfinished in the pipes, and frees their memory.
void abandon_an_exchange(communicator& comm) {
  communicator group = comm.split(0, comm.rank());
  const std::string out(static_cast<std::size_t>(comm.size()) << 23U, 'x');
  std::string in(out.size(), ' ');
  coppice::request exchange = group.ialltoall(out, in);
  const std::size_t from_next = static_cast<std::size_t>((comm.rank() + 1) % comm.size()) << 23U;
  std::error_code ignored;
  while (!group.failure() && in[from_next + 100'000] == ' ') group.poll(ignored);
  exchange.cancel();
  exchange.wait(ignored);
}

/// Without SA_RESTART, so that system calls fail with EINTR.
void interrupt_often() {
  struct sigaction action{};
  action.sa_handler = [](int) { interruptions = 1 + interruptions; };
  sigaction(SIGALRM, &action, nullptr);
  const itimerval often{{0, 300}, {0, 300}};
  setitimer(ITIMER_REAL, &often, nullptr);
}

int count_descriptors() {
  int count = 0;
  for (int number = 0; number < 1024; ++number) count += fcntl(number, F_GETFD) >= 0 ? 1 : 0;
  return count;
}

/// The descriptors that this program has when it is started from here.
int inherited_descriptors() {
  const pid_t child = fork();
  if (child == 0) _exit(execl("/proc/self/exe", "steady", nullptr));
  int status = 0;
  waitpid(child, &status, 0);
  return WEXITSTATUS(status);
}

void give_each_rank_a_site(communicator& comm) {
  coppice::network_description apart;
  for (int rank = 0; rank < comm.size(); ++rank) {
    apart.places.push_back({.name = "site" + std::to_string(rank), .ranks = {rank}});
  }
  try {
    coppice::use_network(comm, apart);
  } catch (const coppice::error& refusal) {
    std::printf("refused: %s\n", refusal.what());
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const int descriptors = count_descriptors();
  if (argc != 4) return descriptors;
  const std::string_view mode = argv[1];
  const std::size_t size = std::strtoul(argv[2], nullptr, 10);
  const long rounds = std::strtol(argv[3], nullptr, 10);
  if (mode == "signals") interrupt_often();
  const auto log = [](coppice::log_level level, std::string_view line) {
    if (level == coppice::log_level::error) return;
    std::printf("log: %s\n", std::string(line).c_str());
    std::fflush(stdout);
  };
  communicator comm = coppice::connect({.log = log});
  say("ready", comm.rank());
  int round = 0;
  for (bool more = true; more; comm.broadcast(more, 0)) {
    (mode == "across" ? send_across : exchange_with_all)(comm, size, round);
    if (mode == "cancel") abandon_an_exchange(comm);
    if (mode == "spawn") expect(inherited_descriptors() == descriptors, "a descriptor leaked");
    if (mode == "divide" && round == 0) give_each_rank_a_site(comm);
    ++round;
    more = rounds > 0 ? round < rounds : access(argv[3], F_OK) != 0;
  }
  for (const coppice::link_reading& link : comm.links()) {
    std::printf("link %d to %d: %.1f Mbit/s, %.1f ms, detour %d\n", comm.rank(), link.peer,
                static_cast<double>(link.delivered.bits_per_second) / 1e6,
                static_cast<double>(link.round_trip.count()) / 1e6, link.detour);
  }
  if (mode == "pause") {
    say("paused", comm.rank());
    std::getchar();
  }
  comm.close();
  say("interruptions", interruptions);
  say("rounds", round);
} catch (const coppice::error& failure) {
  say(failure);
  return 3;
} catch (const std::exception& failure) {
  std::printf("exception: %s\n", failure.what());
  return 4;
}
