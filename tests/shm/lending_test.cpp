// Long pieces that a reader takes out of their writer's memory.
#include <coppice/detail/shm/transport.hpp>
#include <coppice/runtime/conformance.hpp>

#include <doctest/doctest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>
#include <thread>

#include "../transports/readable.hpp"

namespace lending_test {

using namespace coppice;
using namespace detail::shm;
using namespace std::chrono_literals;
namespace conformance = detail::conformance;

constexpr std::size_t long_piece = 4U << 20U;

std::uint64_t address_of(const void* place) { return reinterpret_cast<std::uintptr_t>(place); }

/// Reads a word of a process, which is to have this one's `mark`.
bool can_read(peer_memory& from, const std::uint64_t& mark) {
  std::array<std::byte, 8> bytes{};
  return from.read(bytes, address_of(&mark), {address_of(&mark), mark});
}

bool can_read(pid_t process, const std::uint64_t& mark) {
  seccomp_check filter;
  peer_memory memory(process, filter);
  return can_read(memory, mark);
}

const bool is_forbidden = !can_read(::getpid(), 7);

std::unique_ptr<transport> make_crowded(int /*size*/) {
  auto made = std::make_unique<shm_transport>();
  made->share_processors();
  return made;
}

/// Rank 0 has begun a long write to rank 1, which has taken some of it.
struct begun_loan {
  const conformance::subject tested{make_crowded, support::is_readable, 30s};
  conformance::job ranks{tested, 2};
  conformance::rank::pipe& in = ranks[1].to(0);

