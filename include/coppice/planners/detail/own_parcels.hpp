// An alltoallv. A rank knows only its own counts, so each block goes straight to its destination.
#pragma once

#include <coppice/error.hpp>
#include <coppice/planners/detail/builder.hpp>
#include <coppice/planners/detail/pacing.hpp>

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace coppice::detail {

class own_parcels {
 public:
  own_parcels(const topology& net, std::uint64_t element_size, std::uint64_t segment)
      : net_(net),
        element_(element_size),
        segment_(ceil_div(segment > 0 ? segment : 65536, element_size) * element_size) {
    if (net.has_limits()) count_pairs();
  }

  std::uint64_t segment() const { return segment_; }

  rank_schedule part_of(int rank, std::span<const std::uint64_t> sent,
                        std::span<const std::uint64_t> received) const {
    const int n = net_.size();
    const block_layout inputs({.element_size = element_, .counts = sent});
    const block_layout outputs({.element_size = element_, .counts = received});
    rank_schedule mine;
    traffic own(net_, segment_);
    for (int distance = 1; distance <= n; ++distance) {
      const int to = (rank + distance) % n;
      const int from = (rank + n - distance) % n;
      const byte_range source = block_of(byte_range::input, to, inputs);
      const byte_range target = block_of(byte_range::output, from, outputs);
      if (to == rank) {
        if (source.size > 0) mine.steps.push_back({action::copy, -1, {source}, {target}});
        continue;
      }
      if (source.size > 0) {
        own.add(rank, to, route_for(rank, to), source.size, segment_);
        mine.steps.push_back({action::send, to, {source}, {}, segment_});
      }
      if (target.size > 0) {
        route_for(from, rank);
        mine.steps.push_back({action::receive, from, {}, {target}, segment_});
      }
    }
    set_paces(rank, own, mine);
    return mine;
  }

  /// For planning offline, where the call has every rank's counts.
  planned plan(const call& what, int kept) const {
    const std::size_t n = net_.size();
    schedule all{what, "direct", segment_};
    std::vector<std::uint64_t> received(n);
    for (int rank = 0; rank < net_.size(); ++rank) {
      if (kept != builder::everyone && kept != rank) continue;
      for (std::size_t from = 0; from < n; ++from) received[from] = what.counts[from * n + rank];
      all.ranks.push_back(part_of(rank, what.counts.subspan(rank * n, n), received));
    }
    return {std::move(all)};
  }

 private:
  route route_for(int from, int to) const {
    const route way = net_.route_between(from, to);
    if (!way.exists()) {
      fail(errc::invalid_network,
           {"alltoallv: rank ", from, " in \"", net_.places()[net_.place_of(from)].name,
            "\" has no route to rank ", to, " in \"", net_.places()[net_.place_of(to)].name,
            "\", and no other rank knows their count, so none can relay"});
    }
    return way;
  }

  /// Adds how many ranks a member of the place `from` reaches through each resource.
  void add_peers_of(int from, std::uint64_t senders, std::vector<std::uint64_t>& pairs) const {
    for (int to = 0; to < std::ssize(ranks_in_); ++to) {
      if (ranks_in_[to] == 0) continue;
      const crossing& way = net_.crossing_between(from, to);
      for (const int id : way.resources) pairs[id] += way.exists ? senders * ranks_in_[to] : 0;
    }
  }

  void count_pairs() {
    ranks_in_.resize(net_.places().size());
    for (const topology::host& host : net_.hosts()) ranks_in_[host.place] += host.ranks.size();
    pairs_.resize(net_.port_of(0));
    for (int place = 0; place < std::ssize(ranks_in_); ++place) {
      if (ranks_in_[place] > 0) add_peers_of(place, ranks_in_[place], pairs_);
    }
  }

  /// A limit must hold whatever the others send, so a rank takes the share of it that it would have
  /// if all blocks were equal. Otherwise it only keeps its own connections from crowding each
  /// other.
  void set_paces(int rank, const traffic& own, rank_schedule& mine) const {
    std::vector<std::uint64_t> peers(pairs_.size());
    add_peers_of(net_.place_of(rank), 1, peers);
    for (const step& next : mine.steps) {
      if (next.kind != action::send) continue;
      const std::uint64_t bytes = next.source.front().size;
      rate most{};
      for (const int id : net_.route_between(rank, next.peer).between->resources) {
        const rate limit = net_.resources()[id].limit;
        if (!limit.limited()) continue;
        const rate allowed{mul_div(limit.bits_per_second, peers[id], pairs_[id])};
        most = std::min(most, share_of(allowed, own, id, bytes, 1));
      }
      const bool steady = own.longest_transfer() > segment_;
      const rate pace = std::min(most, steady ? pace_of(net_, own, rank, next.peer, bytes) : most);
      if (pace.limited()) mine.paces.push_back({next.peer, pace, most.limited()});
    }
  }

  const topology& net_;
  std::uint64_t element_;
  std::uint64_t segment_;
  std::vector<std::uint64_t> ranks_in_;  // by place, if there are limits
  std::vector<std::uint64_t> pairs_;     // of ranks, by the resource that they would use
};

}  // namespace coppice::detail
