// Reads coppice's own network files. docs/reference/network-files.md has the format.
#pragma once

#include <coppice/detail/base/quantities.hpp>
#include <coppice/detail/model/gateways.hpp>
#include <coppice/detail/model/place_graph.hpp>
#include <coppice/detail/model/placement.hpp>
#include <coppice/error.hpp>
#include <coppice/formats/detail/hostlist.hpp>
#include <coppice/formats/detail/text_file.hpp>
#include <coppice/network/description.hpp>

#include <toml++/toml.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice {
namespace detail {

class network_reader {
 public:
  explicit network_reader(std::string_view source) { result_.source = source; }

  network_description read(std::string_view text) && {
    const toml::table file = parse_toml(text);
    // The version comes first: a newer file is bound to have unknown keys.
    if (const toml::node* version = find(file, "version")) check_version({"version", *version});
    for (const auto& [key, value] : file) {
      const std::string word = key_of(file, key.str(), value);
      const setting item{word, value};
      if (item.key == "routing") {
        result_.routing = routing_of(item);
      } else if (!is_one_of(item.key, {"version", "default_place", "place", "link"})) {
        refuse_key(item,
                   "the top level has version, routing, default_place, [[place]] and [[link]]");
      }
    }
    for (const toml::node& entry : entries(file, "place")) read_place(*entry.as_table());
    if (result_.places.empty()) reject(result_, 0, {"there is no [[place]]"});
    const place_graph places = check_places();
    if (const toml::node* name = find(file, "default_place")) {
      result_.default_place = place_named({"default_place", *name}, places);
    }
    for (const toml::node& entry : entries(file, "link")) read_link(*entry.as_table(), places);
    static_cast<void>(place_graph(result_));  // checks the links against each other
    return std::move(result_);
  }

 private:
  struct setting {
    std::string_view key;
    const toml::node& value;
  };

  static int line_of(const toml::node& node) { return static_cast<int>(node.source().begin.line); }

  /// The value of a lower-case key, in whatever case the table has it.
  [[gnu::noinline]] static const toml::node* find(const toml::table& table, std::string_view word) {
    for (const auto& [key, value] : table) {
      if (key.str().size() == word.size() && lower_case(key.str()) == word) return &value;
    }
    return nullptr;
  }

  [[gnu::noinline]] std::string key_of(const toml::table& table, std::string_view key,
                                       const toml::node& value) const {
    std::string word = lower_case(key);
    if (find(table, word) != &value) {
      reject(result_, line_of(value), {in_quotes(key), " is also spelt in another case; use one"});
    }
    return word;
  }

  static std::string shown(const toml::node& value) {
    if (const auto* text = value.as_string()) return in_quotes(text->get());
    if (const auto* number = value.as_integer()) return concat({number->get()});
    if (const auto* truth = value.as_boolean()) return truth->get() ? "true" : "false";
    if (const auto* real = value.as_floating_point()) {
      std::string digits = std::to_string(real->get());
      while (digits.ends_with('0') && !digits.ends_with(".0")) digits.pop_back();
      return digits;
    }
    if (value.is_array()) return "[...]";
    return value.is_table() ? "{...}" : "a date or time";
  }

  [[noreturn]] void refuse(const setting& item, std::string_view cause) const {
    reject(result_, line_of(item.value), {item.key, " = ", shown(item.value), " ", cause});
  }

  [[noreturn]] void refuse_key(const setting& item, std::string_view known) const {
    reject(result_, line_of(item.value),
           {"unknown key ", in_quotes(item.key), " (set to ", shown(item.value), "); ", known});
  }

  /// Gives a value's own complaint, which starts by quoting the value, its line and key.
  [[noreturn]] void refuse(const setting& item, const error& complaint) const {
    reject(result_, line_of(item.value), {item.key, " = ", complaint.what()});
  }

