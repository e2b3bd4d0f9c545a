// A time for a collective that no schedule of forwarding and reducing can beat.
#pragma once

#include <coppice/collective.hpp>
#include <coppice/detail/base/portable_real.hpp>
#include <coppice/detail/model/contraction.hpp>
#include <coppice/detail/model/topology.hpp>
#include <coppice/detail/packing/column_generation.hpp>
#include <coppice/detail/packing/link_cuts.hpp>
#include <coppice/error.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace coppice::detail {

struct time_bound {
  duration time{0};      // the larger of the next two: other data can flow while some is in flight
  duration transfer{0};  // the least time in which the data fits through the resources
  duration latency{0};   // the longest of the shortest paths that data must take
  std::string limit{};   // what sets `time`; empty if that is 0
};

class bound_finder {
 public:
  bound_finder(const topology& net, collective kind, std::uint64_t bytes, int root)
      : net_(net),
        nodes_(net),
        kind_(kind),
        bytes_(static_cast<double>(bytes)),
        block_(bytes_ / net.size()),
        root_(root),
        root_node_(nodes_.node_of(root)) {}

  time_bound find() {
    std::string farthest;
    if (nodes_.has_edges()) farthest = bound_latency();
    if (kind_ != collective::barrier) {
      bound_ports();
      bound_uplinks();
      if (nodes_.has_edges() && nodes_.size() > 1) {
        is(collective::allreduce) ? bound_allreduce() : bound_flows();
      }
      if (nodes_.size() > contraction::most_places) {
        bound_all_sites();
        if (nodes_.sites_share_routes()) bound_link_cuts();
      }
    }
    if (result_.latency > result_.transfer) result_.limit = farthest;
    result_.time = std::max(result_.latency, result_.transfer);
    return result_;
  }

 private:
  static constexpr real tolerance = 0.001;
  static constexpr std::int64_t effort = 150'000'000;

  bool is(collective kind) const { return kind_ == kind; }

  /// Keeps `nanoseconds` if it is the longest transfer so far, and then asks for a name.
  bool raises(real nanoseconds) {
    const duration time{lesser(nanoseconds + 0.001, 0x1p60).truncated()};
    if (time <= result_.transfer) return false;
    result_.transfer = time;
    return true;
  }

  std::string bound_latency() {
    const bool from_root = is(collective::broadcast) || is(collective::scatter);
    const bool to_root = is(collective::reduce) || is(collective::gather);
    std::string farthest;
    for (int pair = 0; pair < nodes_.size() * nodes_.size(); ++pair) {
      const int from = pair / nodes_.size();
      const int to = pair % nodes_.size();
      if ((from_root && from != root_node_) || (to_root && to != root_node_)) continue;
      if (nodes_.latency(from, to) <= result_.latency) continue;
      result_.latency = nodes_.latency(from, to);
      const std::string ends = concat({"from ", net_.places()[nodes_[from].place].name, " to ",
                                       net_.places()[nodes_[to].place].name});
      if (result_.latency == forever) fail(errc::invalid_network, {"no route leads ", ends});
      farthest = concat({"latency ", ends});
    }
    return farthest;
  }

  /// The bytes that must leave a set of `ranks` for the rest.
  real leaving(int ranks, bool holds_root) const {
    const int others = net_.size() - ranks;
    if (ranks == 0 || others == 0) return 0;
    switch (kind_) {
      case collective::broadcast:
        return holds_root ? bytes_ : 0;
      case collective::reduce:
        return holds_root ? 0 : bytes_;
      case collective::scatter:
        return holds_root ? block_ * others : 0;
      case collective::gather:
        return holds_root ? 0 : block_ * ranks;
      case collective::allgather:
        return block_ * ranks;
      case collective::reduce_scatter:
        return block_ * others;
      case collective::alltoall:
        return block_ * ranks * others;
      default:
        return bytes_;
    }
  }

  /// All that leaves these ranks takes the resource `out`, and all that enters takes its twin.
  void bound_cut(int out, int ranks, bool holds_root) {
    for (const int id : {out, out + 1}) {
      const resource& way = net_.resources()[id];
      const real bytes =
          id == out ? leaving(ranks, holds_root) : leaving(net_.size() - ranks, !holds_root);
      if (raises(bytes * nanoseconds_per_byte(way.capacity))) result_.limit = net_.name_of(way);
    }
  }

  void bound_ports() {
    const int hosts = static_cast<int>(net_.hosts().size());
    real all_ports = 0;
    bool all_limited = true;
    for (int host = 0; host < hosts; ++host) {
      const int port = net_.port_of(host);
      bound_cut(port, static_cast<int>(net_.hosts()[host].ranks.size()),
                host == net_.host_of(root_));
      all_ports += static_cast<double>(net_.resources()[port].capacity.bits_per_second);
      all_limited = all_limited && net_.resources()[port].capacity.limited();
    }
    if (is(collective::allreduce) && all_limited &&
        raises(crossings(hosts) * 8e9 / greater(all_ports, 1))) {
      result_.limit = "all ports";
    }
  }

