// Sites and the edges between them, from a graph or a table, and what is assumed to complete them.
#pragma once

#include <coppice/core/list.hpp>
#include <coppice/core/min_queue.hpp>
#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/measures.hpp>
#include <coppice/formats/detail/plain_text.hpp>
#include <coppice/network/topology.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

namespace coppice::detail {

class site_graph {
 public:
  static constexpr int most_sites = 16'384;
  static constexpr std::size_t most_edges = 262'144;

  struct site {
    field name{};
    std::array<double, 2> position{};  ///< Latitude and longitude, in radians.
    int coordinates = 0;               ///< A bit for each that is known.
    bool has_host = true;
  };

  struct reading {
    field given{};
    heading column{};
  };

  struct edge {
    int from = 0;
    int to = 0;
    int line = 0;
    bool directed = true;
    std::array<reading, 2> readings{};  ///< By `heading::rate` and `heading::time`.
    std::string_view label{};
  };

  list<site> sites;
  list<edge> edges;
  bool measured = false;       ///< Edges are trials between two hosts, not cables.
  bool comma_is_free = false;  ///< Semicolons part the cells, as where decimals have commas.

  explicit site_graph(const import_draft& draft) : draft_(draft) {}
  [[gnu::noinline]] ~site_graph() = default;

  [[gnu::noinline]] void add_site(const field& name) {
    if (sites.size() == most_sites) draft_.refuse(name, "passes the limit of 16384 sites");
    sites.push_back({name});
  }

  [[gnu::noinline]] void add_edge(const edge& added) {
    if (edges.size() == most_edges) draft_.refuse(added.line, {"it has over 262144 edges"});
    edges.push_back(added);
  }

  void finish() {
    add_places();
    edges.remove_if([](const edge& e) { return e.from == e.to; });
    values_.resize(edges.size());
    read_values(heading::rate);
    read_values(heading::time);
    fill_gaps(heading::rate);
    fill_gaps(heading::time);
    add_links();
    check_reach();
    if (measured) limit_sites();
  }

 private:
  static constexpr std::int64_t unknown = -1;
  static constexpr std::int64_t million = 1'000'000;

  struct values {
    std::array<std::int64_t, 2> of{unknown, unknown};  // in bit/s and ns
    bool assumed = false;
    bool bare = false;  // the rate has no unit
  };

  struct arc {
    int from = 0;
    int to = 0;
  };

  [[gnu::noinline]] static void make_unique(std::string& name, name_index& taken, int id) {
    while (!taken.add(lower_case(name))) name += concat({"-", id});
  }

  /// A name that a machine could have, so that the testbed's hosts find their places.
  static std::string host_for(std::string_view name) {
    std::string host;
    bool gap = false;
    for (const char c : name.substr(0, 48)) {
      const bool fits = is_letter(c) || is_digit(c) || (!host.empty() && (c == '.' || c == '_'));
      if (fits && gap && !host.empty()) host.push_back('-');
      if (fits) host.push_back(c);
      gap = !fits;
    }
    if (host.find_first_not_of("0123456789") == std::string::npos) host.insert(0, "site");
    return host;
  }

  void add_places() {
    name_index places;
    name_index hosts;
    for (const site& one : sites) {
      std::string name(one.name.value);
      for (char& c : name) {
        if (c == '/') c = '-';  // or it would nest
        if (is_space(c)) c = ' ';
      }
      make_unique(name, places, places.size());
      if (const char* fault = fault_of_name(name)) draft_.refuse(one.name, fault);
      if (name != one.name.value) {
        draft_.assume_of("a name that repeats or has a slash is changed, as to {}", name);
      }
      place& added = draft_.add_place(name, one.name.line);
      if (!one.has_host) continue;
      name = host_for(name);
      make_unique(name, hosts, places.size() - 1);
      added.hosts.push_back(std::move(name));
    }
    if (hosts.size() == 0) draft_.refuse(0, {"it has no site"});
    draft_.assume("each site has one host; a running rank names its site in COPPICE_PLACE");
  }

  /// The mark that the file's numbers show to be the decimal one, or 0.
  char decimal_mark() const {
    char mark = 0;
    for (const edge& e : edges) {
      for (const reading& one : e.readings) {
        const char shown = written_number(one.given.value).decimal_mark;
        if (shown != 0 && mark != 0 && shown != mark) return 0;
        if (shown != 0) mark = shown;
      }
    }
    return mark;
  }

