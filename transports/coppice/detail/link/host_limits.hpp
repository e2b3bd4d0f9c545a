// Tells when a setting of a host, and not the route, holds a link back.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/io/system_cause.hpp>
#include <coppice/detail/io/tcp_state.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <string>

namespace coppice::detail::tcp {

struct host_settings {
  std::uint64_t largest_send_buffer = 0;  // 0 if it is not known
  std::string allowed_congestion_control{};
  bool slow_start_after_idle = false;
  std::uint64_t descriptors = 0;

  static host_settings read() {
    const auto file = [](const std::string& name) {
      return std::ifstream("/proc/sys/net/ipv4/tcp_" + name);
    };
    host_settings found{.descriptors = descriptor_limit()};
    std::uint64_t skipped = 0;
    file("wmem") >> skipped >> skipped >> found.largest_send_buffer;
    std::getline(file("allowed_congestion_control"), found.allowed_congestion_control);
    file("slow_start_after_idle") >> found.slow_start_after_idle;
    return found;
  }
};

/// What a link's connections showed while they had data under way.
struct symptoms {
  int looks = 0;           // each at one connection. The next are counts of these.
  int route_had_room = 0;  // it is long, and had no queue
  int window_full = 0;
  int slow_start = 0;
  int peer_reading = 0;
  int pool_at_cap = 0;
  int out_of_descriptors = 0;
  int restarts = 0;  // the window had collapsed, though nothing was lost
  std::uint64_t most_in_flight = 0;
  io::tcp_totals totals{};
  bool has_bbr = false;

  struct circumstances {
    bool peer_reading = false;
    bool pool_at_cap = false;
    bool out_of_descriptors = false;
  };

  void add(const io::tcp_state& before, const io::tcp_state& now, const circumstances& link) {
    totals.add(before.totals, now.totals);
    const auto count = [](int& tally, bool holds) { tally += holds ? 1 : 0; };
    count(restarts, 2 * now.window <= before.window && now.totals.resent == before.totals.resent);
    if (!now.has_unacknowledged) return;
    ++looks;
    count(route_had_room, now.least_round_trip >= std::chrono::milliseconds(1) &&
                              4 * now.round_trip < 5 * now.least_round_trip);
    count(window_full, now.fills_window);
    count(slow_start, now.fills_window && now.in_slow_start);
    count(peer_reading, link.peer_reading);
    count(pool_at_cap, link.pool_at_cap);
    count(out_of_descriptors, link.out_of_descriptors);
    most_in_flight = std::max<std::uint64_t>(most_in_flight, now.in_flight);
  }
};

/// Names the setting and its value; or is empty, if none is clearly to blame.
inline std::string limiting_setting(const symptoms& seen, const host_settings& host) {
  const auto mostly = [&](int count) { return 4 * count > 3 * seen.looks; };
  const auto often = [&](int count) { return 2 * count > seen.looks; };
  const io::tcp_totals& sent = seen.totals;
  if (!often(seen.route_had_room)) return {};
  // The kernel also blames the buffer whenever the writer is slow to fill it.
  const bool buffer_full = host.largest_send_buffer > 0 &&
                           2 * seen.most_in_flight > host.largest_send_buffer &&
                           4 * sent.send_buffer_limited > sent.busy;
  if (buffer_full) {
    return concat(
        {"net.ipv4.tcp_wmem, which allows a send buffer of ", host.largest_send_buffer, " bytes"});
  }
  if (2 * sent.receive_window_limited > sent.busy && mostly(seen.peer_reading)) {
    return concat({"net.ipv4.tcp_rmem at the peer's host, which allows a window of about ",
                   seen.most_in_flight, " bytes"});
  }
  if (mostly(seen.out_of_descriptors) && often(seen.window_full))
    return concat({"RLIMIT_NOFILE, which is ", host.descriptors, " (ulimit -n)"});
  if (seen.has_bbr) return {};  // it minds neither loss nor pauses
  if (mostly(seen.pool_at_cap) && often(seen.window_full) && sent.loss() > 0.0005) {
    return concat({"net.ipv4.tcp_allowed_congestion_control, which is ",
                   in_quotes(host.allowed_congestion_control),
                   ": the route loses packets, and BBR was refused"});
  }
  if (host.slow_start_after_idle && seen.restarts >= 2 && often(seen.slow_start))
    return "net.ipv4.tcp_slow_start_after_idle, which is 1";
  return {};
}

}  // namespace coppice::detail::tcp
