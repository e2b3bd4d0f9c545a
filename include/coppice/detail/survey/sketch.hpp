// A job's places with their measured latencies, and assumed rates.
#pragma once

#include <coppice/detail/model/assumed.hpp>
#include <coppice/detail/model/restate.hpp>
#include <coppice/detail/survey/clustering.hpp>
#include <coppice/detail/survey/round_trips.hpp>
#include <coppice/network/network.hpp>

#include <algorithm>
#include <vector>

namespace coppice::detail {

/// Who speaks for a place: the first rank of each of its hosts.
struct delegation {
  std::vector<int> own{};       // of the hosts that are in no smaller place
  std::vector<int> all{};       // also of those that are
  std::vector<int> children{};  // the places directly inside that have hosts
};

inline std::vector<delegation> delegations_of(const topology& net) {
  std::vector<delegation> of_place(net.places().size());
  for (const topology::host& host : net.hosts()) {
    of_place[host.place].own.push_back(host.ranks.front());
    for (int id = host.place; id != place_graph::world; id = net.places()[id].parent) {
      if (of_place[id].all.empty()) of_place[net.places()[id].parent].children.push_back(id);
      of_place[id].all.push_back(host.ranks.front());
    }
  }
  return of_place;
}

class sketch {
 public:
  /// Sites get links, and so do the parts of a place that lie far apart, or with `link_all` any.
  sketch(const topology& net, round_trips& pings, bool link_all)
      : net_(net), speakers_(delegations_of(net)), link_all_(link_all) {
    std::vector<flow> pairs;
    for (std::size_t id = 0; id < speakers_.size(); ++id) {
      const delegation& here = speakers_[id];
      if (here.own.size() > 1) pairs.push_back({here.own[0], here.own[1]});
      for (std::size_t a = 0; a < here.children.size(); ++a) {
        for (std::size_t b = 0; b < std::min(a, landmarks(id)); ++b) {
          pairs.push_back({speakers_[here.children[a]].all[0], speakers_[here.children[b]].all[0]});
        }
      }
    }
    readings_ = pings.of(pairs);
  }

  /// Its place i is the topology's place i + 1. It lists no members.
  network_description description() && {
    network_description out{.source = "the network as it was found"};
    out.places.resize(speakers_.size() - 1);
    for (std::size_t id = 0; id < speakers_.size(); ++id) {
      duration inside = assumed_inside;
      if (speakers_[id].own.size() > 1) inside = duration{next_latency()};
      if (speakers_[id].children.size() > 1) {
        const duration apart = join_children(id, out);
        if (speakers_[id].own.size() < 2) inside = apart;
      }
      if (id == place_graph::world) continue;
      out.places[id - 1].name = net_.places()[id].name;
      out.places[id - 1].latency = inside;
    }
    return out;
  }

 private:
  /// How many of a place's children ping all the others.
  static std::size_t landmarks(std::size_t id) { return id == place_graph::world ? 64 : 8; }

  std::int64_t next_latency() {
    return rounded(std::max<std::int64_t>(readings_[read_++].least / 2, 1));
  }

  /// Returns the usual latency between them.
  duration join_children(std::size_t id, network_description& out) {
    const std::vector<int>& children = speakers_[id].children;
    const std::size_t width = std::min(children.size(), landmarks(id));
    numbers matrix(children.size() * width);
    numbers all;
    for (std::size_t a = 0; a < children.size(); ++a) {
      for (std::size_t b = 0; b < std::min(a, width); ++b) {
        matrix[a * width + b] = all.emplace_back(next_latency());
      }
    }
    const std::int64_t usual = median(all);
    const bool linked = link_all_ || id == place_graph::world || 2 * usual >= wide_area_ns;
    if (!linked || children.size() > most_places_linked) return duration{usual};
    for (std::size_t a = 0; a < children.size(); ++a) {
      for (std::size_t b = 0; b < a; ++b) {
        std::int64_t latency = b < width ? matrix[a * width + b] : forever.count();
        for (std::size_t via = 0; b >= width && via < width; ++via) {
          latency = std::min(latency, matrix[a * width + via] + matrix[b * width + via]);
        }
        out.links.push_back(assumed_link(net_.places()[children[b]].name,
                                         net_.places()[children[a]].name, duration{latency}));
      }
    }
    return duration{usual};
  }

  const topology& net_;
  std::vector<delegation> speakers_;
  bool link_all_;
  std::vector<round_trip> readings_;
  std::size_t read_ = 0;
};

/// The network of a job with no file. `hinted` has the places that the environment names, if any.
inline network discover(const network& hinted, instruments& tools) {
  const topology& given = topology_of(hinted);
  std::vector<location> job = locations_in(given);
  network placed = hinted;
  round_trips pings(tools);
  if (given.places().size() == 2 && job.front().place == unnamed_place) {
    const std::vector<int> speakers = delegations_of(given)[1].all;
    const std::vector<std::string> names = clustering(pings, speakers).places();
    for (int rank = 0; rank < given.size(); ++rank) job[rank].place = names[given.host_of(rank)];
    placed = assumed_network(job);
  }
  return {sketch(topology_of(placed), pings, false).description(), job};
}

}  // namespace coppice::detail