  void bound_uplinks() {
    std::vector<int> ranks(net_.places().size());
    for (const topology::host& host : net_.hosts()) {
      ranks[host.place] += static_cast<int>(host.ranks.size());
    }
    for (int id = static_cast<int>(ranks.size()) - 1; id > 0; --id) {  // children come last
      ranks[net_.places()[id].parent] += ranks[id];
      const bool holds_root = net_.graph().contains(id, net_.place_of(root_));
      bound_cut(net_.uplink_of(id), ranks[id], holds_root);
      if (net_.gateway_of(id) >= 0) bound_gateway(net_.gateway_of(id), ranks[id], holds_root);
    }
  }

  void bound_gateway(int id, int ranks, bool holds_root) {
    const resource& way = net_.resources()[id];
    const real bytes = leaving(ranks, holds_root) + leaving(net_.size() - ranks, !holds_root);
    if (raises(bytes * nanoseconds_per_byte(way.capacity))) result_.limit = net_.name_of(way);
  }

  /// For all of some groups to learn what all the others hold takes 2 (groups - 1) messages.
  real crossings(int groups) const { return bytes_ * (2 * (groups - 1)); }

  /// What all sites can send together, or receive, against the copies that must cross in any case.
  void bound_all_sites() {
    if (has_blocks(kind_) && !is(collective::allgather) && !is(collective::reduce_scatter)) return;
    const real bytes = crossings(nodes_.size()) * (is(collective::allreduce) ? 1 : 0.5);
    for (const int side : {0, 1}) {
      std::vector<wide> ports(net_.places().size());
      for (int host = 0; host < std::ssize(net_.hosts()); ++host) {
        ports[net_.graph().site_of(net_.hosts()[host].place)] +=
            net_.resources()[net_.port_of(host) + side].capacity.bits_per_second;
      }
      wide all = 0;
      for (int site = 0; site < std::ssize(ports); ++site) {
        const rate border = net_.resources()[net_.uplink_of(site) + side].capacity;
        all += std::min<wide>(ports[site], border.bits_per_second);
      }
      if (raises(time_for(bytes, all))) result_.limit = side == 0 ? "all uplinks" : "all downlinks";
    }
  }

  static real time_for(real bytes, wide bits_per_second) {
    const rate speed{
        static_cast<std::uint64_t>(std::min<wide>(bits_per_second, rate{}.bits_per_second))};
    return bytes * nanoseconds_per_byte(speed);
  }

  void bound_link_cuts() {
    const auto cut = [&](const link_cuts::group& some) {
      for (const int side : {0, 1}) {
        const real bytes = side == 0 ? leaving(some.ranks, some.holds_root)
                                     : leaving(net_.size() - some.ranks, !some.holds_root);
        if (!raises(time_for(bytes, some.border[side]))) continue;
        result_.limit = concat(
            {side == 0 ? "links out of " : "links into ", net_.places()[some.sites.front()].name});
        if (some.sites.size() > 1)
          result_.limit += concat({" and ", some.sites.size() - 1, " more"});
      }
    };
    link_cuts(net_, root_).for_each(cut, [&](int groups, wide between) {
      if (is(collective::allreduce) && raises(time_for(crossings(groups), between))) {
        result_.limit = concat({"links between ", groups, " groups of sites"});
      }
    });
  }

  void bound_flows() {
    using enum demand::shape;
    std::vector<demand> demands;
    const auto add = [&](demand::shape kind, int root, int target, real bytes) {
      demands.push_back({kind, root, target, bytes.value()});
    };
    if (is(collective::broadcast)) add(out_tree, root_node_, 0, bytes_);
    if (is(collective::reduce)) add(in_tree, root_node_, 0, bytes_);
    for (int node = 0; node < nodes_.size(); ++node) {
      const real share = block_ * nodes_[node].ranks;
      if (is(collective::scatter)) add(path, root_node_, node, share);
      if (is(collective::gather)) add(path, node, root_node_, share);
      if (is(collective::allgather)) add(out_tree, node, 0, share);
      if (is(collective::reduce_scatter)) add(in_tree, node, 0, share);
      for (int to = 0; is(collective::alltoall) && to < nodes_.size(); ++to) {
        add(path, node, to, share * nodes_[to].ranks);
      }
    }
    adopt(prove(packer::problem(nodes_.graph(), demands), effort));
  }

