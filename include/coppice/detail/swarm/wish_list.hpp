// What one rank lacks, and which of that it had best ask of a given source.
#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/swarm/census.hpp>
#include <coppice/detail/swarm/chunk_set.hpp>
#include <coppice/detail/swarm/duties.hpp>
#include <coppice/detail/swarm/reservations.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace coppice::detail::swarm {

class wish_list {
 public:
  /// The census and the duties must outlive this.
  wish_list(const census& known, const duties& shared, int me, std::size_t ranks, bool on_demand)
      : census_(known),
        duties_(shared),
        me_(me),
        on_demand_(on_demand),
        pending_(mine().size()),
        wanted_(mine().size()),
        leads_(ranks, chunk_set(mine().words())),
        books_{{{mine().size(), me}, {mine().size(), me}}},
        random_(me) {}
  wish_list(const wish_list&) = delete;
  wish_list& operator=(const wish_list&) = delete;
  ~wish_list() = default;

  chunk_id lacking() const { return on_demand_ ? wanted_.count() : mine().size() - mine().count(); }

  std::uint64_t lacking_in(chunk_id word) const {
    return on_demand_ ? wanted_.word(word) : ~mine().word(word);
  }

  bool is_lacking(chunk_id chunk) const {
    return on_demand_ ? wanted_.contains(chunk) : !mine().contains(chunk);
  }

  bool is_wanted(chunk_id chunk) const { return is_lacking(chunk) && !pending_.contains(chunk); }

  /// These two count only on demand.
  void want(chunk_id chunk) {
    if (!mine().contains(chunk) && wanted_.add(chunk)) look_again(chunk);
  }

  void forgo(chunk_id chunk) { wanted_.remove(chunk); }

  /// It is bid for, or asked for and counted on; and then no longer.
  void begin(chunk_id chunk) { pending_.add(chunk); }

  void end(chunk_id chunk) {
    pending_.remove(chunk);
    if (!mine().contains(chunk)) look_again(chunk);
  }

  void note_gain(int rank, chunk_id chunk) {
    if (rank == me_) wanted_.remove(chunk);
    if (is_lacking(chunk)) leads_[rank].add(chunk / chunk_set::word_size);
  }

  /// Any rank may have that chunk to give, or another of its word.
  void look_again(chunk_id chunk) {
    for (chunk_set& each : leads_) each.add(chunk / chunk_set::word_size);
  }

  void note_seeker(int rank, chunk_id chunk, bool near) { book_for(near).hear(rank, chunk); }

  /// If not, it has nothing to fetch.
  bool has_leads(int rank) const { return !leads_[rank].empty(); }
  bool has_some(int rank) { return rarest_at(rank).has_value(); }

  /// Twice as many chunks are reserved as are under way, so each waits for twice as long as a
  /// request takes, in which its rivals are heard. `announce` is told of each.
  template <class Announce>
  std::optional<chunk_id> next_at(int rank, std::size_t under_way, Announce announce) {
    const bool near = census_.is_near(rank);
    reservations& book = book_for(near);
    book.drop_if([&](chunk_id chunk) {
      return !is_wanted(chunk) || copies_of(chunk, near) > 1 ||
             (!near && census_.covered().contains(chunk));
    });
    std::optional<chunk_id> best = rarest_at(rank);
    for (; best && is_fresh(*best, near) && book.waiting() <= 2 * under_way + 1;
         best = rarest_at(rank)) {
      book.reserve(*best);
      announce(*best);
    }
    const auto reserved =
        book.take([&](chunk_id chunk) { return census_.held(rank).contains(chunk); });
    return reserved ? reserved : best;
  }

 private:
  const chunk_set& mine() const { return census_.held(me_); }
  reservations& book_for(bool near) { return books_[near ? 1 : 0]; }

  std::uint32_t copies_of(chunk_id chunk, bool near) const {
    return near ? census_.copies(chunk) : census_.spread(chunk);
  }

  /// It has one copy, which no rank means to fetch.
  bool is_fresh(chunk_id chunk, bool near) {
    return copies_of(chunk, near) <= 1 && !book_for(near).is_named(chunk);
  }

  /// The least goes first. That is a fresh chunk, or else the rarest, or on demand one of the first
  /// few: ranks that choose at the same moment should not all choose the same.
  std::pair<std::uint64_t, std::uint64_t> score_of(chunk_id chunk, bool near) {
    constexpr std::uint64_t scatter = 32;
    const std::uint64_t away = !near && !duties_.is_home_of(chunk) ? 1 : 0;
    if (!on_demand_) {
      const std::uint64_t copies = is_fresh(chunk, near) ? 0 : copies_of(chunk, near);
      return {2 * copies + away, mix(random_, chunk)};
    }
    if (is_fresh(chunk, near)) return {0, chunk + mix(me_, chunk) % (4 * scatter)};
    return {1, chunk + away * scatter + mix(me_, chunk) % scatter};
  }

  /// The best of a sample, so that the cost does not grow with the object. If there is none, the
  /// source is left without leads.
  std::optional<chunk_id> rarest_at(int rank) {
    constexpr int sample = 256;
    chunk_set& leads = leads_[rank];
    const bool near = census_.is_near(rank);
    random_ = mix(random_, rank);
    std::optional<std::pair<std::pair<std::uint64_t, std::uint64_t>, chunk_id>> best;
    auto word = static_cast<chunk_id>(on_demand_ ? 0 : random_ % leads.size());
    int seen = 0;
    for (chunk_id left = leads.count(); left > 0 && seen < sample; --left, ++word) {
      word = leads.next(word);
      if (word == leads.size()) word = leads.next(0);
      const std::uint64_t bits = census_.held(rank).word(word) & lacking_in(word) &
                                 ~pending_.word(word) & ~(near ? 0 : census_.covered().word(word));
      if (bits == 0) leads.remove(word);
      chunk_set::for_each_in(word, bits, [&](chunk_id chunk) {
        const std::pair score{score_of(chunk, near), chunk};
        if (!best || score < *best) best = score;
        ++seen;
      });
    }
    return best ? std::optional(best->second) : std::nullopt;
  }

  const census& census_;
  const duties& duties_;
  int me_;
  bool on_demand_;
  chunk_set pending_;
  chunk_set wanted_;
  std::vector<chunk_set> leads_;       // by rank: the words in which it may have something to fetch
  std::array<reservations, 2> books_;  // of what other sites have, and neighbours
  std::uint64_t random_;
};

}  // namespace coppice::detail::swarm
