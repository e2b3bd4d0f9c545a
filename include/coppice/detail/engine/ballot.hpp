// What members say to each other while they agree: see agreement.hpp.
#pragma once

#include <coppice/detail/engine/frame.hpp>
#include <coppice/units.hpp>

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace coppice::detail {

/// Ranks of the job, in the form in which they travel.
class rank_set {
 public:
  explicit rank_set(int ranks = 0) : bits(ceil_div(ranks, 8), '\0') {}

  bool has(int rank) const { return (bits[rank / 8] >> (rank % 8) & 1) != 0; }
  void add(int rank) { bits[rank / 8] = static_cast<char>(bits[rank / 8] | 1 << (rank % 8)); }

  void add_all(const rank_set& more) {
    for (std::size_t at = 0; at < bits.size(); ++at)
      bits[at] = static_cast<char>(bits[at] | more.bits[at]);
  }

  std::string bits;
};

/// The members that a rank has given up on, and never listens to again.
struct losses {
  explicit losses(int ranks = 0) : silent(ranks), dead(ranks) {}

  bool has(int rank) const { return silent.has(rank) || dead.has(rank); }

  void add_all(const losses& more) {
    silent.add_all(more.silent);
    dead.add_all(more.dead);
  }

  rank_set silent;
  rank_set dead;  // or closed. One that is in both is dead
};

/// What is agreed on.
struct verdict {
  rank_set survivors;
  std::uint64_t flags = 0;
  std::int64_t proposer = -1;  // its rank in the group; or there is no verdict
};

enum class ballot_kind : std::uint8_t {
  // These have no payload.
  ping,
  present,  // answers it, from one who is in the round
  busy,     // or from one who has yet to come
  accept,
  // These have a ballot.
  join,
  propose,
  decide,
  resign,  // the sender has no quorum
};

struct ballot {
  explicit ballot(int ranks) : lost(ranks), held{rank_set(ranks)} {}

  /// `text` has `ballot_size(ranks)` bytes.
  ballot(int ranks, std::string_view text) : ballot(ranks) {
    const auto take = [&](void* to, std::size_t size) {
      std::memcpy(to, text.data(), size);
      text.remove_prefix(size);
    };
    each_field(*this, take);
  }

  std::string encoded() const {
    std::string text;
    each_field(*this, [&](const void* from, std::size_t size) {
      text.append(static_cast<const char*>(from), size);
    });
    return text;
  }

  std::uint64_t vote = 0;
  losses lost;
  verdict held;  // the last that the sender has accepted

 private:
  template <class Self, class Use>
  static void each_field(Self& self, Use use) {
    use(&self.vote, sizeof self.vote);
    use(&self.held.flags, sizeof self.held.flags);
    use(&self.held.proposer, sizeof self.held.proposer);
    for (auto* set : {&self.lost.silent, &self.lost.dead, &self.held.survivors}) {
      use(set->bits.data(), set->bits.size());
    }
  }
};

}  // namespace coppice::detail
