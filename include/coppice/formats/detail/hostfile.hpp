// The hostfiles of Open MPI ("node1 slots=8") and of MPICH ("node1:8").
#pragma once

#include <coppice/formats/detail/hostlist.hpp>
#include <coppice/formats/detail/import_draft.hpp>

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace coppice::detail {

class hostfile_reader {
 public:
  /// A line, as a launcher needs it. A setting that the line lacks has no value.
  struct login {
    field host{};
    field user{};
    field port{};
    int slots = -1;
  };

  explicit hostfile_reader(const import_draft& draft) : draft_(draft) {}

  /// The lines in their order, without those of excluded hosts.
  [[gnu::cold]] std::vector<login> read_logins(std::string& text) {
    std::vector<login> logins;
    read_lines(text, &logins);
    std::erase_if(logins, [&](const login& one) {
      return hosts_[names_.find(lower_case(one.host.value))].excluded;
    });
    return logins;
  }

  [[gnu::cold]] void read(std::string& text) {
    read_lines(text, nullptr);
    place& all = draft_.add_place("cluster", 0);
    all.latency = std::chrono::microseconds(20);
    draft_.net.default_place = all.name;
    bool uneven = false;
    for (const host& entry : hosts_) {
      if (entry.excluded) continue;
      all.hosts.emplace_back(entry.name);
      all.slots.push_back(entry.slots);
      uneven = uneven || entry.slots != all.slots.front();
    }
    if (all.hosts.empty()) draft_.refuse(0, {"it lists no host"});
    if (!uneven) all.slots.resize(counted_ ? 1 : 0);
    draft_.assume(
        "the hosts of a hostfile share one switch, 20 us apart, with ports of 10 Gbit/s; a "
        "running job's ranks are all on it, whatever their hosts");
  }

 private:
  struct host {
    std::string_view name;
    int slots = 0;
    bool excluded = false;
  };

  [[gnu::cold]] void read_lines(std::string& text, std::vector<login>* logins) {
    blank_c_comments(text);
    std::string_view rest = text;
    for (int line = 1; !rest.empty(); ++line) {
      const login found = read_line(take_line(rest), line);
      if (logins && found.slots > 0) logins->push_back(found);
    }
  }

  [[gnu::cold]] void blank_c_comments(std::string& text) const {
    int line = 1;
    int opened = 0;  // the line of the /* that we are in
    bool to_line_end = false;
    for (std::size_t i = 0; i < text.size(); ++i) {
      char& c = text[i];
      char& next = text[i + 1];
      if (c == '\n') {
        ++line;
        to_line_end = false;
      } else if (opened != 0) {
        if (c == '*' && next == '/') {
          opened = 0;
          next = ' ';
        }
        c = ' ';
      } else if (to_line_end || c == '#' || (c == '/' && next == '/')) {
        to_line_end = true;
        c = ' ';
      } else if (c == '/' && next == '*') {
        opened = line;
        c = next = ' ';
      }
    }
    if (opened != 0) draft_.refuse(opened, {"this /* has no */"});
  }

  [[gnu::cold]] int count_of(const field& item) const {
    int count = item.value.empty() ? -1 : 0;
    for (const char c : item.value) {
      count = is_digit(c) && count >= 0 && count <= most_ranks ? count * 10 + (c - '0') : -1;
    }
    static_assert(most_ranks == 4'194'304);
    if (count < 0 || count > most_ranks) {
      draft_.refuse(item, "must be a whole number from 0 to 4194304");
    }
    return count;
  }

  /// The slots that the rest of a line gives, or -1.
  [[gnu::cold]] int read_settings(std::string_view rest, int line, int slots, login& found) const {
    int most = -1;
    while (!rest.empty()) {
      const field item = take_setting(rest, line);
      if (is_among(item.key, "slots cpu count")) {
        if (slots >= 0) draft_.refuse(item, "is this line's second count");
        slots = count_of(item);
      } else if (is_among(item.key, "max_slots max-slots slots_max slots-max")) {
        most = count_of(item);
      } else if (!is_among(item.key, "user username binding ifhn port") || item.value.empty()) {
        draft_.refuse_key(item, R"(a hostfile's lines are like "node1 slots=8" or "node1:8")");
      } else if (is_among(item.key, "user username")) {
        found.user = item;
      } else if (is_among(item.key, "port")) {
        found.port = item;
      }
    }
    return slots >= 0 ? slots : most;
  }

  [[gnu::cold]] login read_line(std::string_view rest, int line) {
    login found;
    if (rest.empty()) return found;
    const bool excluded = skip(rest, '^');
    // One colon starts a count, and more make an IPv6 address.
    std::string_view word = rest;
    word = take_until(word, " \t");
    const bool is_ipv6 = word.find(':') != word.rfind(':');
    field name{"host", take_until(rest, is_ipv6 ? " \t" : ": \t"), line};
    if (const std::size_t at = name.value.find('@'); at != std::string_view::npos) {
      found.user = {"user", name.value.substr(0, at), line};
      name.value.remove_prefix(at + 1);
    }
    for (const char c : name.value) {
      if (!is_letter(c) && !is_digit(c) &&
          std::string_view("-_.:%").find(c) == std::string_view::npos) {
        draft_.refuse(name, "is not a host's name; a hostfile has one on each line");
      }
    }
    if (const char* fault = fault_of_name(name.value)) draft_.refuse(name, fault);
    skip_any(rest, " \t");
    int slots = -1;
    if (skip(rest, ':')) {
      skip_any(rest, " \t");
      slots = count_of({"count", take_until(rest, " \t"), line});
      skip_any(rest, " \t");
      if (!rest.empty() && is_digit(rest.front()) && is_digit(name.value.front())) {
        draft_.refuse(line,
                      {"these are MPICH's coordinates, which name no hosts and are not read"});
      }
    }
    slots = read_settings(rest, line, slots, found);

    const auto id = static_cast<std::size_t>(names_.number(lower_case(name.value)));
    if (id == most_hosts) draft_.refuse(name, "passes the limit of 1048576 hosts");
    counted_ = counted_ || (!excluded && (slots >= 0 || id < hosts_.size()));
    if (id == hosts_.size()) hosts_.push_back({name.value});
    hosts_[id].excluded = hosts_[id].excluded || excluded;
    if (excluded) return found;
    if (slots < 0) {
      draft_.assume_of("a line with no count, such as that of {}, is one slot", name.value);
      slots = 1;
    }
    hosts_[id].slots += slots;
    total_ += slots;
    if (total_ > most_ranks) draft_.refuse(name, "passes the limit of 4194304 slots");
    found.host = name;
    found.slots = slots;
    return found;
  }

  const import_draft& draft_;
  name_index names_;
  std::vector<host> hosts_;
  int total_ = 0;
  bool counted_ = false;  // whether the file says anything of slots
};

}  // namespace coppice::detail
