// What ranks and gateways say to each other. docs/internals/protocol.md has the form.
#pragma once

#include <coppice/detail/io/connection.hpp>

#include <openssl/rand.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail::gateways {

using io::call_if_set;
using io::error_code;
using io::milliseconds;
using io::seconds;
using connection_ptr = std::unique_ptr<io::connection>;

inline constexpr std::size_t longest_name = 1024;
inline constexpr std::size_t longest_greeting = 8192;  // the first message of a connection
inline constexpr std::size_t longest_message = std::size_t{1} << 25U;
inline constexpr seconds patience{5};  // for an answer that needs no rank

enum class verb : std::uint8_t {
  refusal,   // with a `verdict`, and the cause in the body
  attach,    // opens a rank's control connection
  lifeline,  // opens its silent connection, which ends when the process does
  hello,     // opens the control connection between two gateways
  welcome,   // answers those three
  beat,      // from gateway to gateway, once a second
  leave,     // a rank's last word, with a `verdict`
  post,      // a body for some members of the sender's job; it may be lost
  call,      // opens a chain to a member, with a number for it and a greeting
  ring,      // asks whoever cannot be dialled to call back with a ticket
  answer,    // opens that connection, on which the `call` then comes
};

enum class verdict : std::uint8_t { try_again, never, died, gave_up, closed };

/// What a post to a rank is about. Gateways do not look, but `stall` is their own: its body is the
/// number of a chain, and it bears the name of the rank at the other end.
enum class subject : std::uint8_t { notice, knock, entries, ping, pong, conflict, join, stall };

/// One attachment of one rank. The number is random, so it is never that of an earlier job.
struct member_address {
  std::string place{};
  std::uint64_t id = 0;

  std::string encoded() const { return io::encoder().text(place).number(id).bytes; }
  static member_address from(io::decoder& in) { return {in.text(longest_name), in.number()}; }

  friend bool operator==(const member_address&, const member_address&) = default;
};

/// In a post's recipients: rank 0 of the job, whatever its number.
inline constexpr std::uint64_t first_rank = 0;

/// Every verb has the same fields, and leaves empty those that it does not need.
struct message {
  verb what = verb::refusal;
  bool plain = false;  // a chain's bytes on this connection are not encrypted
  std::uint8_t hops = 0;
  std::uint64_t number = 0;
  std::string job{};
  std::string gateway{};  // the site of the sender, if that is a gateway
  member_address from{};
  member_address to{};
  std::vector<std::uint64_t> recipients{};
  std::string body{};

  io::message wrapped() const {
    io::encoder out;
    out.number(static_cast<std::uint8_t>(what), 1).number(plain ? 1 : 0, 1).number(hops, 1);
    out.number(number).text(job).text(gateway).bytes += from.encoded() + to.encoded();
    out.number(recipients.size(), 4);
    for (const std::uint64_t id : recipients) out.number(id);
    return {.why = io::purpose::gateway, .body = std::move(out.text(body).bytes)};
  }
};

inline message refusal_of(verdict why, std::string cause) {
  return {.number = static_cast<std::uint64_t>(why), .body = std::move(cause)};
}

inline verdict verdict_of(const message& heard) {
  const bool known = heard.number <= static_cast<std::uint64_t>(verdict::closed);
  return known ? static_cast<verdict>(heard.number) : verdict::never;
}

/// What is malformed, or of another version, reads as a refusal that says so.
inline message unwrap(const io::message& outer) {
  io::decoder in(outer.body);
  const std::uint64_t what = in.number(1);
  const std::uint64_t plain = in.number(1);
  in.require(outer.is_legible() && outer.why == io::purpose::gateway && plain <= 1 &&
             what <= static_cast<std::uint8_t>(verb::answer));
  message heard{static_cast<verb>(what),
                plain == 1,
                static_cast<std::uint8_t>(in.number(1)),
                in.number(),
                in.text(longest_name),
                in.text(longest_name),
                member_address::from(in),
                member_address::from(in)};
  for (std::uint64_t count = in.number(4); count > 0 && in.good(); --count) {
    heard.recipients.push_back(in.number());
  }
  heard.body = in.text();
  if (in.good() && !in.more()) return heard;
  return refusal_of(verdict::never, concat({"does not speak version ", io::message::our_version,
                                            " of the gateways' protocol"}));
}

inline void say(io::connection& to, const message& said) { to.send(said.wrapped()); }

/// A dead connection to or from a gateway is worth finding soon, since it can be replaced.
inline void probe_often(const io::connection& open) { open.keep_alive(10, 2, 4); }

/// It will carry nothing but messages, which may be long.
template <class Hear>
void keep_for_messages(io::connection& open, Hear hear) {
  open.longest_body = longest_message;
  open.keep_tls(true);
  open.on_message = [hear](const io::message& outer) {
    message heard = unwrap(outer);
    hear(heard);
  };
}

/// Never 0.
inline std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) {
    io::require_of_openssl(RAND_bytes(reinterpret_cast<unsigned char*>(&id), sizeof id) == 1);
  }
  return id;
}

}  // namespace coppice::detail::gateways
