// Frames as a TAP device gives them: a virtio header, then Ethernet, IPv4 and the rest. With
// offloading, one of them is a burst of TCP segments under a single header.
#pragma once

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

namespace testbed {

struct virtio_header {  // the kernel's own header for this is not valid C++
  std::uint8_t flags;
  std::uint8_t burst_type;
  std::uint16_t header_size;
  std::uint16_t segment_size;
  std::uint16_t checksum_start;
  std::uint16_t checksum_offset;
};

inline constexpr std::size_t full_frame = 1514;
inline constexpr std::size_t ip_offset = sizeof(virtio_header) + 14;

struct burst {
  std::vector<char> data;
  std::size_t wire_bytes = 0;  // as separate Ethernet frames, headers included
  std::size_t count = 1;       // of those frames
};

template <class Header>
Header load(std::span<const char> frame, std::size_t offset) {
  Header header;
  std::memcpy(&header, &frame[offset], sizeof header);
  return header;
}

template <class Header>
void store(std::span<char> frame, std::size_t offset, const Header& header) {
  std::memcpy(&frame[offset], &header, sizeof header);
}

/// Both ports, which tell a TCP connection from the others between two hosts.
inline std::optional<std::uint32_t> tcp_ports(std::span<const char> frame) {
  const auto ip = load<iphdr>(frame, ip_offset);
  const std::size_t tcp_offset = ip_offset + ip.ihl * 4;
  if (ip.protocol != IPPROTO_TCP || frame.size() < tcp_offset + sizeof(tcphdr)) return {};
  return load<std::uint32_t>(frame, tcp_offset);
}

inline void repair_ip_header(std::span<char> frame) {
  auto ip = load<iphdr>(frame, ip_offset);
  ip.tot_len = htons(frame.size() - ip_offset);
  ip.check = 0;
  store(frame, ip_offset, ip);
  std::uint32_t sum = 0;
  for (std::size_t at = 0; at < ip.ihl * 4U; at += 2) {
    sum += load<std::uint16_t>(frame, ip_offset + at);
  }
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  ip.check = ~sum;
  store(frame, ip_offset, ip);
}

/// Calls `take` with bursts of at most `most_frames`. Their TCP checksums need no repair, being
/// marked as offloaded.
template <class Take>
void cut(std::span<const char> whole, std::size_t most_frames, Take take) {
  const auto virtio = load<virtio_header>(whole, 0);
  if (virtio.burst_type == 0) {
    take(burst{{whole.begin(), whole.end()}, whole.size() - sizeof virtio});
    return;
  }
  const std::size_t tcp_offset = ip_offset + load<iphdr>(whole, ip_offset).ihl * 4;
  const std::size_t head = tcp_offset + load<tcphdr>(whole, tcp_offset).doff * 4;
  const std::size_t step = virtio.segment_size * most_frames;
  for (std::size_t at = head; at < whole.size(); at += step) {
    const std::size_t payload = std::min(step, whole.size() - at);
    const std::size_t frames = (payload + virtio.segment_size - 1) / virtio.segment_size;
    std::vector<char> piece(head + payload);
    std::memcpy(piece.data(), whole.data(), head);
    std::memcpy(&piece[head], &whole[at], payload);
    if (frames == 1) piece[offsetof(virtio_header, burst_type)] = 0;
    repair_ip_header(piece);
    auto tcp = load<tcphdr>(piece, tcp_offset);
    tcp.seq = htonl(ntohl(tcp.seq) + (at - head));
    if (at + payload < whole.size()) tcp.fin = tcp.psh = 0;
    store(piece, tcp_offset, tcp);
    take(burst{std::move(piece), payload + frames * (head - sizeof virtio), frames});
  }
}

}  // namespace testbed
