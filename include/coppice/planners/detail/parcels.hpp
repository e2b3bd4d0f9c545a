// Scatter, gather and alltoall, in which each block has one origin and one destination.
#pragma once

#include <coppice/planners/detail/builder.hpp>
#include <coppice/planners/detail/teams.hpp>

#include <algorithm>
#include <utility>
#include <vector>

namespace coppice::detail {

/// Where the block from one rank to another starts and ends.
inline std::pair<byte_range, byte_range> parcel_of(const builder& out, int from, int to) {
  byte_range source = block_of(byte_range::input, to, out.blocks());
  byte_range target = block_of(byte_range::output, from, out.blocks());
  if (out.what().kind == collective::gather) source = {byte_range::input, 0, target.size};
  if (out.what().kind == collective::scatter) target = {byte_range::output, 0, source.size};
  return {source, target};
}

/// Every block goes straight to its destination.
struct direct_parcels final : recipe {
  void lower(builder& out) const override {
    const call& what = out.what();
    const int n = out.net().size();
    out.allow_pacing();
    out.totals().begin_round();
    const auto send = [&](int from, int to) {
      const auto [source, target] = parcel_of(out, from, to);
      out.add({from, to, source, target});
    };
    for (int distance = 1; distance <= n; ++distance) {
      if (what.kind == collective::scatter) send(what.root, (what.root + distance) % n);
      if (what.kind == collective::gather) send((what.root + distance) % n, what.root);
      if (what.kind != collective::alltoall) continue;
      for (int from = 0; from < n; ++from) send(from, (from + distance) % n);
    }
  }
};

/// The blocks between two teams are shared among paths, some of which pass through other teams.
struct relayed_parcels final : recipe {
  struct path {
    std::uint64_t share = 1;
    std::vector<int> via{};  // teams
  };

  struct flow {
    int from = 0;
    int to = 0;
    std::vector<path> paths{};
  };

  std::vector<team> teams;  // a root is the first of its team
  std::vector<flow> flows;

  void lower(builder& out) const override {
    out.allow_pacing();
    std::vector<std::size_t> turns(teams.size());
    for (const flow& between : flows) lower_flow(out, between, turns);
  }

 private:
  void lower_flow(builder& out, const flow& between, std::vector<std::size_t>& turns) const {
    const call& what = out.what();
    const std::size_t senders = what.kind == collective::scatter ? 1 : teams[between.from].size();
    const std::size_t receivers = what.kind == collective::gather ? 1 : teams[between.to].size();
    const auto ends_of = [&](std::size_t parcel) {
      return std::pair{teams[between.from][parcel / receivers],
                       teams[between.to][parcel % receivers]};
    };
    std::uint64_t bytes = 0;
    for (std::size_t parcel = 0; parcel < senders * receivers; ++parcel) {
      bytes += parcel_of(out, ends_of(parcel).first, ends_of(parcel).second).first.size;
    }
    std::uint64_t all_shares = 0;
    for (const path& way : between.paths) all_shares += way.share;
    share_cutter cutter(bytes, what.element_size, all_shares);
    std::vector<int> relays;
    std::size_t parcel = 0;
    std::uint64_t sent = 0;  // of that parcel
    for (const path& way : between.paths) {
      cutter.next(way.share);
      for (std::uint64_t at = cutter.begin; at < cutter.end;) {
        const auto [from, to] = ends_of(parcel);
        const auto [source, target] = parcel_of(out, from, to);
        const std::uint64_t size = std::min(cutter.end - at, source.size - sent);
        if (size == 0) {
          ++parcel;
          sent = 0;
          continue;
        }
        relays.clear();  // a team's ranks take turns, which spreads the work over its ports
        for (const int stop : way.via)
          relays.push_back(teams[stop][turns[stop]++ % teams[stop].size()]);
        out.next_slice();
        out.add({.from = from,
                 .to = to,
                 .source = byte_range{source.buffer, source.offset + sent, size},
                 .target = byte_range{target.buffer, target.offset + sent, size},
                 .via = relays});
        at += size;
        sent += size;
      }
    }
  }
};

/// An alltoall of short blocks, in which only leaders talk between teams. It needs whole-message
/// segments, because a leader sorts what it holds.
class bundled_parcels final : public recipe {
 public:
  explicit bundled_parcels(std::vector<team> teams) : teams_(std::move(teams)) {}

  void lower(builder& out) const override {
    const std::uint64_t block = out.what().bytes();
    const int n = out.net().size();
    std::vector<int> everyone;
    for (const team& members : teams_)
      everyone.insert(everyone.end(), members.begin(), members.end());
    range_list from_rank(n);  // at its leader: its blocks, in the order of `everyone`
    for (const team& members : teams_) {
      for (const int rank : members) {
        from_rank[rank] = out.scratch(members.front(), n * block);
        out.add({rank, members.front(), blocks_of(byte_range::input, everyone, out.blocks()),
                 from_rank[rank]});
      }
    }
    out.totals().begin_round();
    std::vector<range_list> from_team(teams_.size());  // at each leader, by destination and origin
    for (std::size_t to = 0, first = 0; to < teams_.size(); first += teams_[to++].size()) {
      for (const team& senders : teams_) {
        range_list bundle;
        for (std::size_t i = first; i < first + teams_[to].size(); ++i) {
          for (const int rank : senders)
            bundle.push_back({from_rank[rank].buffer, i * block, block});
        }
        from_team[to].push_back(out.scratch(teams_[to].front(), bundle.size() * block));
        out.add({senders.front(), teams_[to].front(), bundle, from_team[to].back()});
      }
    }
    out.totals().end_round();
    for (std::size_t to = 0; to < teams_.size(); ++to)
      deal(out, teams_[to], from_team[to], everyone);
  }

 private:
  void deal(builder& out, const team& members, const range_list& held,
            const std::vector<int>& everyone) const {
    const std::uint64_t block = out.what().bytes();
    for (std::size_t i = 0; i < members.size(); ++i) {
      range_list bundle;
      for (std::size_t from = 0; from < teams_.size(); ++from) {
        const std::uint64_t size = teams_[from].size() * block;
        bundle.push_back({held[from].buffer, i * size, size});
      }
      out.add({members.front(), members[i], bundle,
               blocks_of(byte_range::output, everyone, out.blocks())});
    }
  }

  std::vector<team> teams_;
};

}  // namespace coppice::detail
