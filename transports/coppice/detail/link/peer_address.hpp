#pragma once

#include <coppice/detail/gateway/message.hpp>
#include <coppice/detail/io/codec.hpp>
#include <coppice/detail/io/sockets.hpp>

#include <string>
#include <string_view>

namespace coppice::detail::tcp {

inline io::address read_address(io::decoder& in) {
  io::error_code result;
  io::address read = io::asio::ip::make_address(in.text(), result);
  in.require(!result);
  return read;
}

/// Where a rank is dialled: through gateways if it has a `member`, and otherwise at its listener.
struct peer_address {
  io::endpoint listener{};
  gateways::member_address member{};

  bool has_gateway() const { return member.id != 0; }

  std::string encoded() const {
    io::encoder out;
    out.text(listener.address().to_string()).number(listener.port(), 2);
    return out.bytes + member.encoded();
  }

  static peer_address from(std::string_view bytes) {
    io::decoder in(bytes);
    const io::address ip = read_address(in);
    return {{ip, static_cast<std::uint16_t>(in.number(2))}, gateways::member_address::from(in)};
  }
};

}  // namespace coppice::detail::tcp
