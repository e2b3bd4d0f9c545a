#include <coppice/detail/io/stream.hpp>

#include <doctest/doctest.h>

#include <random>
#include <vector>

#include "../transports/tcp_job.hpp"

namespace {

namespace io = coppice::detail::io;
using coppice::detail::const_bytes;
using io::error_code;
constexpr auto would_block = boost::asio::error::would_block;

/// Both ends of a connection over loopback. An empty key leaves its end plain.
struct ends {
  ends(const std::string& callers_key, const std::string& answerers_key) {
    const auto listening = support::listen_on_loopback();
    const io::endpoint where = io::endpoint_of(listening.get());
    caller = std::make_unique<io::stream>(loop, io::new_socket(where));
    REQUIRE(
        (::connect(caller->descriptor(), where.data(), where.size()) == 0 || errno == EINPROGRESS));
    for (error_code result = would_block; result == would_block;)
      answerer = std::make_unique<io::stream>(loop, io::accept(listening.get(), result));
    if (!callers_key.empty())
      caller->start_tls(std::make_shared<io::keyring>(callers_key), io::side::caller);
    if (!answerers_key.empty())
      answerer->start_tls(std::make_shared<io::keyring>(answerers_key), io::side::answerer);
  }

  std::pair<error_code, error_code> shake() const {
    error_code calling = caller->tls() ? would_block : error_code();
    error_code answering = answerer->tls() ? would_block : error_code();
    while (calling == would_block || answering == would_block) {
      if (calling == would_block) calling = caller->tls()->shake();
      if (answering == would_block) answering = answerer->tls()->shake();
    }
    for (io::stream* end : {&*caller, &*answerer}) end->keep_tls(true);
    return {calling, answering};
  }

  io::event_loop loop;
  std::unique_ptr<io::stream> caller;
  std::unique_ptr<io::stream> answerer;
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

void write_text(io::stream& to, std::string_view text) {
  const const_bytes piece = std::as_bytes(std::span(text));
  error_code result;
  REQUIRE(to.write_some({&piece, 1}, result) == text.size());
  REQUIRE(!to.flush());
}

/// Some bytes, or why there are none.
std::string read_text(io::stream& from, std::size_t most = 999) {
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
    check_transfer(*both.caller, *both.answerer, 6'000'000);
    check_transfer(*both.answerer, *both.caller, 100'000);
  }
}

TEST_CASE("a stream goes on while its key is renewed") {
  ends both("", "secret");
  io::tls_stream caller(std::make_shared<io::keyring>("secret"), both.caller->descriptor(),
                        io::side::caller, 3);
  for (bool pending = true; pending;) {
    pending = caller.shake() == would_block;
    pending |= both.answerer->tls()->shake() == would_block;
  }
  check_transfer(caller, *both.answerer, 1'000'000);
  check_transfer(*both.answerer, caller, 100'000);
}

TEST_CASE("both ends learn of a wrong key") {
  const auto [calling, answering] = ends("secret", "Secret").shake();
  CHECK(calling == io::refusal::wrong_key);
  CHECK(answering == io::refusal::wrong_key);
}

TEST_CASE("what a plain caller said can still be read") {
  ends both("", "secret");
  write_text(*both.caller, "hello");
  CHECK(both.shake().second == io::refusal::no_key);
  both.answerer->keep_tls(false);
  CHECK(read_text(*both.answerer) == "hello");
}

TEST_CASE("bytes that are slipped in among the records end the stream") {
  ends both("secret", "secret");
  both.shake();
  write_text(*both.caller, "true");
  both.caller->keep_tls(false);
  write_text(*both.caller, std::string("\x17\x03\x03\x00\x20", 5) + std::string(32, 'x'));
  CHECK(read_text(*both.answerer) == "true");
  CHECK(read_text(*both.answerer) == "sent bytes that are not authentic");
}

TEST_CASE("decrypted bytes do not wait for the socket") {
  ends both("secret", "secret");
  both.shake();
  write_text(*both.caller, "ab");
  CHECK(read_text(*both.answerer, 1) == "a");
  bool woken = false;
  both.answerer->on_ready = [&](bool readable, bool /*writable*/) { woken = readable; };
  both.answerer->want(true, false);
  both.loop.poll();
  CHECK(woken);
}

TEST_CASE("writing to a closed end is an error, and no signal") {
  ends both("secret", "secret");
  both.shake();
  both.answerer.reset();
  const std::array<std::byte, 100> bytes{};
  const const_bytes piece = bytes;
  error_code result;
  while (!result || result == boost::asio::error::connection_reset)
    both.caller->write_some({&piece, 1}, result);
  CHECK(result == boost::asio::error::broken_pipe);
  CHECK(read_text(*both.caller) == "End of file");
}

}  // namespace
