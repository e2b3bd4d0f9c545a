// This host's addresses, and the ports on which it may listen.
#pragma once

#include <coppice/detail/fabric/devices.hpp>
#include <coppice/detail/io/resolver.hpp>
#include <coppice/error.hpp>

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail::bootstrap {

namespace asio = io::asio;
using asio::ip::address;
using io::endpoint;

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

/// With zeros, the system picks.
struct port_range {
  int first = 0;
  int last = 0;
  int spared = 0;  // for rendezvous

  int count() const { return last - first + 1; }
};

/// Each rank begins at a random port, or those of one host would all try the same ones.
inline owned_descriptor listen_within(const address& ip, const port_range& ports) {
  owned_descriptor listener;
  io::error_code result = asio::error::address_in_use;
  const auto start = static_cast<int>(random_number() % ports.count());
  for (int i = 0; i < ports.count() && result == asio::error::address_in_use; ++i) {
    const int port = ports.first + ((start + i) % ports.count());
    if (port == 0 || port != ports.spared) listener = io::listen_at(ip, port, result);
  }
  if (!result) return listener;
  const std::string range =
      concat({" at any port from ", ports.first, " to ", ports.last, " (COPPICE_PORTS)"});
  fail(errc::system, {"cannot listen on ", ip.is_unspecified() ? "this host" : ip.to_string(),
                      ports.first == 0 ? "" : range, ": ", io::text_of(result)});
}

/// Empty if there are no descriptors left.
inline owned_descriptor copy_of(int descriptor) {
  return owned_descriptor([&] { return ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0); });
}

inline owned_descriptor duplicate(int descriptor) {
  owned_descriptor copy = copy_of(descriptor);
  if (!copy) fail(errc::system, {"cannot keep the rendezvous port: ", system_cause(errno)});
  return copy;
}

}  // namespace coppice::detail::bootstrap