  /// toml++ recurses once per part of a dotted key, without limit.
  void check_key_depth(std::string_view text) const {
    constexpr int most_dots = 256;
    int line = 1;
    int dots = 0;
    char closer = 0;  // what ends the string or comment that we are in
    for (std::size_t i = 0; i < text.size(); ++i) {
      const char c = text[i];
      if (c == '\n') {
        ++line;
        dots = 0;
        closer = 0;
      } else if (closer != 0) {
        if (closer == '"' && c == '\\' && !text.substr(i + 1).starts_with('\n')) ++i;
        if (c == closer) closer = 0;
      } else if (c == '"' || c == '\'' || c == '#') {
        closer = c == '#' ? '\n' : c;
      } else if (c == ',') {
        dots = 0;
      } else if (c == '.' && ++dots > most_dots) {
        reject(result_, line, {"a key has more than ", most_dots, " parts"});
      }
    }
  }

  static std::string_view line_at(std::string_view text, int line) {
    for (; line > 1; --line) text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
    return trimmed(text.substr(0, text.find('\n')));
  }

  toml::table parse_toml(std::string_view bytes) const {
    const std::string text = checked_text(bytes, result_);
    check_key_depth(text);
    try {
      return toml::parse(text);
    } catch (const toml::parse_error& mistake) {
      const auto line = static_cast<int>(mistake.source().begin.line);
      reject(result_, line,
             {in_quotes(line_at(text, line)), " is not valid TOML: ", mistake.description()});
    }
  }

  const toml::array& entries(const toml::table& file, std::string_view key) const {
    const toml::node* value = find(file, key);
    if (!value) return no_entries_;
    const toml::array* list = value->as_array();
    if (!list || !(list->empty() || list->is_array_of_tables())) {
      reject(result_, line_of(*value), {"each ", key, " must start with [[", key, "]]"});
    }
    return *list;
  }

  void check_version(const setting& item) const {
    const auto* number = item.value.as_integer();
    if (!number || number->get() < 1) refuse(item, "is not a version; write version = 1");
    if (number->get() > 1) refuse(item, "is newer than this coppice, which reads version 1");
  }

  routing routing_of(const setting& item) const {
    const std::string word = lower_case(text_of(item));
    if (word == "direct") return routing::direct;
    if (word != "network") refuse(item, R"(must be "network" or "direct")");
    return routing::network;
  }

  std::string_view text_of(const setting& item) const {
    const auto* text = item.value.as_string();
    if (!text) refuse(item, "must be text in quotes");
    return trimmed(text->get());
  }

  std::string name_of(const setting& item) const {
    const std::string_view name = text_of(item);
    if (const char* fault = fault_of_name(name)) refuse(item, fault);
    return std::string(name);
  }

  /// Case counts only where it tells two places apart.
  std::string place_named(const setting& item, const place_graph& places) {
    std::string name = name_of(item);
    if (places.find(name) >= 0) return name;
    if (in_lower_case_.empty()) {
      for (int id = 1; id < std::ssize(places.nodes()); ++id) {
        int& known = in_lower_case_[lower_case(places.nodes()[id].name)];
        known = known == 0 ? id : -1;
      }
    }
    const int id = in_lower_case_[lower_case(name)];
    if (id <= 0) refuse(item, "is an unknown place");
    return places.nodes()[id].name;
  }

  bool truth_of(const setting& item) const {
    const auto* truth = item.value.as_boolean();
    if (!truth) refuse(item, "must be true or false, without quotes");
    return truth->get();
  }

  template <class Quantity>
  Quantity parsed(const setting& item, Quantity (&parse)(std::string_view)) const {
    const std::string text(item.value.is_number() ? shown(item.value) : text_of(item));
    try {
      return parse(text);
    } catch (const error& complaint) {
      refuse(item, complaint);
    }
  }

  cost_table table_of(const setting& item) const {
    constexpr const char* form = R"(must list sizes and times, like [[0, "5 us"], ["1M", "1 ms"]])";
    const toml::array* rows = item.value.as_array();
    if (!rows || rows->empty()) refuse(item, form);
    cost_table table;
    for (const toml::node& row : *rows) {
      const toml::array* pair = row.as_array();
      if (!pair || pair->size() != 2) refuse({item.key, row}, form);
      const setting size{item.key, pair->front()};
      const std::uint64_t bytes = parsed(size, parse_size);
      if (!table.empty() && bytes <= table.points.back().bytes) {
        refuse(size, "must be larger than the size before it");
      }
      table.points.push_back({bytes, parsed({item.key, pair->back()}, parse_duration)});
    }
    return table;
  }

