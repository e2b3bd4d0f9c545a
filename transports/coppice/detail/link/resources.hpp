// What a link is given.
#pragma once

#include <coppice/detail/io/event_loop.hpp>
#include <coppice/detail/link/host_limits.hpp>
#include <coppice/detail/link/send_window.hpp>
#include <coppice/runtime/transport.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

namespace coppice::detail::tcp {

inline constexpr std::uint64_t most_spare_descriptors = 512;

/// What all of a rank's links share.
struct link_resources {
  io::event_loop& loop;
  transport_events* events = nullptr;
  block_pool blocks{};
  std::vector<std::byte> staging = std::vector<std::byte>(65536);
  /// For connections beyond each link's first.
  std::ptrdiff_t spare_descriptors = std::min(most_spare_descriptors, descriptor_limit() / 4);
  /// Hears of each two seconds in which a link was busy.
  std::function<void(int peer, const symptoms&)> on_symptoms{};
};

/// What the network says of a link's route.
struct route_hint {
  bool between_sites = false;  // only then is there more than one connection
  duration round_trip{0};
  std::size_t connections = 1;
  std::size_t unsent = send_window::per_connection;  // what may wait, ahead of something urgent
  bool relayed = false;                              // so TCP knows only the first leg
  rate stated{};                                     // by the network, if that is no guess
};

}  // namespace coppice::detail::tcp
