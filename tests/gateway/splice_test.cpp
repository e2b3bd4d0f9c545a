#include <coppice/detail/gateway/splice.hpp>

#include <doctest/doctest.h>

#include <sys/socket.h>

#include <array>
#include <memory>
#include <numeric>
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
  std::vector<std::byte> scratch(throttle::meter{}.portion);
  const splice chain({side_facing(writer, with, taken), side_facing(reader, with, taken)}, nullptr,
                     scratch, nullptr);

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
  CHECK(*taken <= 4 * scratch.size());

  std::vector<std::uint32_t> got(sent.size());
  for (auto room = std::as_writable_bytes(std::span(got)); !room.empty(); write_all_that_goes()) {
    const ssize_t size = ::read(reader.get(), room.data(), room.size());
    REQUIRE(size > 0);
    room = room.subspan(size);
  }
  CHECK((got == sent));
}

}  // namespace
}  // namespace coppice::detail::gateways