  /// Whether the key is one of the tables'.
  bool read_table(const setting& item, cost_tables& tables) const {
    cost_table* table = nullptr;
    if (item.key == "send_overhead") table = &tables.send;
    if (item.key == "receive_overhead") table = &tables.receive;
    if (item.key == "gap") table = &tables.gap;
    if (table) *table = table_of(item);
    return table != nullptr;
  }

  void read_list(const setting& item, place& entry) {
    if (item.key == "slots") {
      const auto* count = item.value.as_integer();
      if (!count || count->get() < 0 || count->get() > most_ranks) {
        refuse(item, concat({"must be a whole number from 0 to ", most_ranks}));
      }
      entry.slots.push_back(static_cast<int>(count->get()));
      return;
    }
    const bool of_ranks = item.key == "ranks";
    const std::string text(of_ranks && item.value.is_integer() ? shown(item.value) : text_of(item));
    try {
      const list_reader list(text);
      if (of_ranks) {
        list.append_ranks(entry.ranks, most_ranks - listed_ranks_ - entry.ranks.size());
      } else {
        list.append_hosts(entry.hosts, most_hosts - listed_hosts_ - entry.hosts.size());
      }
    } catch (const error& complaint) {
      refuse(item, complaint);
    }
  }

  void read_members(const setting& item, place& entry) {
    const toml::array* lists = item.value.as_array();
    if (!lists) {
      read_list(item, entry);
      return;
    }
    for (const toml::node& list : *lists) read_list({item.key, list}, entry);
  }

  rate limit_of(const setting& item) const {
    const rate limit = parsed(item, parse_rate);
    if (limit == rate{0}) refuse(item, R"(would let nothing pass; for none, write "unlimited")");
    return limit;
  }

  std::string address_of(const setting& item) const {
    std::string text = name_of(item);
    const std::optional<host_and_port> parts = split_address(text);
    if (!parts || (parts->host.empty() && item.key != "listen")) refuse(item, address_form);
    return text;
  }

  void read_gateway(const setting& whole, place& entry) const {
    const toml::table* table = whole.value.as_table();
    if (!table) {
      entry.gateway = name_of(whole);
      return;
    }
    for (const auto& [key, value] : *table) {
      const std::string word = key_of(*table, key.str(), value);
      const setting item{word, value};
      if (item.key == "address") {
        entry.gateway = address_of(item);
      } else if (item.key == "inside") {
        entry.gateway_inside = address_of(item);
      } else if (item.key == "listen") {
        entry.gateway_listen = address_of(item);
      } else if (item.key == "port") {
        entry.gateway_port = rate_of_gateway(item);
      } else {
        refuse_key(item, "a gateway has address, inside, listen and port");
      }
    }
    if (entry.gateway.empty() && entry.gateway_inside.empty()) {
      refuse(whole, "needs an address, or inside if the site can only dial out");
    }
  }

  rate rate_of_gateway(const setting& item) const {
    if (item.value.is_integer()) {
      refuse(item, R"(must be a rate, like "1 Gbit/s"; a TCP port goes in the address)");
    }
    const rate port = parsed(item, parse_rate);
    if (port == rate{0}) refuse(item, "would cut the site off");
    return port;
  }