  begun_loan() {
    for (const int rank : {0, 1}) ranks.start(rank);
    ranks.connect(0, 1);
    in.room_size = long_piece / 16;  // or one poll would take it all
    ranks.write(0, 1, {40, long_piece, 40});
    ranks.run({1}, [&] { return in.arrived > 40; }, {"nothing was taken"});
    REQUIRE(in.arrived < long_piece);
  }
};

TEST_CASE("shared memory conforms while it lends") {
  CHECK_NOTHROW(check_transport(make_crowded, support::is_readable, {.largest = 3U << 20U}));
}

TEST_CASE_FIXTURE(begun_loan,
                  "a lent piece arrives without its writer" * doctest::skip(is_forbidden)) {
  ranks.run({1}, [&] { return in.arrived == 40 + long_piece; }, {"the piece did not arrive"});
  ranks.drain(0, 1);
  CHECK(in.arrived == 80 + long_piece);
}

TEST_CASE_FIXTURE(begun_loan, "a writer gets a lent piece back at once, and its copy goes on" *
                                  doctest::skip(is_forbidden)) {
  ranks[0].withdraw(1);
  CHECK(ranks[0].gets_back(1));
  ranks.settle({1});
  ranks.drain(0, 1);
  CHECK(in.arrived == 80 + long_piece);
}

TEST_CASE_FIXTURE(begun_loan, "the rest of a lent piece takes the ring if it has no room" *
                                  doctest::skip(is_forbidden)) {
  in.room_size = 0;
  ranks.drain(0, 1);
  CHECK(in.arrived == 80 + long_piece);
}

TEST_CASE_FIXTURE(begun_loan, "nothing more is taken from a writer that has closed" *
                                  doctest::skip(is_forbidden)) {
  ranks.close(0);
  ranks[1].tested().arm();
  ranks.run({1}, [&] { return in.lost; }, {"the peer was not missed"});
  CHECK(in.arrived < long_piece);
}

TEST_CASE("a write that fits in the ring finishes though its reader takes nothing") {
  int made = 0;
  const conformance::subject tested{[&](int size) {
                                      return ++made == 2 ? make_crowded(size)
                                                         : std::make_unique<shm_transport>();
                                    },
                                    support::is_readable, 30s};
  conformance::job ranks(tested, 2);
  for (const int rank : {0, 1}) ranks.start(rank);
  ranks.connect(0, 1);
  for (const bool sleeps : {false, true}) {
    ranks.sleeps = sleeps;
    ranks.write(0, 1, {200'000});
    // A rank that computes polls seldom.
    for (int turn = 0; turn < 10 && ranks.is_writing(0, 1); ++turn) {
      std::this_thread::sleep_for(2ms);
      ranks.step(0);
    }
    CHECK_FALSE(ranks.is_writing(0, 1));
    ranks.drain(0, 1);
  }
}

TEST_CASE("a long write that is early stays in the pipe, whose reader may nap") {
  const conformance::subject tested{make_crowded, support::is_readable, 30s};
  conformance::job ranks(tested, 2);
  for (const int rank : {0, 1}) ranks.start(rank);
  ranks.connect(0, 1);
  ranks.settle({0, 1});
  conformance::rank::pipe& in = ranks[1].to(0);
  in.is_early = true;
  ranks.write(0, 1, {40, 100'000});
  for (int round = 0; round < 2; ++round) {
    CHECK_FALSE(ranks[1].poll());
    std::this_thread::sleep_for(2ms);
    CHECK(ranks[1].tested().arm());
    CHECK(ranks[1].tested().longest_sleep() <= 1ms);
  }
  CHECK(in.arrived == 0);
  in.is_early = false;
  CHECK_FALSE(ranks[1].tested().arm());
  ranks.drain(0, 1);
  CHECK(in.arrived == 100'040);
}

struct listener final : transport_events {
  std::vector<std::byte> buffer = std::vector<std::byte>(long_piece);
  std::function<void()> before_reading;
  std::size_t arrived = 0;

  std::span<std::byte> room(int /*peer*/) override { return before_reading(), std::span(buffer); }
  void filled(int /*peer*/, std::size_t bytes) override { arrived += bytes; }
  void writable(int /*peer*/) override {}
  void received(int /*peer*/, std::span<const std::byte> /*bytes*/) override {}
  void lost(int /*peer*/, std::string_view /*how*/) override {}
  void broken(std::string_view /*cause*/) override {}
};

TEST_CASE("bytes that are read while their loan is called in neither count nor stay") {
  segment shared;
  REQUIRE(shared.map(segment::create(segment::least_bulk)));
  ring_writer out(shared.memory());
  ring_reader in(shared.memory());
  lender writer(out.loans(), true);
  const std::vector<std::byte> data(long_piece, std::byte{1});
  const std::array pieces{std::span(data)};
  writer.begin(pieces);
  writer.go_on(out);
  out.put();
  listener events;
  events.before_reading = [&] { writer.call_in(); };
  seccomp_check filter;
  CHECK(borrower(in.loans(), {::getpid(), filter}, false)
            .take(in.front().bytes, 0, events)
            .ends_loan);
  CHECK(events.arrived == 0);
  CHECK(std::ranges::count(events.buffer, std::byte{1}) == 0);
}

TEST_CASE("a process without the peer's landmark is never read again") {
  std::uint64_t mark = 7;
  seccomp_check filter;
  peer_memory memory(::getpid(), filter);
  std::array<std::byte, 8> bytes{};
  CHECK_FALSE(memory.read(bytes, address_of(&mark), {address_of(&mark), mark + 1}));
  CHECK_FALSE(can_read(memory, mark));
}

TEST_CASE("memory that cannot be read spoils only its own loan" * doctest::skip(is_forbidden)) {
  const std::uint64_t mark = 7;
  seccomp_check filter;
  peer_memory memory(::getpid(), filter);
  std::array<std::byte, 8> bytes{};
  CHECK_FALSE(memory.read(bytes, 0, {address_of(&mark), mark}));
  CHECK(can_read(memory, mark));
}

TEST_CASE("a forked child does not pass for its parent" * doctest::skip(is_forbidden)) {
  segment shared;
  REQUIRE(shared.map(segment::create(segment::least_bulk)));
  loan_desk& desk = ring_writer(shared.memory()).loans();
  const lender writer(desk, true);
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) std::_Exit(::pause());
  CHECK(can_read(::getpid(), desk.mark));
  CHECK_FALSE(can_read(child, desk.mark));
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
}

TEST_CASE("a process stops reading once it has a seccomp filter that would kill it") {
  std::array<sock_filter, 4> rules{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter{rules.size(), rules.data()};
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    begun_loan loan;
    const bool is_set = ::prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0 &&
                        ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
    loan.ranks.drain(0, 1);
    std::_Exit(is_set && can_read(::getpid(), 7) ? 1 : 0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("trials keep to the quicker way of copying, and follow when that changes") {
  copy_trials trials;
  const auto lent_of_thousand = [&](duration by_ring, duration by_loan) {
    int lent = 0;
    for (int piece = -1000; piece < 1000; ++piece) {
      const bool lends = trials.wants_other();
      const duration stall = piece % 5 == 0 ? 10ms : 0ms;
      trials.note(lends, 500'000, (lends ? by_loan : by_ring) + stall);
      lent += piece >= 0 && lends ? 1 : 0;
    }
    return lent;
  };
  CHECK(lent_of_thousand(25us, 50us) < 30);
  CHECK(lent_of_thousand(80us, 50us) > 970);
  CHECK(lent_of_thousand(25us, 50us) < 30);
  trials = copy_trials(2);
  CHECK(lent_of_thousand(80us, 50us) < 30);
  CHECK(lent_of_thousand(120us, 50us) > 970);
}

}  // namespace lending_test
