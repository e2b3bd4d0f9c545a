#include <coppice/detail/io/connection.hpp>

#include <doctest/doctest.h>

#include <random>
#include <vector>

namespace {

namespace tcp = coppice::detail::tcp;
using coppice::detail::const_bytes;
using tcp::error_code;
constexpr auto would_block = boost::asio::error::would_block;

/// Both ends of a connection over loopback. An empty key leaves its end plain.
struct ends {
  ends(const std::string& callers_key, const std::string& answerers_key) {
    tcp::acceptor door = tcp::listen_near(loop, boost::asio::ip::address_v4::loopback(), 0);
    REQUIRE(!tcp::open(caller.raw, door.local_endpoint()));
    caller.raw.connect(door.local_endpoint());
    while (tcp::accept(door, answerer.raw) == would_block) {
    }
    if (!callers_key.empty())
      caller.secure(std::make_shared<tcp::keyring>(callers_key), tcp::side::caller);
    if (!answerers_key.empty())
      answerer.secure(std::make_shared<tcp::keyring>(answerers_key), tcp::side::answerer);
  }

  std::pair<error_code, error_code> shake() {
    error_code calling = would_block;
    error_code answering = would_block;
    while (calling == would_block || answering == would_block) {
      if (calling == would_block) calling = caller.shake();
      if (answering == would_block) answering = answerer.shake();
    }
    return {calling, answering};
  }

  tcp::reactor loop;
  tcp::connection caller{loop.get_executor()};
  tcp::connection answerer{loop.get_executor()};
};

/// Sends random bytes in pieces of any size, and reads them in others.
template <class From, class To>
void check_transfer(From& from, To& to, std::size_t size) {
  std::mt19937 random(size);
  const auto some = [&] { return 1 + random() % (std::size_t{2} << random() % 18); };
  std::vector<std::byte> sent(size);
  for (std::byte& one : sent) one = static_cast<std::byte>(random());
  std::vector<std::byte> got(size);
  error_code result;
  for (std::size_t written = 0, read = 0; read < size;) {
    std::vector<const_bytes> pieces;
    for (std::size_t at = written; at < size && pieces.size() < 9; at += pieces.back().size())
      pieces.emplace_back(sent.data() + at, std::min(some(), size - at));
    written += from.write_some(pieces, result);
    REQUIRE((!result || result == would_block));
    read += to.read_some({got.data() + read, std::min(some(), size - read)}, result);
    REQUIRE((!result || result == would_block));
  }
  CHECK((got == sent));
}

void write_text(tcp::connection& to, std::string_view text) {
  const const_bytes piece = std::as_bytes(std::span(text));
  error_code result;
  REQUIRE(to.write_some({&piece, 1}, result) == text.size());
  REQUIRE(!to.flush());
}

/// Some bytes, or why there are none.
std::string read_text(tcp::connection& from, std::size_t most = 999) {
  std::string text(most, '\0');
  error_code result = would_block;
  while (result == would_block)
    most = from.read_some(std::as_writable_bytes(std::span(text)), result);
  return result ? result.message() : text.substr(0, most);
}

TEST_CASE("a connection carries any pieces both ways, plain or encrypted") {
  for (const char* key : {"", "secret"}) {
    ends both(key, key);
    REQUIRE((both.shake() == std::pair<error_code, error_code>{}));
    check_transfer(both.caller, both.answerer, 6'000'000);
    check_transfer(both.answerer, both.caller, 100'000);
  }
}

TEST_CASE("a stream goes on while its key is renewed") {
  ends both("", "secret");
  tcp::tls_stream caller(std::make_shared<tcp::keyring>("secret"), both.caller.raw.native_handle(),
                         tcp::side::caller, 3);
  for (bool pending = true; pending;) {
    pending = caller.shake() == would_block;
    pending |= both.answerer.shake() == would_block;
  }
  check_transfer(caller, both.answerer, 1'000'000);
  check_transfer(both.answerer, caller, 100'000);
}

TEST_CASE("both ends learn of a wrong key") {
  const auto [calling, answering] = ends("secret", "Secret").shake();
  CHECK(calling == tcp::refusal::wrong_key);
  CHECK(answering == tcp::refusal::wrong_key);
}

TEST_CASE("what a plain caller said can still be read") {
  ends both("", "secret");
  write_text(both.caller, "hello");
  CHECK(both.shake().second == tcp::refusal::no_key);
  both.answerer.stop_encrypting();
  CHECK(read_text(both.answerer) == "hello");
}

TEST_CASE("bytes that are slipped in among the records end the stream") {
  ends both("secret", "secret");
  both.shake();
  write_text(both.caller, "true");
  both.caller.stop_encrypting();
  write_text(both.caller, std::string("\x17\x03\x03\x00\x20", 5) + std::string(32, 'x'));
  CHECK(read_text(both.answerer) == "true");
  CHECK(read_text(both.answerer) == "sent bytes that are not authentic");
}

TEST_CASE("decrypted bytes do not wait for the socket") {
  struct waiter {
    void wake(const error_code& /*result*/) { woken = true; }
    bool woken = false;
  } reader;
  ends both("secret", "secret");
  both.shake();
  write_text(both.caller, "ab");
  CHECK(read_text(both.answerer, 1) == "a");
  both.answerer.wait_readable(both.loop.on<&waiter::wake>(tcp::reactor::unowned(&reader)));
  both.loop.poll();
  CHECK(reader.woken);
}

TEST_CASE("writing to a closed end is an error, and no signal") {
  ends both("secret", "secret");
  both.shake();
  tcp::close(both.answerer.raw);
  const std::array<std::byte, 100> bytes{};
  const const_bytes piece = bytes;
  error_code result;
  while (!result || result == boost::asio::error::connection_reset)
    both.caller.write_some({&piece, 1}, result);
  CHECK(result == boost::asio::error::broken_pipe);
  CHECK(read_text(both.caller) == "End of file");
}

}  // namespace