  void read_place_key(const setting& item, place& entry) {
    if (item.key == "name") {
      entry.name = name_of(item);
    } else if (is_one_of(item.key, {"ranks", "hosts", "slots"})) {
      read_members(item, entry);
    } else if (item.key == "latency") {
      entry.latency = parsed(item, parse_duration);
    } else if (item.key == "startup") {
      entry.startup = parsed(item, parse_duration);
    } else if (item.key == "port") {
      entry.port = parsed(item, parse_rate);
      if (entry.port == rate{0}) refuse(item, "would cut every host off");
    } else if (item.key == "uplink") {
      entry.uplink = parsed(item, parse_rate);
    } else if (item.key == "downlink") {
      entry.downlink = parsed(item, parse_rate);
    } else if (item.key == "gateway") {
      read_gateway(item, entry);
    } else if (is_one_of(item.key, {"uplink_limit", "limit"})) {
      entry.uplink_limit = limit_of(item);
    } else if (item.key == "assumed") {
      entry.assumed = truth_of(item);
    } else if (!read_table(item, entry.tables)) {
      refuse_key(item,
                 "a place has name, ranks, hosts, slots, latency, port, uplink, downlink, assumed, "
                 "uplink_limit, startup, gateway, send_overhead, receive_overhead and gap");
    }
  }

  void read_place(const toml::table& table) {
    place entry{.line = line_of(table)};
    for (const auto& [key, value] : table) {
      read_place_key({key_of(table, key.str(), value), value}, entry);
    }
    const toml::node* name = find(table, "name");
    if (!name) reject(result_, entry.line, {"this place has no name"});
    if (const toml::node* limit = find(table, "limit"); limit && find(table, "uplink_limit")) {
      refuse({"limit", *limit}, "is another name for uplink_limit; use one");
    }
    const toml::node* gateway = find(table, "gateway");
    if (gateway && gateway->is_table() && !has_gateway(entry)) {
      refuse({"gateway", *gateway}, "belongs to a site, which is a place with no / in its name");
    }
    const toml::node* members = find(table, find(table, "ranks") ? "ranks" : "hosts");
    name_lines_.push_back(line_of(*name));
    member_lines_.push_back(members ? line_of(*members) : entry.line);
    listed_ranks_ += entry.ranks.size();
    listed_hosts_ += entry.hosts.size();
    result_.places.push_back(std::move(entry));
  }

  void swap_lines(std::vector<int>& lines) {
    for (std::size_t i = 0; i < lines.size(); ++i) std::swap(result_.places[i].line, lines[i]);
  }

  /// Runs the model's own checks, pointing each at the line of the key that it is about.
  place_graph check_places() {
    swap_lines(name_lines_);
    place_graph places(result_);
    swap_lines(name_lines_);
    swap_lines(member_lines_);
    static_cast<void>(membership(result_, places));
    swap_lines(member_lines_);
    return places;
  }

  void read_link(const toml::table& table, const place_graph& places) {
    network_link entry{.line = line_of(table)};
    for (const auto& [key, value] : table) {
      const std::string word = key_of(table, key.str(), value);
      const setting item{word, value};
      if (item.key == "from" || item.key == "to") {
        (item.key == "from" ? entry.from : entry.to) = place_named(item, places);
      } else if (item.key == "assumed") {
        entry.assumed = truth_of(item);
      } else if (item.key == "latency") {
        entry.latency = parsed(item, parse_duration);
      } else if (item.key == "bandwidth") {
        entry.bandwidth = parsed(item, parse_rate);
      } else if (item.key == "limit") {
        entry.limit = limit_of(item);
      } else if (!read_table(item, entry.tables)) {
        refuse_key(item,
                   "a link has from, to, latency, bandwidth, limit, assumed, send_overhead, "
                   "receive_overhead and gap");
      }
    }
    if (entry.from.empty() || entry.to.empty()) {
      reject(result_, entry.line,
             {"this link has no \"", entry.from.empty() ? "from" : "to", "\""});
    }
    result_.links.push_back(std::move(entry));
  }

  network_description result_;
  toml::array no_entries_;
  std::map<std::string, int> in_lower_case_;  // places, once a name has missed
  std::vector<int> name_lines_;
  std::vector<int> member_lines_;
  std::size_t listed_ranks_ = 0;
  std::size_t listed_hosts_ = 0;
};

}  // namespace detail

/// Reads the text of a network file. A mistake throws `errc::invalid_network`, with `source_name`,
/// the line and the cause.
inline network_description parse_network(std::string_view text, std::string_view source_name) {
  return detail::network_reader(source_name).read(text);
}

inline network_description read_network(const std::string& path) {
  return parse_network(detail::read_text_file(path), path);
}

}  // namespace coppice
