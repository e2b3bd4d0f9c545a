// Sites and the edges between them, from a graph or a table, made into places and links.
#pragma once

#include <coppice/detail/model/topology.hpp>
#include <coppice/formats/detail/edge_values.hpp>
#include <coppice/formats/detail/import_draft.hpp>
#include <coppice/formats/detail/measures.hpp>
#include <coppice/formats/detail/plain_text.hpp>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace coppice::detail {

class site_graph {
 public:
  static constexpr int most_sites = 16'384;
  static constexpr std::size_t most_edges = 262'144;

  using site = graph_site;
  using edge = graph_edge;

  std::vector<site> sites;
  std::vector<edge> edges;
  bool measured = false;       ///< Edges are trials between two hosts, not cables.
  bool comma_is_free = false;  ///< Semicolons part the cells, as where decimals have commas.

  explicit site_graph(const import_draft& draft) : draft_(draft) {}
  [[gnu::cold]] ~site_graph() = default;

  [[gnu::cold]] void add_site(const field& name) {
    if (sites.size() == most_sites) draft_.refuse(name, "passes the limit of 16384 sites");
    sites.push_back({name});
  }

  [[gnu::cold]] void add_edge(const edge& added) {
    if (edges.size() == most_edges) draft_.refuse(added.line, {"it has over 262144 edges"});
    edges.push_back(added);
  }

  [[gnu::cold]] void finish() {
    add_places();
    std::erase_if(edges, [](const edge& e) { return e.from == e.to; });
    forget_zero_times();
    edge_valuer(draft_, sites, edges, comma_is_free, values_).fill(measured);
    add_links();
    check_reach();
    if (measured) limit_sites();
  }

 private:
  struct arc {
    int from = 0;
    int to = 0;
  };

  [[gnu::cold]] static void make_unique(std::string& name, name_index& taken, int id) {
    while (!taken.add(lower_case(name))) name += concat({"-", id});
  }

  /// A name that a machine could have, so that the testbed's hosts find their places.
  [[gnu::cold]] static std::string host_for(std::string_view name) {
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

  /// No two sites are no time apart, so vendors write 0 for a pair that they did not measure.
  void forget_zero_times() {
    for (edge& e : edges) {
      reading& time = e.readings[heading::time];
      if (!sites[e.from].has_host || !sites[e.to].has_host || !is_zero(time.given.value)) continue;
      draft_.assume("a time of 0, as on line {}, is no measurement", std::to_string(e.line));
      time = {};
    }
    if (measured) drop_blank_edges();
  }

  /// A chain of measurements says more than a guess, so a blank edge stays only where there is
  /// none.
  void drop_blank_edges() {
    const auto is_blank = [](const edge& e) {
      return e.readings[heading::rate].given.value.empty() &&
             e.readings[heading::time].given.value.empty();
    };
    std::vector<int> joined_to(sites.size());
    std::iota(joined_to.begin(), joined_to.end(), 0);
    const auto part_of = [&](int id) {
      while (joined_to[id] != id) id = joined_to[id] = joined_to[joined_to[id]];
      return id;
    };
    for (const edge& e : edges) {
      if (!is_blank(e)) joined_to[part_of(e.from)] = part_of(e.to);
    }
    std::erase_if(edges,
                  [&](const edge& e) { return is_blank(e) && part_of(e.from) == part_of(e.to); });
  }

  [[gnu::cold]] void add_places() {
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

  [[gnu::cold]] static std::string_view key_of(const arc& ends) {
    return {reinterpret_cast<const char*>(&ends), sizeof ends};
  }

  [[gnu::cold]] void add_link(const arc& ends, const edge_values& given, int line) {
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

  /// Both ends time the same round trip, so one that is far shorter is not of this path.
  [[gnu::cold]] void reconcile(network_link& link, const network_link& back) const {
    if (link.latency + link.latency / 2 >= back.latency) return;
    link.latency = back.latency;
    draft_.assume(
        "a round trip under two thirds of its opposite, as on line {}, takes that instead",
        std::to_string(link.line));
  }

  [[gnu::cold]] void add_links() {
    bool all_undirected = true;
    bool round_trips = false;
    for (const edge& e : edges) {
      all_undirected = all_undirected && !e.directed;
      round_trips = round_trips || e.readings[heading::time].column.round_trip;
    }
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
      if (!pairs_.add(key_of(back))) {
        if (round_trips)
          reconcile(draft_.net.links[id], draft_.net.links[pairs_.find(key_of(back))]);
        continue;
      }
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
  [[gnu::cold]] void check_reach() const {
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
  [[gnu::cold]] void limit_sites() const {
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
  std::vector<edge_values> values_;  // by edge
  name_index pairs_;                 // numbers the arcs
  std::vector<arc> arcs_;
  std::vector<int> link_of_;
};

}  // namespace coppice::detail