  /// A rate with no unit counts in Mbit/s, until all have been seen.
  std::int64_t value_of(const reading& one, char usual_mark, values& into) const {
    const bool is_rate = one.column.holds == heading::rate;
    const written_number number(one.given.value);
    char mark = number.decimal_mark != 0 ? number.decimal_mark : usual_mark;
    if (mark == 0 && number.doubtful_mark != 0) {
      mark = number.doubtful_mark;
      if (comma_is_free) {
        draft_.assume_of("the mark in a number such as {} is a decimal one", one.given.value);
      } else if (mark == ',') {
        draft_.refuse(one.given, "could have decimals or thousands; write it without a comma");
      }
    }
    if (one.column.unclear_unit) draft_.refuse(one.given, "could be bits or bytes");
    const std::string text = number.plain(one.given.value, mark);
    try {
      const quantity given(text, is_rate ? R"("940" or "940 Mbit/s")" : R"("3.5" or "3.5 ms")");
      std::uint64_t unit = one.column.unit;
      if (!given.unit().empty()) {
        if (!is_rate) return parse_duration(text).count();
        return static_cast<std::int64_t>(
            std::min<std::uint64_t>(parse_rate(text).bits_per_second, forever.count()));
      }
      if (unit == 0) {
        unit = million;
        into.bare = into.bare || is_rate;
        if (!is_rate) draft_.assume_of("times with no unit, as in {}, are in ms", one.given.key);
      }
      const std::uint64_t most = is_rate ? std::uint64_t{1} << 62 : forever.count() - 1;
      return static_cast<std::int64_t>(given.scaled(unit, most));
    } catch (const error& complaint) {
      draft_.refuse(one.given, text, complaint);
    }
  }

  void read_values(heading::kind kind) {
    const char mark = decimal_mark();
    bool in_bits = false;
    for (std::size_t i = 0; i < edges.size(); ++i) {
      const reading& one = edges[i].readings[kind];
      if (one.given.value.empty()) continue;
      std::int64_t& value = values_[i].of[kind];
      value = value_of(one, mark, values_[i]);
      in_bits = in_bits || (values_[i].bare && value > million * million);
      if (kind == heading::rate) continue;
      if (one.column.round_trip) value /= 2;
      draft_.assume_of(one.column.round_trip ? "latencies are half of the round trips in {}"
                                             : "the times in {} are one way",
                       one.given.key);
    }
    for (std::size_t i = 0; i < edges.size() && kind == heading::rate; ++i) {
      if (!values_[i].bare) continue;
      values_[i].assumed = true;
      if (in_bits) values_[i].of[kind] = (values_[i].of[kind] + million / 2) / million;
      draft_.assume_of(in_bits ? "rates with no unit, as in {}, are in bit/s, going by their size"
                               : "rates with no unit, as in {}, are in Mbit/s, going by their size",
                       edges[i].readings[kind].given.key);
    }
  }

  /// What else the file says of an edge that lacks this value.
  std::int64_t estimate(const edge& e, heading::kind kind) const {
    if (kind == heading::rate) {
      const auto labelled = static_cast<std::int64_t>(rate_in_label(e.label));
      if (labelled == 0) return unknown;
      draft_.assume_of("an edge with no rate has that in its label, such as {}", e.label);
      return labelled;
    }
    if ((sites[e.from].coordinates & sites[e.to].coordinates) != 3) return unknown;
    draft_.assume("latencies are 50 us plus 5 us for each km between the sites' coordinates");
    const auto& [north, east] = sites[e.from].position;
    const auto& [other_north, other_east] = sites[e.to].position;
    const double cosine = std::sin(north) * std::sin(other_north) +
                          std::cos(north) * std::cos(other_north) * std::cos(east - other_east);
    const double km = 6371 * std::acos(std::clamp(cosine, -1.0, 1.0));
    return 1000 * (50 + static_cast<std::int64_t>(5 * km));
  }

  void fill_gaps(heading::kind kind) {
    const bool is_rate = kind == heading::rate;
    min_queue known;
    int count = 0;
    for (std::size_t i = 0; i < edges.size(); ++i) {
      std::int64_t& value = values_[i].of[kind];
      if (value == unknown) {
        values_[i].assumed = values_[i].assumed || is_rate;
        value = estimate(edges[i], kind);
      }
      if (value > 0) known.push(value, count++);
    }
    std::int64_t usual = is_rate ? 1000 * million : 10 * million;
    for (int i = 0; i < (count + 1) / 2; ++i) usual = known.pop().key;
    const std::string said = concat({is_rate ? format_rate({static_cast<std::uint64_t>(usual)})
                                             : format_duration(duration{usual}),
                                     count > 0 ? ", the median of the others" : ""});
    for (values& one : values_) {
      if (one.of[kind] != unknown) continue;
      one.of[kind] = usual;
      draft_.assume(
          is_rate ? "a link of unknown rate carries {}" : "a link of unknown latency takes {}",
          said);
    }
  }

  static std::string_view key_of(const arc& ends) {
    return {reinterpret_cast<const char*>(&ends), sizeof ends};
  }

