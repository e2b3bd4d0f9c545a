// What the kernel knows of a connection.
#pragma once

#include <coppice/units.hpp>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace coppice::detail::io {

/// What a connection has sent since it began, or what some have over a time.
struct tcp_totals {
  std::uint64_t acknowledged = 0;  // bytes
  std::uint64_t packets = 0;       // with data
  std::uint64_t resent = 0;
  duration busy{0};  // with data waiting or in flight
  duration receive_window_limited{0};
  duration send_buffer_limited{0};

  double loss() const {
    return packets == 0 ? 0 : static_cast<double>(resent) / static_cast<double>(packets);
  }

  /// Adds what one connection did between two readings. The kernel's counts of packets wrap.
  void add(const tcp_totals& before, const tcp_totals& after) {
    acknowledged += after.acknowledged - before.acknowledged;
    packets += static_cast<std::uint32_t>(after.packets - before.packets);
    resent += static_cast<std::uint32_t>(after.resent - before.resent);
    busy += after.busy - before.busy;
    receive_window_limited += after.receive_window_limited - before.receive_window_limited;
    send_buffer_limited += after.send_buffer_limited - before.send_buffer_limited;
  }
};

struct tcp_state {
  duration round_trip{0};
  duration least_round_trip{0};
  duration since_acknowledged{0};
  std::size_t window = 0;          // of congestion, in bytes
  std::size_t in_flight = 0;       // bytes
  std::size_t unsent = 0;          // likewise
  int timeouts = 0;                // in a row, of data or of probes
  bool is_retransmitting = false;  // after such a timeout
  bool has_unacknowledged = false;
  bool fills_window = false;
  bool in_slow_start = false;
  bool has_hung_up = false;  // the other end has closed in good order, and not with a reset
  tcp_totals totals{};

  /// Whether the other host has stopped acknowledging. A program that merely does not read is no
  /// such case, which TCP_USER_TIMEOUT cannot tell. After a cut, the other host's packets may come
  /// again while TCP still waits, twice as long each time, before it sends any of its own.
  bool is_silent() const {
    return (timeouts >= 2 && since_acknowledged >= std::chrono::seconds(1)) ||
           (timeouts >= 3 && is_retransmitting);
  }

  /// Likewise, and for so long that the connection is no longer worth keeping.
  bool is_cut_off() const { return is_silent() && since_acknowledged >= std::chrono::seconds(30); }
};

/// What an old kernel does not tell is zero.
inline tcp_state state_of(int socket) {
  using std::chrono::microseconds;
  // Where the C library's struct ends depends on its version, so the rest is spelt out here.
  struct {
    std::array<std::byte, offsetof(tcp_info, tcpi_total_retrans) + 4> start;
    std::uint64_t pacing_rate, max_pacing_rate, bytes_acked, bytes_received;
    std::uint32_t segs_out, segs_in, notsent_bytes, min_rtt, data_segs_in, data_segs_out;
    std::uint64_t delivery_rate, busy_time, rwnd_limited, sndbuf_limited;
  } all{};
  socklen_t size = sizeof all;
  int queued = 0;
  ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &all, &size);
  ::ioctl(socket, TIOCOUTQ, &queued);
  tcp_info info{};
  std::memcpy(&info, all.start.data(), all.start.size());
  // An acknowledgement of something old resets the count of timeouts, but not the pause.
  const int doublings = info.tcpi_retransmits > 0 ? info.tcpi_backoff : 0;
  return {.round_trip = microseconds(info.tcpi_rtt),
          .least_round_trip = microseconds(std::min(all.min_rtt, info.tcpi_rtt)),
          .since_acknowledged = std::chrono::milliseconds(info.tcpi_last_ack_recv),
          .window = std::size_t{info.tcpi_snd_cwnd} * info.tcpi_snd_mss,
          .in_flight = std::max<std::size_t>(queued, all.notsent_bytes) - all.notsent_bytes,
          .unsent = all.notsent_bytes,
          .timeouts = std::max<int>({info.tcpi_retransmits, info.tcpi_probes, doublings}),
          .is_retransmitting = info.tcpi_retransmits > 0,
          .has_unacknowledged = queued > 0,
          .fills_window = 4 * info.tcpi_unacked >= 3 * info.tcpi_snd_cwnd,
          .in_slow_start = info.tcpi_snd_cwnd < info.tcpi_snd_ssthresh,
          .has_hung_up = info.tcpi_state == TCP_CLOSE_WAIT,
          .totals = {all.bytes_acked, all.data_segs_out, info.tcpi_total_retrans,
                     microseconds(all.busy_time), microseconds(all.rwnd_limited),
                     microseconds(all.sndbuf_limited)}};
}

}  // namespace coppice::detail::io
