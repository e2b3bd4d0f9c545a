// What ranks and gateways say to each other. docs/gateways.md has the protocol.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail::gateways {

inline constexpr std::uint8_t protocol_version = 1;
inline constexpr std::size_t longest_name = 1024;
inline constexpr std::size_t longest_greeting = 8192;  // the first message of a connection
inline constexpr std::size_t longest_message = std::size_t{1} << 25U;

enum class verb : std::uint8_t {
  refusal,   // with a `verdict`, and the cause in the body
  attach,    // opens a rank's control connection
  lifeline,  // opens its silent connection, which ends when the process does
  hello,     // opens the control connection between two gateways
  welcome,   // answers those three
  beat,      // from gateway to gateway, once a second
  leave,     // a rank's last word, with a `verdict`
  post,      // a body for some members of the sender's job; it may be lost
  call,      // opens a chain to a member
  ring,      // asks whoever cannot be dialled to call back with a ticket
  answer,    // opens that connection, on which the `call` then comes
  accepted,  // the member's reply to a call: how many bytes it has already
};

enum class verdict : std::uint8_t { try_again, never, died, gave_up, closed };

/// One attachment of one rank. The number is random, so it is never that of an earlier job.
struct member_address {
  std::string place{};
  std::uint64_t id = 0;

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
};

/// Numbers are little-endian, since one gateway may serve jobs of any byte order.
class packer {
 public:
  packer& number(std::uint64_t value, int width = 8) {
    for (int i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
    return *this;
  }

  packer& text(std::string_view value) {
    number(value.size(), 4).bytes += value;
    return *this;
  }

  packer& address(const member_address& value) { return text(value.place).number(value.id); }

  std::string bytes;
};

/// After a malformed field, `good` is false and all fields are empty.
class unpacker {
 public:
  explicit unpacker(std::string_view bytes) : rest_(bytes) {}

  bool good() const { return good_; }
  bool more() const { return good_ && !rest_.empty(); }

  std::uint64_t number(int width = 8) {
    std::uint64_t value = 0;
    int shift = -8;
    for (const char byte : take(width))
      value |= std::uint64_t{static_cast<unsigned char>(byte)} << (shift += 8);
    return value;
  }

  std::string text(std::size_t longest = longest_message) {
    const std::uint64_t size = number(4);
    good_ = good_ && size <= longest;
    return std::string(take(size));
  }

  member_address address() { return {text(longest_name), number()}; }

 private:
  std::string_view take(std::uint64_t size) {
    good_ = good_ && size <= rest_.size();
    const std::string_view taken = rest_.substr(0, good_ ? size : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
  bool good_ = true;
};

inline constexpr int length_width = 4;

/// With its length in front.
inline std::string encode(const message& said) {
  packer out;
  out.number(0, length_width).number(protocol_version, 1);
  out.number(static_cast<std::uint8_t>(said.what), 1).number(said.plain ? 1 : 0, 1);
  out.number(said.hops, 1).number(said.number).text(said.job).text(said.gateway);
  out.address(said.from).address(said.to).number(said.recipients.size(), 4);
  for (const std::uint64_t id : said.recipients) out.number(id);
  out.text(said.body);
  const std::size_t length = out.bytes.size() - length_width;
  return out.bytes.replace(0, length_width, packer().number(length, length_width).bytes);
}

/// Of what follows the length. Nothing if it is malformed, or of another version.
inline std::optional<message> decode(std::string_view bytes) {
  unpacker in(bytes);
  const std::uint64_t version = in.number(1);
  const std::uint64_t what = in.number(1);
  const std::uint64_t plain = in.number(1);
  if (version != protocol_version || what > static_cast<std::uint8_t>(verb::accepted) || plain > 1)
    return {};
  message heard{static_cast<verb>(what),
                plain == 1,
                static_cast<std::uint8_t>(in.number(1)),
                in.number(),
                in.text(longest_name),
                in.text(longest_name),
                in.address(),
                in.address()};
  for (std::uint64_t count = in.number(4); count > 0 && in.good(); --count) {
    heard.recipients.push_back(in.number());
  }
  heard.body = in.text();
  if (!in.good() || in.more()) return {};
  return heard;
}

inline message refusal_of(verdict why, std::string cause) {
  return {.number = static_cast<std::uint64_t>(why), .body = std::move(cause)};
}

inline verdict verdict_of(const message& heard) {
  const bool known = heard.number <= static_cast<std::uint64_t>(verdict::closed);
  return known ? static_cast<verdict>(heard.number) : verdict::never;
}

}  // namespace coppice::detail::gateways
