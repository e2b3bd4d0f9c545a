// Who has which chunks and who still fetches, as far as one rank has heard.
#pragma once

#include <coppice/detail/swarm/chunk_set.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace coppice::detail::swarm {

/// The other ranks of this rank's site are its neighbours. A chunk is covered if a neighbour has
/// it, or has claimed the duty to fetch it. Only ranks that are usable count for their sites.
class census {
 public:
  /// Sites are numbered from 0, without gaps.
  census(chunk_id chunks, int me, std::span<const int> site_of)
      : me_(me), spread_(chunks), copies_(chunks) {
    for (int rank = 0; rank < std::ssize(site_of); ++rank) {
      const int site = site_of[rank];
      while (std::ssize(sites_) <= site) sites_.push_back({{}, chunk_set(chunks)});
      sites_[site].members.push_back(rank);
      ranks_.push_back({site, chunk_set(chunks), chunk_set(site == site_of[me] ? chunks : 0)});
    }
  }

  int sites() const { return static_cast<int>(sites_.size()); }
  int site_of(int rank) const { return ranks_[rank].site; }
  bool is_near(int rank) const { return site_of(rank) == site_of(me_); }
  const std::vector<int>& members(int site) const { return sites_[site].members; }

  const chunk_set& held(int rank) const { return ranks_[rank].held; }
  const chunk_set& claims(int rank) const { return ranks_[rank].claims; }
  const chunk_set& covered() const { return sites_[site_of(me_)].held; }
  bool is_usable(int rank) const { return ranks_[rank].usable; }

  /// Unless it is lost, has retired or rests.
  bool fetches(int rank) const { return ranks_[rank].fetches; }
  void set_fetching(int rank, bool fetches) { ranks_[rank].fetches = fetches; }

  /// How many other sites have it, and how many neighbours.
  std::uint32_t spread(chunk_id chunk) const { return spread_[chunk]; }
  std::uint32_t copies(chunk_id chunk) const { return copies_[chunk]; }

  void gain(int rank, chunk_id chunk) {
    if (is_near(rank)) ranks_[rank].claims.remove(chunk);
    if (!ranks_[rank].held.add(chunk) || rank == me_) return;
    if (is_near(rank)) ++copies_[chunk];
    count(rank, chunk);
  }

  void drop(int rank, chunk_id chunk) {
    if (!ranks_[rank].held.remove(chunk) || rank == me_) return;
    if (is_near(rank)) --copies_[chunk];
    recount(site_of(rank), chunk / chunk_set::word_size);
  }

  /// Only ranks of this site make claims.
  void claim(int rank, chunk_id chunk) {
    if (rank != me_) count(rank, chunk);
    ranks_[rank].claims.add(chunk);
  }

  /// Returns whether there was such a claim.
  bool release(int rank, chunk_id chunk) {
    if (!ranks_[rank].claims.remove(chunk)) return false;
    if (rank != me_) recount(site_of(rank), chunk / chunk_set::word_size);
    return true;
  }

  void set_usable(int rank, bool usable) {
    ranks_[rank].usable = usable;
    for (chunk_id word = 0; word < covered().words(); ++word) recount(site_of(rank), word);
  }

 private:
  struct rank_record {
    int site;
    chunk_set held;
    chunk_set claims;
    bool usable = true;
    bool fetches = true;
  };

  struct site_record {
    std::vector<int> members;
    chunk_set held;
  };

  void count(int rank, chunk_id chunk) {
    if (is_usable(rank) && sites_[site_of(rank)].held.add(chunk) && !is_near(rank))
      ++spread_[chunk];
  }

  void recount(int site, chunk_id word) {
    const bool near = site == site_of(me_);
    std::uint64_t bits = 0;
    for (const int rank : members(site)) {
      if (rank == me_ || !is_usable(rank)) continue;
      bits |= held(rank).word(word) | (near ? claims(rank).word(word) : 0);
    }
    const std::uint64_t before = sites_[site].held.word(word);
    sites_[site].held.set_word(word, bits);
    if (near) return;
    chunk_set::for_each_in(word, bits & ~before, [&](chunk_id chunk) { ++spread_[chunk]; });
    chunk_set::for_each_in(word, before & ~bits, [&](chunk_id chunk) { --spread_[chunk]; });
  }

  int me_;
  std::vector<rank_record> ranks_;
  std::vector<site_record> sites_;
  std::vector<std::uint32_t> spread_;
  std::vector<std::uint32_t> copies_;
};

}  // namespace coppice::detail::swarm
