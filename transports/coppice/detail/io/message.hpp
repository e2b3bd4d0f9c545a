// What is said on a connection before, or in place of, a link's data.
// docs/internals/protocol.md has the form.
#pragma once

#include <coppice/detail/io/codec.hpp>
#include <coppice/error.hpp>

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace coppice::detail::io {

enum class purpose : std::uint8_t {
  join = 1,     // to rank 0, with where the sender is
  roster,       // its answer: where everyone is, and the network
  refusal,      // its other answer: an error code and the cause
  link,         // adds the connection to the link between two ranks
  accepted,     // answers it, or a `join`
  declined,     // likewise: the connection is not wanted, or another job meets here
  notice,       // with the cause of a failure, and nothing follows
  gateway,      // to or from a gateway, whose body says more
  key_trouble,  // in the clear: one side has a key, and the other has none
  detour,       // like `link`, by way of other ranks
};

struct message {
  static constexpr std::size_t header_size = 32;
  static constexpr std::string_view magic = "coppice\n";
  static constexpr std::uint16_t our_byte_order =
      std::endian::native == std::endian::little ? 0x0102 : 0x0201;
  static constexpr std::uint16_t our_version = 5;

  purpose why = purpose::join;
  bool encrypt = false;  // whether the sender wants a link's data encrypted
  std::uint64_t job = 0;
  int rank = 0;
  std::string body{};

  // These begin the header in every version.
  bool has_magic = true;
  std::uint16_t byte_order = our_byte_order;  // of the sender's frames and data
  std::uint16_t version = our_version;

  /// If not, the other fields mean nothing, and there is no body.
  bool is_legible() const { return has_magic && version == our_version; }

  /// Why its sender cannot be in a job with this rank; empty if it can.
  std::string incompatibility() const {
    if (!has_magic) return "does not speak coppice's protocol";
    if (byte_order != our_byte_order) return "has another byte order";
    if (version == our_version) return {};
    return concat({"speaks protocol version ", version, ", and this rank version ", our_version});
  }

  std::string encoded() const {
    encoder out{std::string(magic)};
    out.number(byte_order, 2).number(version, 2).number(static_cast<std::uint8_t>(why), 1);
    return out.number(encrypt ? 1 : 0, 3).number(job).number(rank, 4).text(body).bytes;
  }

  /// Takes the fields of a header, and returns the length of the body.
  std::size_t read_header(std::string_view bytes) {
    decoder in(bytes);
    has_magic = in.take(magic.size()) == magic;
    byte_order = static_cast<std::uint16_t>(in.number(2));
    version = static_cast<std::uint16_t>(in.number(2));
    why = static_cast<purpose>(in.number(1));
    encrypt = in.number(3) != 0;
    job = in.number();
    rank = static_cast<int>(in.number(4));
    const std::size_t length = in.number(4);
    has_magic = has_magic && in.good();
    return is_legible() ? length : 0;
  }

  /// Bytes that are not one whole message give one without the magic.
  static message from(std::string_view bytes) {
    message read;
    const std::size_t length = read.read_header(bytes);
    if (!read.is_legible()) return read;
    read.has_magic = bytes.size() == header_size + length;
    if (read.has_magic) read.body = bytes.substr(header_size);
    return read;
  }
};

}  // namespace coppice::detail::io
