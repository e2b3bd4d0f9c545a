// A job's network with each place shrunk to a point. It is never slower than the real one, so its
// limits are limits of the real one too.
#pragma once

#include <coppice/detail/base/portable_real.hpp>
#include <coppice/detail/model/topology.hpp>
#include <coppice/network/resource_graph.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <vector>

namespace coppice::detail {

inline real nanoseconds_per_byte(rate speed) {
  return speed.limited() ? 8e9 / greater(real(static_cast<double>(speed.bits_per_second)), 1) : 0;
}

/// A node for each place that holds ranks, or for each site if those are too many.
class contraction {
 public:
  static constexpr int most_places = 64;
  static constexpr int most_sites = 256;

  struct node {
    int place = 0;
    int site = 0;
    int ranks = 0;
    int hosts = 0;
    duration inside = forever;  // the least latency of any place in it
  };

  explicit contraction(const topology& net) : net_(net) {
    list_nodes(false);
    by_site_ = size() > most_places;
    if (by_site_) list_nodes(true);
    if (!has_edges()) return;
    graph_.nodes = size();
    latencies_.assign(size() * size(), forever);
    std::vector<int> numbers(net.port_of(0), -1);
    const bool exact = !by_site_ || sites_share_routes();
    for (int from = 0; from < size(); ++from) {
      for (int to = 0; to < size(); ++to) join(from, to, exact, numbers);
    }
    for (int via = 0; via < size(); ++via) {
      for (int pair = 0; pair < size() * size(); ++pair) {
        const duration relayed = add(latency(pair / size(), via), latency(via, pair % size()));
        latencies_[pair] = std::min(latencies_[pair], relayed);
      }
    }
  }

  int size() const { return static_cast<int>(nodes_.size()); }
  const node& operator[](int index) const { return nodes_[index]; }
  int node_of(int rank) const {
    return node_of_[by_site_ ? net_.site_of(rank) : net_.place_of(rank)];
  }

  /// If not, there are too many sites to look at each pair, and what follows is empty.
  bool has_edges() const { return size() <= most_sites; }

  /// Its times are nanoseconds per byte.
  const resource_graph& graph() const { return graph_; }
  const resource& resource_at(int number) const { return net_.resources()[resource_ids_[number]]; }

  /// The least latency between hosts of two nodes, or two hosts of one, with any rank relaying.
  duration latency(int from, int to) const { return latencies_[from * size() + to]; }

  /// Whether all places of a site take the same links to other sites.
  bool sites_share_routes() const {
    const place_graph& places = net_.graph();
    const auto is_site = [&](int id) { return places.nodes()[id].depth == 1; };
    return std::all_of(places.links().begin(), places.links().end(), [&](const auto& link) {
      const bool between_sites = places.common_ancestor(link.tail, link.head) == place_graph::world;
      return is_site(link.tail) == between_sites && is_site(link.head) == between_sites;
    });
  }

 private:
  void list_nodes(bool by_site) {
    nodes_.clear();
    node_of_.assign(net_.places().size(), -1);
    for (const topology::host& host : net_.hosts()) {
      const int site = net_.site_of(host.ranks[0]);
      const int place = by_site ? site : host.place;
      if (node_of_[place] < 0) {
        node_of_[place] = size();
        nodes_.push_back({place, site});
      }
      node& home = nodes_[node_of_[place]];
      home.ranks += static_cast<int>(host.ranks.size());
      home.hosts += 1;
      home.inside = std::min(home.inside, net_.places()[host.place].latency.value_or(duration{0}));
    }
  }

  /// Where routes are not `exact`, only the sites' own resources are sure to be used.
  void join(int from, int to, bool exact, std::vector<int>& numbers) {
    const node& a = nodes_[from];
    const node& b = nodes_[to];
    duration& least = latencies_[from * size() + to];
    if (from == to) {
      least = by_site_ || a.hosts == 1 ? duration{0} : a.inside;
      return;
    }
    crossing sure;
    sure.resources = {net_.uplink_of(a.place), net_.uplink_of(b.place) + 1};
    for (const int site : {a.site, b.site}) {
      if (net_.gateway_of(site) >= 0) sure.resources.push_back(net_.gateway_of(site));
    }
    const crossing& way = exact ? net_.crossing_between(a.place, b.place) : sure;
    if (!way.exists) return;
    least = by_site_ && exact && way.links.empty() ? std::max(a.inside, b.inside) : way.latency;
    resource_graph::edge& edge = graph_.edges.emplace_back();
    edge.from = from;
    edge.to = to;
    for (const int id : way.resources) {
      if (numbers[id] < 0) {
        numbers[id] = graph_.resources++;
        resource_ids_.push_back(id);
      }
      edge.uses.push_back(
          {numbers[id], nanoseconds_per_byte(net_.resources()[id].capacity).value()});
    }
  }

  const topology& net_;
  bool by_site_ = false;
  std::vector<node> nodes_;
  std::vector<int> node_of_;  // by place
  resource_graph graph_;
  std::vector<int> resource_ids_;
  std::vector<duration> latencies_;
};

}  // namespace coppice::detail
