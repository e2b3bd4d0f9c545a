// Writes coppice's own network files. docs/reference/network-files.md has the format.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/model/gateways.hpp>
#include <coppice/error.hpp>
#include <coppice/formats/detail/hostlist.hpp>
#include <coppice/formats/detail/plain_text.hpp>
#include <coppice/network/description.hpp>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace coppice {
namespace detail {

/// `value` with every digit that it has, in the largest of `units` that it fills.
[[gnu::cold]] inline std::string exactly(std::uint64_t value,
                                         std::initializer_list<const char*> units) {
  const char* const* unit = units.begin();
  std::uint64_t divisor = 1;
  for (; unit + 1 != units.end() && value / divisor >= 1000; ++unit) divisor *= 1000;
  std::string decimals = concat({divisor + value % divisor});  // 1, then the digits
  decimals.front() = '.';
  decimals.erase(decimals.find_last_not_of(".0") + 1);
  return concat({"\"", value / divisor, decimals, " ", *unit, "\""});
}

class network_writer {
 public:
  [[gnu::cold]] std::string write(const network_description& in) && {
    add({"version = 1\n"});
    if (in.routing == routing::direct) add({"routing = \"direct\"\n"});
    if (!in.default_place.empty()) add_name("default_place", in.default_place);
    for (const place& entry : in.places) add_place(entry);
    for (const network_link& entry : in.links) add_link(entry);
    return std::move(out_);
  }

 private:
  static constexpr std::size_t list_width = 80;

  [[gnu::cold]] void add(std::initializer_list<text_piece> pieces) {
    for (const text_piece& piece : pieces) piece.append_to(out_);
  }

  [[noreturn]] static void refuse(const char* key, std::string_view value, const char* cause) {
    fail(errc::invalid_network, {"cannot write ", key, " = ", in_quotes(value), ": ", cause});
  }

  [[gnu::cold]] static void check_name(const char* key, std::string_view name) {
    if (const char* fault = fault_of_name(name)) refuse(key, name, concat({"it ", fault}).c_str());
  }

  [[gnu::cold]] void add_quoted(std::string_view text) {
    out_ += '"';
    for (const char c : text) {
      if (c == '"' || c == '\\') out_ += '\\';
      out_ += c;
    }
    out_ += '"';
  }

  [[gnu::cold]] void add_name(const char* key, std::string_view name) {
    check_name(key, name);
    add({key, " = "});
    add_quoted(name);
    add({"\n"});
  }

  [[gnu::cold]] static std::string text_of(duration time) {
    if (time < duration{0} || time >= forever) {
      fail(errc::invalid_network, {"cannot write a time of ", time.count(), " ns"});
    }
    return exactly(static_cast<std::uint64_t>(time.count()), {"ns", "us", "ms", "s"});
  }

  [[gnu::cold]] void add_time(const char* key, duration time) {
    add({key, " = ", text_of(time), "\n"});
  }

  [[gnu::cold]] void add_rate(const char* key, rate speed) {
    if (!speed.limited()) return add({key, " = \"unlimited\"\n"});
    add({key, " = ",
         exactly(speed.bits_per_second, {"bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"}), "\n"});
  }

  [[gnu::cold]] void add_table(const char* key, const cost_table& table) {
    if (table.empty()) return;
    constexpr std::array suffixes{"", "K", "M", "G"};
    add({key, " = ["});
    for (std::size_t i = 0; i < table.points.size(); ++i) {
      std::uint64_t size = table.points[i].bytes;
      std::size_t unit = 0;
      for (; size >= 1024 && size % 1024 == 0 && unit < 3; size /= 1024) ++unit;
      const char* const quote = unit == 0 ? "" : "\"";
      add({i % 4 == 0 ? "\n  [" : " [", quote, size, suffixes[unit], quote, ", ",
           text_of(table.points[i].time), "],"});
    }
    add({"\n]\n"});
  }

  [[gnu::cold]] void add_tables(const cost_tables& tables) {
    add_table("send_overhead", tables.send);
    add_table("receive_overhead", tables.receive);
    add_table("gap", tables.gap);
  }

