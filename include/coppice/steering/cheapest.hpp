// The default policy, after Sinha and Modiano, "Optimal Control for Generalized Network-Flow
// Problems" (2018): links are priced by their queues, and each chunk takes the cheapest trees.
#pragma once

#include <coppice/detail/packing/arborescence.hpp>
#include <coppice/detail/packing/shortest_paths.hpp>
#include <coppice/steering/policy.hpp>

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace coppice::steering {

/// The price of a queue, from its length as a share of the horizon.
struct exponential_price {
  double operator()(double share) const { return std::exp(4 * std::min(share, 8.0)); }
};

template <std::regular_invocable<double> Price = exponential_price>
class cheapest {
 public:
  cheapest() = default;
  explicit cheapest(Price price) : price_(std::move(price)) {}

  route operator()(const outlook& links, demand chunk) {
    if (!mesh_ || mesh_->nodes != links.sites) mesh_ = mesh_of(links.sites);
    search among(*mesh_, links, prices_of(links), chunk);
    if (chunk.source != all_sites) return among.through(chunk.source);
    int owner = 0;
    for (int site = 1; site < links.sites; ++site) {
      if (among.cost_through(site) < among.cost_through(owner)) owner = site;
    }
    return among.through(owner);
  }

 private:
  using problem = detail::packer::problem;
  using reals = detail::packer::reals;

  /// Its edges are numbered as an outlook's links are.
  static std::shared_ptr<const problem> mesh_of(int sites) {
    resource_graph graph{.nodes = sites};
    for (int edge = 0; edge < sites * sites; ++edge)
      graph.edges.push_back({edge / sites, edge % sites});
    return std::make_shared<problem>(graph, std::span<const coppice::demand>{});
  }

  reals prices_of(const outlook& links) const {
    const auto of = [&](duration wait) {
      return price_(detail::seconds(wait) / detail::seconds(links.horizon));
    };
    reals prices;
    for (int from = 0; from < links.sites; ++from) {
      for (int to = 0; to < links.sites; ++to) {
        prices.emplace_back(of(links.between(from, to).wait) + of(links.uplinks[from]) +
                            of(links.downlinks[to]));
      }
    }
    return prices;
  }

  class search {
   public:
    search(const problem& mesh, const outlook& links, reals prices, demand chunk)
        : mesh_(mesh),
          links_(links),
          prices_(std::move(prices)),
          chunk_(chunk),
          paths_(links.sites),
          costs_(links.sites) {
      for (int site = 0; site < links.sites; ++site) {
        if (chunk.source == all_sites || (chunk.source == site && chunk.sink != all_sites))
          paths_[site].search(mesh, prices_, site, links.sites);
      }
      constexpr int side = detail::packer::outward;
      if (chunk.sink == all_sites)
        trees_.emplace(mesh, side, detail::packer::price_matrix(mesh, side, prices_));
    }

    double cost_through(int owner) {
      double& cost = costs_[owner];
      if (cost > 0) return cost;
      for (const int edge : edges_out(owner)) cost += edge < 0 ? 0 : prices_[edge].value();
      for (const auto& from_site : paths_) {
        for (const int edge : from_site.to(mesh_, owner)) cost += prices_[edge].value();
      }
      return cost;
    }

    route through(int root) const {
      const int sites = links_.sites;
      route way{{sites, root}, {sites, root}};
      for (const int edge : edges_out(root)) {
        if (edge >= 0) way.out.attach(edge / sites, edge % sites);
      }
      if (chunk_.sink == all_sites) way.out = flattened(way.out);
      // A path that meets an earlier one follows it, so that ties make no cycle.
      for (int site = 0; chunk_.source == all_sites && site < sites; ++site) {
        for (const int edge : paths_[site].to(mesh_, root)) {
          if (way.in.parent(edge / sites) != tree::none) break;
          way.in.attach(edge % sites, edge / sites);
        }
      }
      return way;
    }

   private:
    detail::packer::ints edges_out(int root) const {
      return trees_ ? trees_->from(root) : paths_[root].to(mesh_, chunk_.sink);
    }

    /// A site takes a parent that serves it sooner, if that costs little more. Towards the end of a
    /// call, time counts for more and more.
    tree flattened(const tree& deep) const {
      const auto price = [&](int from, int to) { return prices_[from * links_.sites + to]; };
      const double dearest = 1.2 + 2 * detail::seconds(links_.horizon) /
                                       detail::seconds(links_.remaining + links_.horizon / 8);
      const std::vector<int> order = deep.breadth_first();
      std::vector<duration> arrival(links_.sites);
      tree flat(links_.sites, deep.root());
      for (auto site = order.begin() + 1; site != order.end(); ++site) {
        const auto arrival_from = [&](int from) {
          const outlook::link& link = links_.between(from, *site);
          return arrival[from] + link.wait + link.latency;
        };
        int parent = deep.parent(*site);
        const detail::real most = price(parent, *site) * dearest;
        for (const int other : std::span(order.begin(), site)) {
          if (price(other, *site) <= most && arrival_from(other) < arrival_from(parent))
            parent = other;
        }
        arrival[*site] = arrival_from(parent);
        flat.attach(parent, *site);
      }
      return flat;
    }

    const problem& mesh_;
    const outlook& links_;
    reals prices_;
    demand chunk_;
    std::vector<detail::packer::shortest_paths> paths_;  // by source
    std::optional<detail::packer::arborescences> trees_;
    std::vector<double> costs_;  // by owner, once known
  };

  [[no_unique_address]] Price price_{};
  std::shared_ptr<const problem> mesh_;
};

}  // namespace coppice::steering
