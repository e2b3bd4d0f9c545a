// Which of a site's ranks fetches a chunk from another site.
//
// A rank claims the chunk before its neighbours. Each chunk has a home among the site's ranks,
// which asks at once. Any other only bids: it waits until its rivals have confirmed the claim, by
// when it has heard of theirs. So duties go to whoever has room, and nobody hands them out.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/swarm/census.hpp>
#include <coppice/detail/swarm/chunk_set.hpp>
#include <coppice/units.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace coppice::detail::swarm {

class duties {
 public:
  struct bid {
    int source;
    chunk_id chunk;
    std::uint32_t claim;  // its number
    duration due;
  };

  /// The census must outlive this.
  duties(const census& known, int me, std::size_t ranks)
      : census_(known), me_(me), confirmed_(ranks) {}
  duties(const duties&) = delete;
  duties& operator=(const duties&) = delete;
  ~duties() = default;

  /// A rank that has fewer chunks than this is behind.
  void set_pace(chunk_id count) { pace_ = count; }
  bool is_behind(int rank) const { return census_.held(rank).count() < pace_; }

  bool is_home_of(chunk_id chunk) const { return home_of(chunk) == me_; }

  bool has_rivals() const {
    return std::ranges::any_of(locals(), [&](int rank) { return is_rival(rank); });
  }

  /// Whether this rank is among the site's first that are fit.
  bool is_fetcher() const {
    const auto goes_before = [&](int rank) { return rank < me_ && is_fit(rank); };
    return std::cmp_less(std::ranges::count_if(locals(), goes_before), most_fetchers);
  }

  /// The ranks of another site that this one asks. Two sites' ranks pair off, since each pair has
  /// connections of its own, and too many on one route make each other lose packets. The pairs
  /// differ for the two directions, so that requests do not wait behind chunks.
  std::vector<int> partners_in(int site) const {
    const auto fetches = [&](int rank) { return is_rival(rank) && census_.is_usable(rank); };
    const auto goes_before = [&](int rank) { return rank < me_ && fetches(rank); };
    const std::size_t here = 1 + std::ranges::count_if(locals(), fetches);
    const std::size_t shift = site < census_.site_of(me_) ? 1 : 0;
    std::vector<int> there = census_.members(site);
    std::erase_if(there, [&](int rank) { return !census_.is_usable(rank); });
    std::vector<int> chosen;
    for (std::size_t at = std::ranges::count_if(locals(), goes_before);
         !there.empty() && at < std::max(here, there.size()); at += here) {
      chosen.push_back(there[(at + shift) % there.size()]);
    }
    return chosen;
  }

  void note_claim() { ++claims_; }

  /// It has heard so many of this rank's claims.
  void confirm(int rank, std::uint32_t claims) { confirmed_[rank] = claims; }

  /// On the strength of the last claim. It waits for confirmations until it is due.
  void add_bid(int source, chunk_id chunk, duration due) {
    bids_.push_back({source, chunk, claims_, due});
  }

  duration next_due() const { return bids_.empty() ? forever : bids_.front().due; }

  /// Tells `end` of each bid that is over, and whether it is won. One is lost unless it
  /// `is_of_use`.
  template <class Condition, class End>
  void settle(duration now, Condition is_of_use, End end) {
    std::erase_if(bids_, [&](const bid& made) {
      const bool stands = is_of_use(made) && !is_outbid(made.chunk);
      if (stands && now < made.due && !is_confirmed(made)) return false;
      end(made, stands);
      return true;
    });
  }

 private:
  /// Of one site. Each keeps a few requests under way, so many would flood a slow link.
  static constexpr std::size_t most_fetchers = 8;

  const std::vector<int>& locals() const { return census_.members(census_.site_of(me_)); }

  int home_of(chunk_id chunk) const {
    return locals()[mix(0, chunk) % std::min(locals().size(), most_fetchers)];
  }

  std::pair<bool, std::uint64_t> precedence(int rank, chunk_id chunk) const {
    return {rank == home_of(chunk), mix(chunk, rank)};
  }

  bool is_outbid(chunk_id chunk) const {
    return std::any_of(locals().begin(), locals().end(), [&](int rank) {
      if (rank == me_ || !census_.is_usable(rank)) return false;
      return census_.held(rank).contains(chunk) ||
             (census_.claims(rank).contains(chunk) &&
              precedence(rank, chunk) > precedence(me_, chunk));
    });
  }

  bool is_rival(int rank) const { return rank != me_ && census_.fetches(rank); }

  bool is_fit(int rank) const {
    return is_rival(rank) && census_.is_usable(rank) && !is_behind(rank);
  }

  /// One that is behind makes no claims, and would be slow to confirm.
  bool is_confirmed(const bid& made) const {
    return std::all_of(locals().begin(), locals().end(),
                       [&](int rank) { return !is_fit(rank) || confirmed_[rank] >= made.claim; });
  }

  const census& census_;
  int me_;
  std::vector<std::uint32_t> confirmed_;  // by rank
  std::vector<bid> bids_;
  std::uint32_t claims_ = 0;
  chunk_id pace_ = 0;
};

}  // namespace coppice::detail::swarm
