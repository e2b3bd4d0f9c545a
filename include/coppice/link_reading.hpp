#pragma once

#include <coppice/units.hpp>

#include <cstdint>
#include <string>

namespace coppice {

/// What this rank has measured of its TCP link to another, in the direction that it sends.
struct link_reading {
  int peer = 0;
  rate delivered{0};  ///< While it last had more to send than it could; 0 if it never had.
  duration round_trip{0};
  double loss = 0;      ///< The share of its packets that were sent again.
  int connections = 0;  ///< That it writes to.
  std::uint64_t bytes_sent = 0;
  std::string congestion_control{};
  int detour = -1;  ///< The rank in the job that carries it while it is dark, or -1.
};

}  // namespace coppice
