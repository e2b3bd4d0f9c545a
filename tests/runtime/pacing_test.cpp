// Time is simulated here, and the pipes have no rate, so only paces and delays take any.
#include <coppice/detail/engine/pace_clock.hpp>
#include <coppice/formats/network_file.hpp>

#include <doctest/doctest.h>

#include "checked_job.hpp"

TEST_CASE("a repeated call is as quick as the first, though a connection carries only a sliver") {
  using namespace support;
  const network das(read_network(COPPICE_SOURCE_DIR "/bench/networks/das4.toml"));
  const auto time_of = [&](int calls) {
    dice roll(1);
    checked_job job(das, roll);
    job.longest_delay = std::chrono::microseconds(100);
    for (int i = 0; i < calls; ++i) {
      job.everywhere({collective::gather, 32768 / sizeof(affine), sizeof(affine)});
      job.everywhere({collective::barrier});
    }
    REQUIRE(job.run());
    job.check_no_failure();
    return job.ended_after(0).count();
  };
  CHECK(time_of(5) < 5 * time_of(1) * 11 / 10);
}

TEST_CASE("what one call's frame costs the next on a paced connection") {
  using namespace coppice;
  using std::chrono::milliseconds;
  constexpr rate slow{8'000};  // a byte each millisecond
  constexpr rate fast{80'000};
  constexpr auto start = detail::instant{} + milliseconds(1000);
  detail::pace_clock clock;

  SUBCASE("the faster of their paces counts") {
    clock.sent({.bytes = 960, .pace = slow}, start);
    CHECK(clock.next_for(slow) == start + milliseconds(1000));
    CHECK(clock.next_for(fast) == start + milliseconds(100));
    CHECK(clock.next_for({}) < start);
    clock.sent({.bytes = 960, .pace = fast}, start);
    CHECK(clock.next_for(slow) == start + milliseconds(100));
  }
  SUBCASE("a stream's last header is free, and an idle connection owes nothing") {
    clock.sent({.bytes = 8, .pace = slow, .ends_stream = true}, start);
    CHECK(clock.next_for(slow) == start + milliseconds(8));
    clock.rest();
    CHECK(clock.next_for(slow) < start);
  }
  SUBCASE("a limit forgives neither") {
    clock.sent({.bytes = 8, .pace = slow, .binding = true, .ends_stream = true}, start);
    clock.rest();
    CHECK(clock.next_for(slow) == start + milliseconds(48));
  }
}
