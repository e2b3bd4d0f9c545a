#pragma once

#include <coppice/detail/base/hash.hpp>
#include <coppice/detail/swarm/chunk_set.hpp>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

namespace coppice::detail::swarm {

/// Who is to fetch each chunk of which there is one copy. Ranks often choose the same one, and a
/// source that sends it twice is slower by as much. So a rank names such a chunk some time before
/// it asks for it, and of two that name the same one, one gives way meanwhile.
class reservations {
 public:
  reservations(chunk_id chunks, int me) : named_(chunks), me_(me) {}

  bool is_named(chunk_id chunk) const { return named_.contains(chunk); }

  /// How many this rank has named and not yet asked for.
  std::size_t waiting() const { return own_.size(); }

  void reserve(chunk_id chunk) {
    named_.add(chunk);
    own_.push_back(chunk);
  }

  void hear(int rank, chunk_id chunk) {
    if (!named_.add(chunk) && mix(chunk, rank) > mix(chunk, me_)) std::erase(own_, chunk);
  }

  template <class Condition>
  void drop_if(Condition holds) {
    std::erase_if(own_, holds);
  }

  /// The oldest of this rank's for which that holds.
  template <class Condition>
  std::optional<chunk_id> take(Condition holds) {
    const auto found = std::ranges::find_if(own_, holds);
    if (found == own_.end()) return std::nullopt;
    const chunk_id chunk = *found;
    own_.erase(found);
    return chunk;
  }

 private:
  chunk_set named_;
  std::vector<chunk_id> own_;
  int me_;
};

}  // namespace coppice::detail::swarm
