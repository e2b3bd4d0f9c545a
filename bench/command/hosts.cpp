#include "hosts.hpp"

#include <coppice/formats/any_network.hpp>
#include <coppice/formats/detail/hostfile.hpp>
#include <coppice/formats/detail/hostlist.hpp>
#include <coppice/formats/detail/text_file.hpp>

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>

namespace coppice::command {
namespace {

/// The names become words of the remote shell's command, which may hand them to a shell.
void check_login(const detail::hostfile_reader::login& line, const detail::import_draft& draft) {
  for (const detail::field& name : {line.host, line.user}) {
    if (name.value.starts_with('-')) draft.refuse(name, "begins with -, as an option does");
  }
  for (const char c : line.user.value) {
    if (!detail::is_letter(c) && !detail::is_digit(c) &&
        std::string_view("-_.@").find(c) == std::string_view::npos) {
      draft.refuse(line.user, "is not a user's name");
    }
  }
  const std::string_view digits = line.port.value;
  if (digits.empty()) return;
  std::uint16_t port = 0;
  if (std::from_chars(digits.begin(), digits.end(), port).ptr != digits.end() || port == 0) {
    draft.refuse(line.port, "must be a whole number from 1 to 65535");
  }
}

std::vector<run_host> hosts_in(std::string_view bytes, std::string_view source) {
  network_description unused;
  unused.source = source;
  std::vector<std::string> assumptions;
  const detail::import_draft draft{unused, assumptions};
  std::string text = detail::checked_text(bytes, unused);
  detail::tidy_spaces(text);
  std::vector<run_host> hosts;
  for (const auto& line : detail::hostfile_reader(draft).read_logins(text)) {
    check_login(line, draft);
    hosts.push_back({std::string(line.host.value), std::string(line.user.value),
                     std::string(line.port.value), line.slots});
  }
  if (hosts.empty()) draft.refuse(0, {"it lists no host that has a slot"});
  return hosts;
}

}  // namespace

std::string own_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool is_loopback(const std::string& host) {
  return detail::is_one_of(detail::lower_case(host), {"localhost", "127.0.0.1", "::1"});
}

std::vector<run_host> parse_hosts(std::string_view list) {
  if (list.find_first_of("#/") != std::string_view::npos) {  // in a hostfile, these begin comments
    detail::fail(errc::invalid_argument,
                 {detail::in_quotes(list), " is no list of hosts; for a file, use --hostfile"});
  }
  std::string lines;
  for (const std::string& host : detail::expand_hostlist(list)) lines += host + "\n";
  return hosts_in(lines, "as a hostfile");
}

std::vector<run_host> read_hostfile(std::string_view path) {
  return hosts_in(detail::read_text_file(std::string(path)), path);
}

std::vector<run_host> place_ranks(const std::vector<run_host>& hosts, int ranks) {
  int slots = 0;
  for (const run_host& host : hosts) slots += host.slots;
  if (slots == 0) return {};
  if (ranks == 0 && slots > most_started) {
    detail::fail(errc::invalid_argument, {"the hosts have ", slots, " slots, and the most is ",
                                          most_started, " ranks: give fewer with -n"});
  }
  const int rounds = ranks == 0 ? 1 : ranks / slots;
  int rest = ranks % slots;
  std::vector<run_host> placed;
  for (const run_host& host : hosts) {
    const int extra = std::min(rest, host.slots);
    rest -= extra;
    placed.insert(placed.end(), rounds * host.slots + extra, host);
  }
  return placed;
}

}  // namespace coppice::command