  void add_link(const arc& ends, const values& given, int line) {
    const rate speed{static_cast<std::uint64_t>(given.of[heading::rate])};
    const duration latency{given.of[heading::time]};
    auto& links = draft_.net.links;
    const auto id = static_cast<std::size_t>(pairs_.number(key_of(ends)));
    if (id == links.size()) {
      network_link added{.latency = latency, .bandwidth = {0}, .line = line};
      added.from = draft_.net.places[ends.from].name;
      added.to = draft_.net.places[ends.to].name;
      links.push_back(std::move(added));
      arcs_.push_back(ends);
    } else {
      draft_.assume(measured ? "a pair that is measured again, as on line {}, has its best figures"
                             : "parallel edges, as on line {}, add their rates",
                    std::to_string(line));
    }
    network_link& link = links[id];
    const std::uint64_t sum = link.bandwidth.bits_per_second + speed.bits_per_second;
    link.bandwidth =
        measured ? std::max(link.bandwidth, speed) : rate{std::min(sum, std::uint64_t{1} << 62)};
    link.latency = std::min(link.latency, latency);
    link.assumed = link.assumed || given.assumed;
  }

  void add_links() {
    bool all_undirected = true;
    for (const edge& e : edges) all_undirected = all_undirected && !e.directed;
    for (std::size_t i = 0; i < edges.size(); ++i) {
      const edge& e = edges[i];
      const bool turned = all_undirected && e.from > e.to;
      add_link(turned ? arc{e.to, e.from} : arc{e.from, e.to}, values_[i], e.line);
      if (!all_undirected && !e.directed) add_link({e.to, e.from}, values_[i], e.line);
    }
    // Each direction gets an arc, which names the link that serves it.
    const int stated = pairs_.size();
    for (int id = 0; id < stated; ++id) link_of_.push_back(id);
    for (int id = 0; id < stated; ++id) {
      const arc back{arcs_[id].to, arcs_[id].from};
      if (!pairs_.add(key_of(back))) continue;
      arcs_.push_back(back);
      link_of_.push_back(id);
      if (!all_undirected) draft_.assume("a direction that is not given is like its opposite");
    }
    if (arcs_.size() < sites.size() * (sites.size() - 1)) {
      draft_.assume("sites with no link between them talk along the chain of least latency");
    }
  }

  rate rate_of(std::size_t arc_id) const { return draft_.net.links[link_of_[arc_id]].bandwidth; }

  /// Our own format would join what is cut off through an unlimited core.
  void check_reach() const {
    std::size_t first = 0;
    while (!sites[first].has_host) ++first;
    for (const bool outward : {true, false}) {
      std::vector<int> last_arc(sites.size(), -1);  // of each site, and then the one before
      std::vector<int> arc_before(arcs_.size(), -1);
      for (std::size_t id = 0; id < arcs_.size(); ++id) {
        if (rate_of(id) == rate{0}) continue;
        int& last = last_arc[outward ? arcs_[id].from : arcs_[id].to];
        arc_before[id] = last;
        last = static_cast<int>(id);
      }
      constexpr int reached = -2;
      for (std::vector<int> open(1, static_cast<int>(first)); !open.empty();) {
        int id = std::exchange(last_arc[open.back()], reached);
        open.pop_back();
        for (; id >= 0; id = arc_before[id])
          open.push_back(outward ? arcs_[id].to : arcs_[id].from);
      }
      for (std::size_t id = 0; id < sites.size(); ++id) {
        if (last_arc[id] == reached || !sites[id].has_host) continue;
        draft_.refuse(sites[id].name, concat({"is unreachable: no chain of links leads ",
                                              outward ? "to it from " : "from it to ",
                                              in_quotes(sites[first].name.value)}));
      }
    }
  }

  /// Each pair was measured alone, but one site's transfers share its way out.
  void limit_sites() const {
    auto& places = draft_.net.places;
    for (place& one : places) {
      if (!arcs_.empty()) one.uplink = one.downlink = {0};
      one.assumed = true;
    }
    for (std::size_t id = 0; id < arcs_.size(); ++id) {
      place& from = places[arcs_[id].from];
      place& to = places[arcs_[id].to];
      from.uplink = std::max(from.uplink, rate_of(id));
      to.downlink = std::max(to.downlink, rate_of(id));
    }
    for (place& one : places) {
      const rate best = std::max(one.uplink, one.downlink);
      if (best > default_port && best.limited()) one.port = best;
    }
    draft_.assume("all that leaves a site shares its best rate out, and likewise in");
  }

  const import_draft& draft_;
  list<values> values_;  // by edge
  name_index pairs_;     // numbers the arcs
  list<arc> arcs_;
  std::vector<int> link_of_;
};

}  // namespace coppice::detail
