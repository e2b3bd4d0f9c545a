// Ranks of one thread over TCP on loopback, and things to do to their sockets.
#pragma once

#include <coppice/detail/link/transport.hpp>
#include <coppice/runtime/conformance.hpp>

#include <doctest/doctest.h>

#include <linux/filter.h>

#include <array>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "readable.hpp"

namespace support {

namespace io = coppice::detail::io;
namespace tcp = coppice::detail::tcp;

inline const io::address loopback = boost::asio::ip::address_v4::loopback();

inline coppice::detail::owned_descriptor listen_on_loopback() {
  io::error_code result;
  coppice::detail::owned_descriptor made = io::listen_at(loopback, 0, result);
  REQUIRE(!result);
  return made;
}

/// Each rank is a site. At 10 Gbit/s, a link starts with one more connection for each 420 µs.
inline coppice::network sites_apart(int size, coppice::duration latency) {
  coppice::network_description sites;
  for (int rank = 0; rank < size; ++rank) {
    sites.places.push_back({.name = "s" + std::to_string(rank), .ranks = {rank}});
    for (int other = 0; other < rank; ++other) {
      sites.links.push_back(
          {.from = sites.places[other].name, .to = sites.places[rank].name, .latency = latency});
    }
  }
  return coppice::network(sites);
}

/// It must outlive the transports that it makes.
struct tcp_maker {
  using attach = std::function<std::unique_ptr<coppice::detail::gateways::client>(io::context)>;

  std::unique_ptr<coppice::transport> operator()(int size) {
    const io::context with(loops.emplace_back(), {key});
    return std::make_unique<tcp::tcp_transport>(
        with, tcp::job_facts{1, sites_apart(size, latency), std::vector<coppice::location>(size)},
        std::make_unique<io::listener>(with, listen_on_loopback(), 72),
        gateway ? gateway(with) : nullptr);
  }

  void check_conformance() {
    coppice::check_transport(std::ref(*this), is_readable, {.largest = 1U << 20U});
  }

  std::string key{};
  coppice::duration latency = std::chrono::microseconds(10);
  attach gateway{};
  std::list<io::event_loop> loops{};
};

/// Of this process: those that listen, or both ends of each connection.
inline std::vector<int> tcp_sockets(int state = TCP_ESTABLISHED) {
  std::vector<int> found;
  for (int socket = 3; socket < 1024; ++socket) {
    tcp_info info{};
    socklen_t size = sizeof info;
    if (::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 && info.tcpi_state == state)
      found.push_back(socket);
  }
  return found;
}

inline void reset_connection(int socket) {
  const sockaddr nowhere{AF_UNSPEC, {}};
  REQUIRE(::connect(socket, &nowhere, sizeof nowhere) == 0);
}

/// The socket drops every longer packet that comes to it.
inline void set_deaf_above(int socket, std::uint32_t bytes) {
  std::array<sock_filter, 4> steps{{{BPF_LD | BPF_W | BPF_LEN, 0, 0, 0},
                                    {BPF_JMP | BPF_JGT | BPF_K, 0, 1, bytes},
                                    {BPF_RET | BPF_K, 0, 0, 0},
                                    {BPF_RET | BPF_K, 0, 0, ~0U}}};
  const sock_fprog program{steps.size(), steps.data()};
  REQUIRE(::setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0);
}

/// Whether every packet that comes to the socket is dropped.
inline void set_deaf(int socket, bool deaf) { set_deaf_above(socket, deaf ? 0U : ~0U); }

}  // namespace support
