// The hosts of `coppice run`, and which rank goes where.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace coppice::command {

inline constexpr int most_started = 4096;

struct run_host {
  std::string name{};
  std::string user{};
  std::string port{};  ///< Of its SSH server.
  int slots = 1;

  std::string login() const { return user.empty() ? name : user + "@" + name; }
};

std::string own_name();
bool is_loopback(const std::string& host);

/// A list such as "a,user@b,node[1-4]:8".
std::vector<run_host> parse_hosts(std::string_view list);
std::vector<run_host> read_hostfile(std::string_view path);

/// Each rank's host. Ranks fill the slots in order, as many times over as it takes, and those of
/// one host are numbered together. With 0 ranks, each slot gets one.
std::vector<run_host> place_ranks(const std::vector<run_host>& hosts, int ranks);

}  // namespace coppice::command