  /// A long list becomes an array of lines, cut at commas outside brackets.
  [[gnu::cold]] void add_list(const char* key, std::string_view items) {
    if (items.empty()) return;
    const bool is_long = items.size() > list_width;
    add({key, is_long ? " = [\n" : " = "});
    while (!items.empty()) {
      std::size_t end = 0;
      for (; end < items.size() && (items[end] != ',' || end < list_width - 16 || !is_long);
           ++end) {
        if (items[end] == '[') end = items.find(']', end);
      }
      add({is_long ? "  " : ""});
      add_quoted(items.substr(0, end));
      add({is_long ? ",\n" : "\n"});
      items.remove_prefix(end < items.size() ? end + 1 : end);
    }
    if (is_long) add({"]\n"});
  }

  [[gnu::cold]] void add_slots(const std::vector<int>& slots) {
    if (slots.empty()) return;
    if (slots.size() == 1) return add({"slots = ", slots[0], "\n"});
    add({"slots = ["});
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (i > 0) add({i % 20 == 0 ? ",\n  " : ", "});
      add({slots[i]});
    }
    add({"]\n"});
  }

  [[gnu::cold]] void add_gateway(const place& entry) {
    if (entry.gateway_inside.empty() && entry.gateway_listen.empty() && !entry.gateway_port) {
      if (!entry.gateway.empty()) add_name("gateway", entry.gateway);
      return;
    }
    if (!has_gateway(entry)) {
      refuse("name", entry.name, "a gateway needs a site, and an address or an inside address");
    }
    static_cast<void>(addresses_of(entry));  // throws for one that would not read back
    if (!entry.gateway.empty()) add_name("gateway.address", entry.gateway);
    if (!entry.gateway_inside.empty()) add_name("gateway.inside", entry.gateway_inside);
    if (!entry.gateway_listen.empty()) add_name("gateway.listen", entry.gateway_listen);
    if (entry.gateway_port) add_rate("gateway.port", *entry.gateway_port);
  }

  [[gnu::cold]] void add_place(const place& entry) {
    add({"\n[[place]]\n"});
    add_name("name", entry.name);
    for (const std::string& host : entry.hosts) {
      check_name("hosts", host);
      if (host.find_first_of(not_in_hosts) != std::string::npos) {
        refuse("hosts", host, "a host's name cannot have a space, comma, semicolon or bracket");
      }
    }
    add_list("ranks", fold_ranks(entry.ranks));
    add_list("hosts", fold_hosts(entry.hosts));
    add_slots(entry.slots);
    if (entry.latency) add_time("latency", *entry.latency);
    if (entry.port) add_rate("port", *entry.port);
    if (entry.startup) add_time("startup", *entry.startup);
    if (entry.uplink.limited()) add_rate("uplink", entry.uplink);
    if (entry.downlink.limited()) add_rate("downlink", entry.downlink);
    if (entry.assumed) add({"assumed = true\n"});
    if (entry.uplink_limit.limited()) add_rate("uplink_limit", entry.uplink_limit);
    add_gateway(entry);
    add_tables(entry.tables);
  }

  [[gnu::cold]] void add_link(const network_link& entry) {
    add({"\n[[link]]\n"});
    add_name("from", entry.from);
    add_name("to", entry.to);
    if (entry.latency != duration{0}) add_time("latency", entry.latency);
    if (entry.bandwidth.limited()) add_rate("bandwidth", entry.bandwidth);
    if (entry.limit.limited()) add_rate("limit", entry.limit);
    if (entry.assumed) add({"assumed = true\n"});
    add_tables(entry.tables);
  }

  std::string out_;
};

}  // namespace detail

/// The text of a network file that reads back as `description`. What no file can hold, such as a
/// name with a line break, throws `errc::invalid_network`.
[[gnu::cold]] inline std::string write_network(const network_description& description) {
  return detail::network_writer().write(description);
}

}  // namespace coppice
