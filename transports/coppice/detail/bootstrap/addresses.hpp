// This host's addresses, and the ports on which it may listen.
#pragma once

#include <coppice/detail/fabric/devices.hpp>
#include <coppice/detail/io/sockets.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail::bootstrap {

namespace asio = tcp::asio;
using asio::ip::address;
using tcp::endpoint;

inline std::uint64_t random_number() {
  std::uint64_t number = 0;
  if (::getentropy(&number, sizeof number) != 0)
    fail(errc::system, {"the system gives no random numbers: ", std::strerror(errno)});
  return number;
}

/// `bytes` has four or sixteen.
inline address address_from(std::string_view bytes) {
  asio::ip::address_v4::bytes_type v4{};
  asio::ip::address_v6::bytes_type v6{};
  std::memcpy(bytes.size() == v4.size() ? v4.data() : v6.data(), bytes.data(), bytes.size());
  if (bytes.size() == v4.size()) return asio::ip::address_v4(v4);
  return asio::ip::address_v6(v6);
}

struct own_address {
  std::string device{};
  std::string bytes{};
  std::string mask{};
  bool running = false;

  address ip() const { return address_from(bytes); }

  bool is_next_to(const address& other) const {
    const endpoint holder(other, 0);
    const std::string_view theirs = ip_of(holder.data());
    if (theirs.size() != mask.size()) return false;
    for (std::size_t i = 0; i < mask.size(); ++i) {
      if (((bytes[i] ^ theirs[i]) & mask[i]) != 0) return false;
    }
    return true;
  }
};

/// IPv4 first. Link-local IPv6 is left out, since it means nothing without a device.
inline std::vector<own_address> own_addresses() {
  std::vector<own_address> found;
  ifaddrs* all = nullptr;
  if (::getifaddrs(&all) != 0) return found;
  for (const std::size_t width : {4, 16}) {
    for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
      const std::string_view ip = ip_of(each->ifa_addr);
      if (ip.size() != width || (width == 16 && ip.starts_with("\xfe\x80"))) continue;
      found.push_back({each->ifa_name, std::string(ip), std::string(ip_of(each->ifa_netmask)),
                       (each->ifa_flags & IFF_RUNNING) != 0});
    }
  }
  ::freeifaddrs(all);
  return found;
}

/// In Mbit/s, or 0 if the device does not say.
inline long speed_of(const std::string& device) {
  std::array<char, 16> text{};
  const std::string path = concat({"/sys/class/net/", device, "/speed"});
  const owned_descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file || ::read(file.get(), text.data(), text.size() - 1) < 0) return 0;
  return std::max(0L, std::strtol(text.data(), nullptr, 10));
}

/// Those at which another host might call this one, the fastest devices' first.
inline std::vector<address> outward_addresses() {
  std::vector<address> found;
  std::vector<long> speeds;
  for (const own_address& own : own_addresses()) {
    if (!own.running || own.ip().is_loopback()) continue;
    found.push_back(own.ip());
    speeds.push_back(speed_of(own.device));
    for (std::size_t i = found.size() - 1; i > 0 && speeds[i] > speeds[i - 1]; --i) {
      std::swap(speeds[i], speeds[i - 1]);
      std::swap(found[i], found[i - 1]);
    }
  }
  return found;
}

/// The address of an interface or in a subnet, IPv4 by preference.
inline address address_of_interface(const std::string& name) {
  const device_choice device(name);
  for (const own_address& own : own_addresses()) {
    if (device.has_ip(own.bytes)) return own.ip();
  }
  fail(errc::invalid_environment, {"this host has no such interface with an address"});
}

/// The same device's address of the other family, or else an unspecified one.
inline address alternative_to(const address& ip) {
  const std::vector<own_address> all = own_addresses();
  for (const own_address& same : all) {
    for (const own_address& other : all) {
      if (same.device == other.device && same.bytes.size() != other.bytes.size() && same.ip() == ip)
        return other.ip();
    }
  }
  return {};
}

/// IPv4 comes first, so that all ranks mean the same by `localhost`.
inline std::vector<address> resolve(const std::string& host, std::string& failure) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  std::vector<address> all;
  if (const int code = ::getaddrinfo(host.c_str(), nullptr, &hints, &found); code != 0) {
    failure = ::gai_strerror(code);
    return all;
  }
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = found; entry; entry = entry->ai_next) {
      if (entry->ai_family != family) continue;
      endpoint one;
      std::memcpy(one.data(), entry->ai_addr, entry->ai_addrlen);
      all.push_back(one.address());
    }
  }
  ::freeaddrinfo(found);
  return all;
}

/// With zeros, the system picks.
struct port_range {
  int first = 0;
  int last = 0;
  int spared = 0;  // for rendezvous

  int count() const { return last - first + 1; }
};

/// On `ip`, or on every interface if that is unspecified.
inline tcp::error_code listen_at(tcp::acceptor& listener, const address& ip, int port) {
  const auto number = static_cast<std::uint16_t>(port);
  if (!ip.is_unspecified()) return tcp::listen(listener, {ip, number});
  const tcp::error_code result = tcp::listen(listener, {asio::ip::tcp::v6(), number});
  if (!result || result == asio::error::address_in_use) return result;
  return tcp::listen(listener, {asio::ip::tcp::v4(), number});
}

/// Each rank begins at a random port, or those of one host would all try the same ones.
inline tcp::acceptor listen_within(tcp::reactor& loop, const address& ip, const port_range& ports) {
  tcp::acceptor listener(loop.get_executor());
  tcp::error_code result = asio::error::address_in_use;
  const auto start = static_cast<int>(random_number() % ports.count());
  for (int i = 0; i < ports.count() && result == asio::error::address_in_use; ++i) {
    const int port = ports.first + ((start + i) % ports.count());
    if (port == 0 || port != ports.spared) result = listen_at(listener, ip, port);
  }
  if (!result) return listener;
  const std::string range =
      concat({" at any port from ", ports.first, " to ", ports.last, " (COPPICE_PORTS)"});
  fail(errc::system, {"cannot listen on ", ip.is_unspecified() ? "this host" : ip.to_string(),
                      ports.first == 0 ? "" : range, ": ", tcp::text_of(result)});
}

/// Empty if there are no descriptors left.
inline owned_descriptor copy_of(int descriptor) {
  return owned_descriptor(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
}

inline owned_descriptor duplicate(int descriptor) {
  owned_descriptor copy = copy_of(descriptor);
  if (!copy) fail(errc::system, {"cannot keep the rendezvous port: ", system_cause(errno)});
  return copy;
}

inline tcp::acceptor acceptor_like(tcp::reactor& loop, const owned_descriptor& listener) {
  endpoint where;
  auto length = static_cast<socklen_t>(where.capacity());
  ::getsockname(listener.get(), where.data(), &length);
  const int copy = ::fcntl(listener.get(), F_DUPFD_CLOEXEC, 0);
  if (copy < 0) fail(errc::system, {"cannot use the rendezvous port: ", system_cause(errno)});
  return {loop.get_executor(), where.protocol(), copy};
}

}  // namespace coppice::detail::bootstrap
