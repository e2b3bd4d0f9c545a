// Who is in a job and where, and how that travels.
#pragma once

#include <coppice/detail/link/peer_address.hpp>
#include <coppice/network/description.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace coppice::detail::bootstrap {

struct member {
  location where{};
  io::endpoint listener{};  // on its way, no address stands for that of the root
  std::string offer{};      // of its other transports
  int launch_rank = 0;
  io::address alternative{};  // of the other family, for peers that lack the listener's
  std::string processors{};   // that it may use

  void write(io::encoder& out) const {
    out.text(where.host).text(where.machine).text(where.place);
    out.text(listener.address().to_string()).number(listener.port(), 2).text(offer);
    out.number(launch_rank, 4).text(alternative.to_string()).text(processors);
  }

  static member read(io::decoder& in) {
    return {{in.text(), in.text(), in.text()},
            {tcp::read_address(in), static_cast<std::uint16_t>(in.number(2))},
            in.text(),
            static_cast<int>(in.number(4)),
            tcp::read_address(in),
            in.text()};
  }
};

struct roster {
  std::uint64_t job = 0;
  std::vector<member> members{};
  std::string network_name{};
  std::string network_text{};
  std::string survey{};  // what is to be found out about the network
  bool checked = false;
  std::string trace_file{};
  int launch_size = 0;

  // Of a job that has grown.
  std::vector<std::uint64_t> joiners{};  // the nonces of the last members
  std::string known_network{};           // that the others had, with their ranks
};

}  // namespace coppice::detail::bootstrap
