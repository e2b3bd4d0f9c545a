// Shared memory against the laws of a transport, and what is special to it.
#include <coppice/detail/engine/waiting_policy.hpp>
#include <coppice/detail/shm/transport.hpp>
#include <coppice/runtime/conformance.hpp>

#include <doctest/doctest.h>

#include <filesystem>
#include <iterator>
#include <thread>

#include "../transports/readable.hpp"

namespace transports_test {

using namespace coppice;
using namespace std::chrono_literals;
namespace conformance = detail::conformance;

std::unique_ptr<transport> make_shm(int /*size*/) {
  return std::make_unique<detail::shm::shm_transport>();
}

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST_CASE("shared memory conforms, and closes its descriptors") {
  const std::ptrdiff_t before = open_descriptors();
  CHECK_NOTHROW(check_transport(make_shm, support::is_readable, {.largest = 1U << 20U}));
  CHECK(open_descriptors() == before);
}

TEST_CASE("shared memory delivers a closed peer's last bytes, and then reports it lost") {
  const conformance::subject tested{make_shm, support::is_readable, 30s};
  conformance::job ranks(tested, 2);
  for (const int rank : {0, 1}) ranks.start(rank);
  ranks.connect(0, 1);
  for (int i = 0; i < 40; ++i) ranks.write(0, 1, {100});
  ranks.close(0);
  ranks[1].tested().arm();
  ranks.run({1}, [&] { return ranks[1].to(0).lost; }, {"the peer was not missed"});
  CHECK(ranks[1].to(0).arrived == 4000);
}

TEST_CASE("shared memory refuses a caller that means an earlier owner of its socket's name") {
  const conformance::subject tested{make_shm, support::is_readable, 30s};
  conformance::job ranks(tested, 2);
  std::vector<std::string> stale{ranks[0].tested().address(), ranks[1].tested().address()};
  stale[1][0] ^= 1;
  ranks[0].tested().start(0, stale, ranks[0]);
  ranks[0].to(1).dead = true;
  ranks.start(1);
  ranks[0].tested().open(1);
  for (int turn = 0; turn < 100'000 && !ranks[0].to(1).lost; ++turn) {
    for (const int rank : {0, 1}) ranks[rank].poll();
  }
  CHECK(ranks[0].to(1).lost);
  CHECK_FALSE(ranks[1].to(0).open);
}

TEST_CASE("a sleeper on shared memory looks once more, and from then on is rung") {
  const conformance::subject tested{make_shm, support::is_readable, 30s};
  conformance::job ranks(tested, 2);
  for (const int rank : {0, 1}) ranks.start(rank);
  ranks.connect(0, 1);
  transport& sleeper = ranks[1].tested();
  for (int round = 0; round < 3; ++round) {
    ranks.settle({0, 1});
    REQUIRE(sleeper.arm());
    CHECK(sleeper.longest_sleep() < forever);
    std::this_thread::sleep_for(2ms);
    CHECK_FALSE(ranks[1].poll());
    REQUIRE(sleeper.arm());
    CHECK(sleeper.longest_sleep() == forever);
    CHECK_FALSE(support::is_readable(sleeper.descriptor()));
    ranks.write(0, 1, {8});
    CHECK(support::is_readable(sleeper.descriptor()));
    ranks.drain(0, 1);
  }
}

TEST_CASE("a rank spins for longer while it is in a long call, but never for a millisecond") {
  detail::waiting_policy idling(detail::waiting::spins, 2);
  detail::instant time;
  idling.add_load(64U << 20U);
  CHECK(idling.lingers(time, 500us));
  CHECK_FALSE(idling.lingers(time, 1ms));
  idling.remove_load(64U << 20U);
  CHECK(idling.lingers(time, 50us));
  CHECK_FALSE(idling.lingers(time, 500us));
}

TEST_CASE("a crowded rank bears a few long turns, and yields ever more seldom if they go on") {
  detail::waiting_policy idling(detail::waiting::takes_turns, 16);
  detail::instant time;
  const auto rest_after = [&](duration turn) {
    idling.note_turn(time, turn);
    const detail::instant ended = time += turn;
    while (!idling.yields_at(time)) time += 1ms;
    return time - ended;
  };
  CHECK(rest_after(20ms) == 0ms);
  CHECK(rest_after(20ms) == 0ms);
  CHECK(rest_after(20ms) == 80ms);
  CHECK(rest_after(20ms) == 180ms);
  for (int turn = 0; turn < 10; ++turn) rest_after(20ms);
  CHECK(rest_after(20ms) == 980ms);
  for (int turn = 0; turn < 50; ++turn) CHECK(rest_after(1ms) == 0ms);
  CHECK(rest_after(20ms) == 0ms);
  CHECK(rest_after(40ms) == 160ms);
}

TEST_CASE("light traffic keeps to the start of a ring, and leaves all of it free") {
  using namespace detail::shm;
  segment shared;
  REQUIRE(shared.map(segment::create(segment::most_bulk)));
  ring_writer out(shared.memory());
  ring_reader in(shared.memory());
  const std::vector<std::byte> data(segment::most_bulk, std::byte{1});
  for (int round = 0; round < 100; ++round) {
    const std::array pieces{std::span(data).first(20'000)};
    for (out.begin(pieces); out.unfinished() && out.has_room();) out.put();
    while (in.has_record()) in.pop(in.front());
  }
  const auto rest = shared.memory().subspan(sizeof(ring_head) + 65536);
  CHECK(std::ranges::count(rest, std::byte{1}) == 0);
  const std::array whole{std::span(data)};
  for (out.begin(whole); out.unfinished() && out.has_room();) out.put();
  CHECK_FALSE(out.unfinished());
}

TEST_CASE("each way of copying payload is right at every length and alignment") {
  using detail::copy_kernels;
  std::vector<std::byte> from(3000);
  for (std::size_t at = 0; at < from.size(); ++at) from[at] = static_cast<std::byte>(1 + at % 251);
  int wrong = 0;
  for (auto* const copy : {copy_kernels::baseline, copy_kernels::best(), detail::copy_payload,
                           detail::copy_past_cache}) {
    const bool takes_any = copy == detail::copy_payload || copy == detail::copy_past_cache;
    for (std::size_t size = takes_any ? 0 : 2040; size < 2300; ++size) {
      const std::size_t skip = size * 7 % 130;
      std::vector<std::byte> to(from.size());
      std::vector<std::byte> expected(from.size());
      copy(&to[skip], &from[size % 67], size);
      std::memcpy(&expected[skip], &from[size % 67], size);
      wrong += to == expected ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

}  // namespace transports_test
