// Shared memory against the laws of a transport, and what is special to it.
#include <coppice/detail/shm/transport.hpp>
#include <coppice/runtime/conformance.hpp>

#include <doctest/doctest.h>

#include <filesystem>
#include <iterator>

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

}  // namespace transports_test
