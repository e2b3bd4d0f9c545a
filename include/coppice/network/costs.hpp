#pragma once

#include <coppice/error.hpp>
#include <coppice/network/network.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace coppice {

/// The costs among the nodes 0 to size - 1, which is all that a tree builder sees. They are a view
/// of some ranks of a network, or are given outright.
class costs {
 public:
  /// A directed edge that takes `time` for a segment of any size.
  struct edge {
    int from = 0;
    int to = 0;
    duration time{0};
  };

  /// Node i is rank i.
  explicit costs(const network& net) : costs(net.size(), std::make_shared<of_network>(net)) {}

  /// All nodes are linked, transmission is free, and node i is busy for `startups[i]` per send.
  static costs from_startups(std::vector<duration> startups) {
    auto given = std::make_shared<outright>();
    given->startups = std::move(startups);
    return {static_cast<int>(given->startups.size()), given};
  }

  /// Only the listed edges exist. `startups` is empty, or has one entry per node.
  static costs from_edges(int size, std::span<const edge> edges,
                          std::vector<duration> startups = {}) {
    if (size < 1 || (!startups.empty() && std::ssize(startups) != size)) {
      detail::fail(errc::invalid_argument, {size, " nodes have ", startups.size(), " start-ups"});
    }
    auto given = std::make_shared<outright>();
    given->startups = std::move(startups);
    given->edge_times.assign(size, std::vector<duration>(size, forever));
    for (const edge& e : edges) {
      if (std::min(e.from, e.to) < 0 || std::max(e.from, e.to) >= size || e.time < duration{0}) {
        detail::fail(errc::invalid_argument,
                     {"the edge from ", e.from, " to ", e.to,
                      " has a negative time or is not among ", size, " nodes"});
      }
      given->edge_times[e.from][e.to] = e.time;
    }
    return {size, given};
  }

  /// All nodes are linked at no cost, and node i lies in the clusters `paths[i]`, outermost first.
  static costs from_paths(std::vector<std::vector<int>> paths) {
    auto given = std::make_shared<outright>();
    given->paths = std::move(paths);
    return {static_cast<int>(given->paths.size()), given};
  }

  /// The costs among some of these nodes: the result's node i is `nodes[i]`.
  costs among(std::span<const int> nodes) const {
    costs subset(0, source_);
    for (const int node : nodes) {
      require_node(node);
      subset.ids_.push_back(ids_[node]);
    }
    return subset;
  }

  int size() const { return static_cast<int>(ids_.size()); }

  /// Throws unless there is such a node. The functions below take that for granted.
  void require_node(int node) const {
    if (node < 0 || node >= size()) {
      detail::fail(errc::invalid_argument, {"node ", node, " is not among ", size(), " nodes"});
    }
  }

  bool linked(int from, int to) const { return from != to && gap(from, to, 0) < forever; }

  /// The time between segments of `bytes` on this edge: its inverse throughput. `forever` if the
  /// edge does not exist.
  duration gap(int from, int to, std::uint64_t bytes) const {
    return source_->gap(ids_[from], ids_[to], bytes);
  }

  duration latency(int from, int to) const { return source_->latency(ids_[from], ids_[to]); }

  /// How long `node` itself is busy with a send, whoever receives it.
  duration startup(int node, std::uint64_t bytes) const {
    return source_->startup(ids_[node], bytes);
  }

  /// The clusters that hold `node`, outermost first. An id means something only under its parent.
  std::vector<int> path(int node) const { return source_->path(ids_[node]); }

 private:
  struct source {
    virtual ~source() = default;
    virtual duration gap(int from, int to, std::uint64_t bytes) const = 0;
    virtual duration latency(int from, int to) const = 0;
    virtual duration startup(int node, std::uint64_t bytes) const = 0;
    virtual std::vector<int> path(int node) const = 0;
  };

  struct outright final : source {
    std::vector<duration> startups;
    std::vector<std::vector<duration>> edge_times;
    std::vector<std::vector<int>> paths;

    duration gap(int from, int to, std::uint64_t /*bytes*/) const override {
      return edge_times.empty() ? duration{0} : edge_times[from][to];
    }
    duration latency(int /*from*/, int /*to*/) const override { return duration{0}; }
    duration startup(int node, std::uint64_t /*bytes*/) const override {
      return startups.empty() ? duration{0} : startups[node];
    }
    std::vector<int> path(int node) const override {
      return paths.empty() ? std::vector<int>{} : paths[node];
    }
  };

  struct of_network final : source {
    explicit of_network(network whole) : net(std::move(whole)), model(topology_of(net)) {}

    duration gap(int from, int to, std::uint64_t bytes) const override {
      const detail::route way = model.route_between(from, to);
      if (!way.exists()) return forever;
      return std::max(model.gap(way, bytes), model.overheads_of(from, way, bytes).send);
    }
    duration latency(int from, int to) const override { return net.latency(from, to); }
    duration startup(int node, std::uint64_t bytes) const override {
      const int place = model.place_of(node);
      const int port = model.port_of(model.host_of(node));
      const detail::route local{&model.crossing_between(place, place), port, port + 1};
      return std::max(model.gap(local, bytes), model.overheads_of(node, local, bytes).send);
    }
    std::vector<int> path(int node) const override { return model.path_of(node); }

    network net;
    const detail::topology& model;
  };

  costs(int size, std::shared_ptr<const source> from) : source_(std::move(from)), ids_(size) {
    std::iota(ids_.begin(), ids_.end(), 0);
  }

  std::shared_ptr<const source> source_;
  std::vector<int> ids_;
};

}  // namespace coppice
