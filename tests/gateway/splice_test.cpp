#include <coppice/detail/gateway/splice.hpp>

#include <doctest/doctest.h>

#include <sys/socket.h>

#include <array>
#include <latch>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace coppice::detail::gateways {
namespace {

/// One side of a splice, and its far end. Unlike TCP's, a Unix socket's buffer keeps its size.
splice::side side_facing(owned_descriptor& far, const io::context& with, byte_count count) {
  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  for (const int end : ends) io::set_option(end, SOL_SOCKET, SO_SNDBUF, 32768);
  far = owned_descriptor(ends[1]);
  return {std::make_unique<io::connection>(with, owned_descriptor(ends[0])),
          0,
          std::make_shared<throttle::meter>(),
          {std::move(count)}};
}

TEST_CASE("a splice takes no more from a writer while its reader does not read") {
  io::event_loop loop;
  const io::context with(loop);
  const auto taken = std::make_shared<std::uint64_t>();
  owned_descriptor writer;
  owned_descriptor reader;
  io::worker_pool workers(loop, 2);
  const splice chain({side_facing(writer, with, taken), side_facing(reader, with, taken)}, nullptr,
                     workers, nullptr);

  std::vector<std::uint32_t> sent(1U << 20U);
  std::iota(sent.begin(), sent.end(), 0);
  const_bytes unsent = std::as_bytes(std::span(sent));
  const auto write_all_that_goes = [&] {
    for (bool moved = true; moved;) {
      const ssize_t size = unsent.empty() ? 0 : ::write(writer.get(), unsent.data(), unsent.size());
      unsent = unsent.subspan(std::max<ssize_t>(size, 0));
      moved = loop.poll() || size > 0;
    }
  };
  write_all_that_goes();
  CHECK(*taken > 0);
  CHECK(*taken <= 4 * throttle::largest_portion);

  std::vector<std::uint32_t> got(sent.size());
  for (auto room = std::as_writable_bytes(std::span(got)); !room.empty(); write_all_that_goes()) {
    const ssize_t size = ::read(reader.get(), room.data(), room.size());
    REQUIRE(size > 0);
    room = room.subspan(size);
  }
  CHECK((got == sent));
}

struct meeting_task final : io::worker_pool::task {
  explicit meeting_task(std::latch& where) : all(where) {}

  void work(std::vector<std::byte>& /*scratch*/) override {
    all.arrive_and_wait();
    if (fails) throw std::runtime_error("no memory");
  }

  void finish() override { ++finished; }

  std::latch& all;
  bool fails = false;
  int finished = 0;
};

TEST_CASE("the heavy tasks of one turn run at the same time, and each only once") {
  io::event_loop loop;
  io::worker_pool workers(loop, 3);
  std::latch all(3);
  std::vector<meeting_task> tasks(4, meeting_task(all));
  for (meeting_task& one : tasks) workers.run(one, true);
  workers.run(tasks[0], true);
  workers.forget(tasks[1]);
  tasks[2].fails = true;
  CHECK_THROWS_AS(while (loop.poll()){}, std::runtime_error);
  for (const int at : {0, 2, 3}) CHECK(tasks[at].finished == 1);
  CHECK(tasks[1].finished == 0);
}

}  // namespace
}  // namespace coppice::detail::gateways
