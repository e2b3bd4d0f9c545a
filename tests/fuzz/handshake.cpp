// What a caller says to a rank's listener. The first byte chooses the setting.
#include <coppice/detail/bootstrap/join.hpp>
#include <coppice/detail/io/handshake.hpp>

#include "require.hpp"

namespace {

namespace tcp = coppice::detail::tcp;
namespace meeting = coppice::detail::meeting;

enum setting : std::uint8_t { no_key, stranger, with_the_key, as_early_data, settings };

constexpr std::size_t longest_body = 1000;

struct listener final : tcp::handshake::owner {
  explicit listener(setting chosen) : how(chosen) {}

  void heard(tcp::handshake& call) override {
    fuzz::require(how != stranger, "nobody is heard without the key");
    if (how == as_early_data) {
      fuzz::require(call.theirs.why == tcp::purpose::notice, "early data is only a notice");
    } else if (call.theirs.incompatibility().empty()) {
      fuzz::require(call.body.size() == call.theirs.length, "a body is whole");
      fuzz::require(call.body.size() <= longest_body, "a body is small");
    }
    bootstrap::join_request::from(call.body);
    call.drop();
  }

  void failed(tcp::handshake& /*call*/, const tcp::error_code& /*why*/) override {}

  setting how;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static tcp::reactor plain;
  static tcp::reactor keyed;
  if (!keyed.keys()) keyed.secure({"secret"});
  if (size < 2 || size > 16384) return 0;
  listener owner(static_cast<setting>(data[0] % settings));
  tcp::reactor& loop = owner.how == no_key ? plain : keyed;
  const std::string_view said(reinterpret_cast<const char*>(data) + 1, size - 1);

  std::array<int, 2> ends{};
  fuzz::require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "sockets");
  const auto call = std::make_shared<tcp::handshake>(loop, owner);
  tcp::connection caller(loop.get_executor());
  fuzz::require(!tcp::adopt_descriptor(call->connection.raw, {}, ends[0]) &&
                    !tcp::adopt_descriptor(caller.raw, {}, ends[1]),
                "sockets");
  call->answer(longest_body);

  if (owner.how >= with_the_key) caller.secure(loop.keys(), tcp::side::caller);
  if (owner.how == as_early_data) {
    caller.tls()->send_early_data(said);
  } else {
    while (caller.shake() == boost::asio::error::would_block) loop.poll();
    const coppice::detail::const_bytes bytes = std::as_bytes(std::span(said));
    tcp::error_code result;
    caller.write_some({&bytes, 1}, result);
  }
  fuzz::require(!caller.flush(), "the caller is written");
  shutdown(ends[1], SHUT_WR);
  while (loop.poll()) {
  }
  fuzz::require(call->over(), "a call ends when its caller does");
  return 0;
}