  /// An allreduce holds a broadcast from each node and a reduce to each, but one message may serve
  /// them all. So each is a bound by itself, and their sum is none.
  void bound_allreduce() {
    const int roots = nodes_.size() > contraction::most_places ? 1 : nodes_.size();
    for (int root = 0; root < roots; ++root) {
      for (const auto kind : {demand::shape::out_tree, demand::shape::in_tree}) {
        const demand one{kind, root, 0, bytes_.value()};
        adopt(prove(packer::problem(nodes_.graph(), {&one, 1}), effort / roots));
      }
    }
    bound_all_between_sites();
  }

  /// What all edges between sites can carry together is the flow between two nodes that they join.
  void bound_all_between_sites() {
    const auto& edges = nodes_.graph().edges;
    resource_graph bundle{2, nodes_.graph().resources};
    std::vector<packer::ints> at_site(2 * net_.places().size());  // those that leave, and enter
    for (const resource_graph::edge& edge : edges) {
      const int from = nodes_[edge.from].site;
      const int to = nodes_[edge.to].site;
      if (from == to) continue;
      at_site[2 * from].push_back(static_cast<int>(bundle.edges.size()));
      at_site[2 * to + 1].push_back(static_cast<int>(bundle.edges.size()));
      resource_graph::edge& added = bundle.edges.emplace_back();
      added.to = 1;
      added.uses = edge.uses;
    }
    int sites = 0;
    for (std::size_t i = 0; i < at_site.size(); i += 2) sites += at_site[i].empty() ? 0 : 1;
    if (sites < 2) return;
    const demand all{demand::shape::path, 0, 1, crossings(sites).value()};
    const packer::problem in(bundle, {&all, 1});
    packer::proof best = prove(in, effort);
    for (const int side : {0, 1}) {
      packer::reals prices(in.resources);
      for (std::size_t i = side; i < at_site.size(); i += 2) {
        if (!at_site[i].empty()) packer::price_cut(in, at_site[i], prices);
      }
      best.offer(in, prices);
    }
    real longest = best.least_peak;
    for (int root = 0; sites == nodes_.size() && sites <= 12 && root < sites; ++root) {
      for (const bool outwards : {true, false}) {
        longest = greater(longest, tree_and_filler(root, outwards));
      }
    }
    if (raises(longest)) result_.limit = "all capacity between sites";
  }

  /// Half of an allreduce's crossings form a tree, which may force the use of edges that take room
  /// from others. The other half may take any edges: here, copies of them that join one more node.
  real tree_and_filler(int root, bool outwards) const {
    resource_graph graph{nodes_.size() + 1, nodes_.graph().resources};
    const int extra = nodes_.size();
    for (const resource_graph::edge& edge : nodes_.graph().edges) {
      graph.edges.emplace_back() = edge;
      resource_graph::edge& filler = graph.edges.emplace_back();
      filler.from = outwards ? root : extra;
      filler.to = outwards ? extra : root;
      filler.uses = edge.uses;
      for (auto& use : filler.uses) use.time = (real(use.time) * (extra - 1)).value();
    }
    const demand one{outwards ? demand::shape::out_tree : demand::shape::in_tree, root, 0,
                     bytes_.value()};
    return prove(packer::problem(graph, {&one, 1}), effort / 50).least_peak;
  }

  packer::proof prove(const packer::problem& in, std::int64_t work) const {
    if (nodes_.size() > contraction::most_places) return packer::prove_by_cuts(in);
    return packer::solve(in, tolerance, work).bound;
  }

  /// Names the proof by its dearest resources.
  void adopt(const packer::proof& found) {
    if (!raises(found.least_peak)) return;
    const real dearest = packer::largest(found.prices);
    int count = 0;
    for (int r = static_cast<int>(found.prices.size()) - 1; r >= 0; --r) {
      if (found.prices[r] == dearest) result_.limit = net_.name_of(nodes_.resource_at(r));
      if (found.prices[r] > dearest * 0.01) ++count;
    }
    if (count > 1) result_.limit += concat({" and ", count - 1, " more"});
  }

  const topology& net_;
  contraction nodes_;
  collective kind_;
  real bytes_;
  real block_;
  int root_;
  int root_node_;
  time_bound result_;
};

/// A block is `whole_vector_bytes` / ranks. Moving data inside a host counts as free, and so do
/// `send_receive`, uneven collectives and scans, for which no bound is worked out.
inline time_bound bound_of(const topology& net, collective kind, std::uint64_t whole_vector_bytes,
                           int root) {
  if (!has_root(kind)) root = 0;
  if (root < 0 || root >= net.size()) {
    fail(errc::invalid_argument, {"root ", root, " is not among ", net.size(), " ranks"});
  }
  if (kind >= collective::send_receive ||
      (whole_vector_bytes == 0 && kind != collective::barrier)) {
    return {};
  }
  return bound_finder(net, kind, whole_vector_bytes, root).find();
}

}  // namespace coppice::detail
