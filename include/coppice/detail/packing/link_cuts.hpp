// Narrow cuts through the links between sites, for networks too large for the packer's proof.
#pragma once

#include <coppice/detail/base/min_queue.hpp>
#include <coppice/detail/model/topology.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Spanning trees that each avoid the links which earlier ones loaded come to cross the narrowest
/// cuts last (Thorup). So the groups that Kruskal's method forms on its way show those cuts.
class link_cuts {
 public:
  /// Some sites, or all groups of a partition that hold ranks.
  struct group {
    std::array<wide, 2> border{};  // bits per second out and in
    int ranks = 0;
    bool holds_root = false;
    std::vector<int> sites{};
  };

  /// Links must join whole sites, or lie within one.
  link_cuts(const topology& net, int root)
      : net_(net), root_site_(net.site_of(root)), alone_(net.places().size()) {
    for (int rank = 0; rank < net.size(); ++rank) ++alone_[net.site_of(rank)].ranks;
    const std::vector<char> usable = usable_links();
    touching_.fill(std::vector<std::vector<int>>(alone_.size()));
    for (const int site : net.places()[place_graph::world].children) {
      alone_[site].sites = {site};
      for (const int id : net.places()[site].links_out) {
        if (usable[id] == 0) continue;
        ids_.push_back(id);
        ends_.push_back({site, net.graph().links()[id].head});
        for (const int side : {0, 1}) {
          touching_[side][ends_.back()[side]].push_back(static_cast<int>(ids_.size()) - 1);
          alone_[ends_.back()[side]].border[side] += net.resources()[id].capacity.bits_per_second;
        }
      }
    }
    alone_[root_site_].holds_root = true;
  }

  /// Calls `cut(group)`, and `partition(groups with ranks, what can cross between them)`. Calls
  /// neither if some sites may talk without links.
  template <class Cut, class Partition>
  void for_each(Cut cut, Partition partition) const {
    if (ids_.empty() || !spans(0) || !spans(1)) return;
    std::vector<std::int64_t> loads(ids_.size());
    for (std::size_t turns = std::clamp<std::size_t>(1'000'000 / ids_.size(), 1, 100); turns > 0;
         --turns) {
      std::vector<std::int64_t> keys = loads;
      for (int link = 0; link < std::ssize(keys); ++link) keys[link] += step_of(link);
      sweep now(*this);
      for (const group& one : alone_) cut(one);
      partition(now.with_ranks, std::min(now.total[0], now.total[1]));
      for (const int link : ascending(keys)) {
        const group* joined = now.join(ends_[link]);
        if (!joined) continue;
        loads[link] = keys[link];
        cut(*joined);
        partition(now.with_ranks, std::min(now.total[0], now.total[1]));
      }
    }
  }

 private:
  struct sweep {
    explicit sweep(const link_cuts& from) : links(from), groups(from.alone_) {
      for (const group& one : groups) {
        group_of.push_back(static_cast<int>(group_of.size()));
        count(one, 1);
      }
    }

    void count(const group& one, int sign) {
      if (one.ranks == 0) return;
      with_ranks += sign;
      for (const int side : {0, 1}) {
        total[side] = sign > 0 ? total[side] + one.border[side] : total[side] - one.border[side];
      }
    }

    /// Null if they are in one group already.
    const group* join(std::array<int, 2> ends) {
      int kept = group_of[ends[0]];
      int lost = group_of[ends[1]];
      if (kept == lost) return nullptr;
      if (groups[kept].sites.size() < groups[lost].sites.size()) std::swap(kept, lost);
      group& whole = groups[kept];
      const group& part = groups[lost];
      count(whole, -1);
      count(part, -1);
      wide between = 0;
      for (const int site : part.sites) {
        for (const int side : {0, 1}) {
          for (const int link : links.touching_[side][site]) {
            if (group_of[links.ends_[link][1 - side]] == kept) between += links.speed_of(link);
          }
        }
      }
      for (const int site : part.sites) group_of[site] = kept;
      for (const int side : {0, 1}) whole.border[side] += part.border[side] - between;
      whole.ranks += part.ranks;
      whole.holds_root = whole.holds_root || part.holds_root;
      whole.sites.insert(whole.sites.end(), part.sites.begin(), part.sites.end());
      count(whole, 1);
      return &whole;
    }

    const link_cuts& links;
    std::vector<group> groups;
    std::vector<int> group_of;
    std::array<wide, 2> total{};
    int with_ranks = 0;
  };

  /// A link at a site that only forwards may lie on no route. Finding out takes a search from each
  /// site, so on a dense network all links count.
  std::vector<char> usable_links() const {
    constexpr std::size_t most_steps = 50'000'000;
    const std::vector<int>& sites = net_.places()[place_graph::world].children;
    std::vector<int> ends;
    for (const int site : sites) {
      if (alone_[site].ranks > 0 || net_.gateway_of(site) >= 0) ends.push_back(site);
    }
    const std::size_t links = net_.graph().links().size();
    const bool all =
        ends.size() == sites.size() || ends.size() * (links + sites.size()) > most_steps;
    return all ? std::vector<char>(links, 1) : net_.links_among(ends);
  }

  std::uint64_t speed_of(int link) const {
    return net_.resources()[ids_[link]].capacity.bits_per_second;
  }

  std::int64_t step_of(int link) const {
    return static_cast<std::int64_t>((std::uint64_t{1} << 55U) /
                                     std::max<std::uint64_t>(1, speed_of(link)));
  }

  /// Whether links lead from the root to all ranks, or for side 1 from all to it.
  bool spans(int side) const {
    std::vector<int> reached{root_site_};
    std::vector<char> seen(alone_.size());
    seen[root_site_] = 1;
    int ranks = 0;
    for (std::size_t next = 0; next < reached.size(); ++next) {
      ranks += alone_[reached[next]].ranks;
      for (const int link : touching_[side][reached[next]]) {
        const int site = ends_[link][1 - side];
        if (std::exchange(seen[site], 1) == 0) reached.push_back(site);
      }
    }
    return ranks == net_.size();
  }

  const topology& net_;
  int root_site_;
  std::vector<group> alone_;  // by place
  std::vector<int> ids_;      // the links between sites, which the rest numbers from 0
  std::vector<std::array<int, 2>> ends_;
  std::array<std::vector<std::vector<int>>, 2> touching_;  // by end and site
};

}  // namespace coppice::detail
