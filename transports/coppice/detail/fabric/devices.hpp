// Finds the devices that a name or a subnet stands for.
#pragma once

#include <coppice/detail/fabric/headers.hpp>
#include <coppice/detail/fabric/wishes.hpp>
#include <coppice/error.hpp>

#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>
#include <vector>

namespace coppice::detail {

/// Four bytes, or sixteen, or none if it is no IP address.
inline std::string_view ip_of(const void* address) {
  const auto* const v4 = static_cast<const sockaddr_in*>(address);
  const auto* const v6 = static_cast<const sockaddr_in6*>(address);
  if (!address) return {};
  if (v4->sin_family == AF_INET) return {reinterpret_cast<const char*>(&v4->sin_addr), 4};
  if (v4->sin_family == AF_INET6) return {reinterpret_cast<const char*>(&v6->sin6_addr), 16};
  return {};
}

inline std::vector<std::string> paths_like(const std::string& pattern) {
  std::vector<std::string> paths;
  glob_t found{};
  if (::glob(pattern.c_str(), 0, nullptr, &found) == 0) {
    for (std::size_t i = 0; i < found.gl_pathc; ++i) paths.emplace_back(found.gl_pathv[i]);
  }
  ::globfree(&found);
  return paths;
}

template <class Word>
Word first_word(const std::string& path) {
  Word word{};
  std::ifstream(path) >> word;
  return word;
}

/// The names of this host's NICs that have RDMA.
inline std::vector<std::string> rdma_devices() {
  std::vector<std::string> names;
  for (const char* const pattern : {"/sys/class/infiniband/*", "/sys/class/cxi/*"}) {
    for (const std::filesystem::path path : paths_like(pattern)) names.push_back(path.filename());
  }
  return names;
}

/// Spares a machine without RDMA the cost of loading a library to find that out.
inline void check_rdma_is_possible(const fabric_wishes& wishes) {
  if (!wishes.rdma_only) return;
  if (wishes.loopback && wishes.device.empty()) {
    fail(errc::unsupported, {"the job meets on loopback, which has no RDMA"});
  }
  if (rdma_devices().empty()) fail(errc::unsupported, {"this host has no RDMA device"});
}

/// Interfaces ("ib0"), subnets ("10.1.0.0/16") or RDMA devices ("mlx5_0", "mlx5_0:1"), with commas
/// between them.
class device_choice {
 public:
  explicit device_choice(const std::string& text) {
    std::istringstream list(text);
    for (std::string one; std::getline(list, one, ',');) add(one);
  }

  /// Interfaces, and RDMA devices with their ports if those are known.
  const std::vector<std::string>& names() const { return names_; }

  /// Libraries add to a device's name: "mlx5_0:1", "efa_0-rdm".
  bool has_name(std::string_view name) const {
    for (const std::string& mine : names_) {
      const std::string_view device = std::string_view(mine).substr(0, mine.find(':'));
      if (name == mine || name == device || name == concat({device, "-rdm"})) return true;
    }
    return false;
  }

  bool has_ip(std::string_view ip) const {
    for (const std::string& mine : ips_) {
      if (mine == ip) return true;
    }
    return false;
  }

  bool knows_ips() const { return !ips_.empty(); }

 private:
  void add(const std::string& text) {
    const std::size_t slash = text.find('/');
    bool found = false;
    width_ = 0;
    if (slash != std::string::npos) read_subnet(text, slash);
    ifaddrs* all = nullptr;
    if (::getifaddrs(&all) != 0) all = nullptr;
    for (const ifaddrs* each = all; each; each = each->ifa_next) {
      const std::string_view ip = ip_of(each->ifa_addr);
      if (text != each->ifa_name && !in_subnet(ip)) continue;
      found = true;
      if (!ip.empty()) ips_.emplace_back(ip);
      if (!has_name(each->ifa_name)) add_interface(each->ifa_name);
    }
    ::freeifaddrs(all);
    if (found) return;
    if (slash != std::string::npos) {
      fail(errc::unsupported, {"no interface of this host is in the subnet ", text});
    }
    names_.push_back(text);
  }

  void read_subnet(const std::string& text, std::size_t slash) {
    const bool v6 = text.find(':') != std::string::npos;
    const char* const digits = text.c_str() + slash + 1;
    char* end = nullptr;
    bits_ = std::strtoul(digits, &end, 10);
    width_ = v6 ? 16 : 4;
    if (::inet_pton(v6 ? AF_INET6 : AF_INET, text.substr(0, slash).c_str(), subnet_.data()) != 1 ||
        end == digits || *end != '\0' || bits_ > 8 * width_) {
      fail(errc::invalid_environment, {"\"", text, "\" is not a subnet such as 10.1.0.0/16"});
    }
  }

  bool in_subnet(std::string_view ip) const {
    if (ip.empty() || ip.size() != width_) return false;
    for (std::size_t bit = 0; bit < bits_; ++bit) {
      const unsigned differences = static_cast<unsigned char>(ip[bit / 8]) ^ subnet_[bit / 8];
      if ((differences & (0x80U >> bit % 8)) != 0) return false;
    }
    return true;
  }

  /// RoCE ports name their interface. An InfiniBand interface names its device and port.
  void add_interface(const char* name) {
    names_.emplace_back(name);
    const std::string own = concat({"/sys/class/net/", name, "/"});
    const std::string own_port = std::to_string(first_word<int>(own + "dev_port") + 1);
    for (const std::filesystem::path path : paths_like("/sys/class/infiniband/*/ports/*")) {
      const std::string device = path.parent_path().parent_path().filename();
      const std::string port = path.filename();
      if (first_word<std::string>(path / "gid_attrs/ndevs/0") == name ||
          (port == own_port && !paths_like(concat({own, "device/infiniband/", device})).empty())) {
        names_.push_back(concat({device, ":", port}));
      }
    }
  }

  std::vector<std::string> names_;
  std::vector<std::string> ips_;
  std::array<unsigned char, 16> subnet_{};
  std::size_t width_ = 0;
  std::size_t bits_ = 0;
};

}  // namespace coppice::detail
