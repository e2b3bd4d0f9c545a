// What a caller says to a rank's listener. The first byte chooses the setting.
#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/io/connection.hpp>

#include "require.hpp"

namespace {

namespace io = coppice::detail::io;
using coppice::detail::owned_descriptor;

enum setting : std::uint8_t { no_key, stranger, with_the_key, as_early_data, settings };

constexpr std::size_t longest_body = 1000;

void check(setting how, const io::message& heard) {
  fuzz::require(how != stranger, "nobody is heard without the key");
  if (how == as_early_data) {
    fuzz::require(heard.why == io::purpose::notice, "early data is only a notice");
  } else {
    fuzz::require(heard.body.size() <= longest_body, "a body is small");
  }
  coppice::detail::bootstrap::join_request::from(heard.body);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static io::event_loop loop;
  static const io::context plain(loop);
  static const io::context keyed(loop, {"secret"});
  if (size < 2 || size > 16384) return 0;
  const auto how = static_cast<setting>(data[0] % settings);
  const std::string_view said(reinterpret_cast<const char*>(data) + 1, size - 1);

  std::array<int, 2> ends{};
  fuzz::require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "sockets");
  io::connection answerer(how == no_key ? plain : keyed, owned_descriptor(ends[0]));
  io::stream caller(loop, owned_descriptor(ends[1]));
  bool over = false;
  answerer.longest_body = longest_body;
  answerer.on_end = [&](const io::error_code& /*why*/) { over = true; };
  answerer.on_message = [&](const io::message& heard) {
    check(how, heard);
    over = true;
  };

  if (how >= with_the_key) caller.start_tls(keyed.keys, io::side::caller);
  if (how == as_early_data) {
    caller.tls()->send_early_data(said);
  } else {
    while (caller.tls() != nullptr && caller.tls()->shake() == boost::asio::error::would_block)
      loop.poll();
    coppice::detail::const_bytes bytes = std::as_bytes(std::span(said));
    fuzz::require(!caller.write(bytes), "the caller is written");
  }
  fuzz::require(!caller.flush(), "the caller is flushed");
  shutdown(ends[1], SHUT_WR);
  while (!over && loop.poll()) {
  }
  fuzz::require(over, "a call ends when its caller does");
  return 0;
}
